#pragma once

#include <array>
#include <cstddef>

namespace gpupart {

// `values` follows the order of the daemon's enum.
template <typename Enum, typename Value, size_t N>
Value Translate(Enum from, const Value (&values)[N]) {
  return std::to_array(values).at(static_cast<size_t>(from));
}

}  // namespace gpupart
