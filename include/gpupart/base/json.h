#pragma once

// JSON forms of the common types. Heavy: include it from source files only.

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>
#include <stdexcept>

#include "gpupart/base/pci_address.h"

namespace gpupart {

using Json = nlohmann::json;

// Never throws on text that is not UTF-8.
inline std::string Serialize(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

inline void to_json(Json& json, const PciAddress& address) { json = address.ToString(); }

inline void from_json(const Json& json, PciAddress& address) {
  const absl::StatusOr<PciAddress> parsed = PciAddress::Parse(json.get<std::string>());
  if (!parsed.ok()) throw std::invalid_argument(std::string(parsed.status().message()));
  address = *parsed;
}

// Unlike the library's own enum support, this refuses a spelling that it does not know.
template <typename Enum>
Enum ParseEnum(const Json& json, std::initializer_list<const char*> names) {
  const std::string text = json.get<std::string>();
  const auto* found = std::find(names.begin(), names.end(), text);
  if (found == names.end()) throw std::invalid_argument("unknown value " + Serialize(json));
  return static_cast<Enum>(found - names.begin());
}

}  // namespace gpupart

// The spellings follow the order of the enum, up to its `last` member.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define GPUPART_JSON_ENUM(Enum, last, ...)                                   \
  inline void to_json(Json& json, Enum value) {                              \
    constexpr const char* kNames[] = {__VA_ARGS__};                          \
    static_assert(std::size(kNames) == static_cast<size_t>(Enum::last) + 1); \
    json = kNames[static_cast<size_t>(value)];                               \
  }                                                                          \
  inline void from_json(const Json& json, Enum& value) {                     \
    value = ParseEnum<Enum>(json, {__VA_ARGS__});                            \
  }
// NOLINTEND(bugprone-macro-parentheses)

template <typename T>
struct nlohmann::adl_serializer<std::optional<T>> {
  static void to_json(json& out, const std::optional<T>& value) {
    out = value ? json(*value) : json();
  }
  static void from_json(const json& in, std::optional<T>& value) {
    value = in.is_null() ? std::optional<T>() : in.get<T>();
  }
};
