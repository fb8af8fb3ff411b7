#pragma once

#include <string>

#include "gpupart/base/status.h"

// The stored form, JSON, of Record, Event, GpuNotes, ForeignPartitions and a list of Cordon.
namespace gpupart {

template <typename T>
std::string Encode(const T& value);

template <typename T>
absl::StatusOr<T> Decode(const std::string& text);

}  // namespace gpupart
