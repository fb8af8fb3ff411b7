#pragma once

// JSON forms of the common types. Heavy: include it from source files only.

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

}  // namespace gpupart

template <typename T>
struct nlohmann::adl_serializer<std::optional<T>> {
  static void to_json(json& out, const std::optional<T>& value) {
    out = value ? json(*value) : json();
  }
  static void from_json(const json& in, std::optional<T>& value) {
    value = in.is_null() ? std::optional<T>() : in.get<T>();
  }
};
