#pragma once

#include <absl/strings/str_cat.h>

#include <map>
#include <string>
#include <vector>

#include "gpupart/sim/machine.h"

namespace gpupart::testing {

// The `occurrence`th time, from 0, that the hardware is asked for `operation`.
struct Point {
  sim::Operation operation;
  int occurrence;

  std::string Name() const {
    return absl::StrCat(operation.name, " ", operation.target, " #", occurrence);
  }
};

inline std::vector<Point> PointsOf(const std::vector<sim::Operation>& operations) {
  std::map<sim::Operation, int> seen;
  std::vector<Point> points;
  points.reserve(operations.size());
  for (const sim::Operation& operation : operations)
    points.push_back({operation, seen[operation]++});
  return points;
}

}  // namespace gpupart::testing
