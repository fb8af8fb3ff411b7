#pragma once

#include <absl/strings/string_view.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "gpupart/sim/description.h"

// The key=value words of a function's line in a host description.
namespace gpupart::sim {

struct Key {
  const char* name;
  // Completes "expected ...".
  const char* expected;
  // False if the value is malformed.
  std::function<bool(absl::string_view value, FunctionDescription& function)> parse;
  std::function<std::string(const FunctionDescription& function)> format;
};

const std::vector<Key>& FunctionKeys();

// Digits only, at most `max`.
std::optional<uint64_t> ParseDecimal(absl::string_view text, uint64_t max);
std::optional<uint32_t> ParseHex(absl::string_view text, size_t max_digits);
// As 10de:2330.
bool ParseIdPair(absl::string_view text, uint16_t& first, uint16_t& second);

// `names` are in the order of the enum.
template <typename Enum>
bool ParseEnum(absl::string_view text, std::span<const char* const> names, Enum& value) {
  const auto name = std::ranges::find(names, text);
  if (name != names.end()) value = static_cast<Enum>(name - names.begin());
  return name != names.end();
}

inline constexpr const char* kGenerationNames[] = {"none", "ampere", "hopper", "blackwell"};

// Whether `name` is safe as one component of a path and as one word of a description.
bool IsPlainName(absl::string_view name);

// What a function has when its line is silent, given the functions around it.
void SetInheritedDefaults(const FunctionDescription* parent, FunctionDescription& function);
std::vector<std::vector<std::string>> DefaultResetMethods(
    const std::vector<FunctionDescription>& functions);

}  // namespace gpupart::sim
