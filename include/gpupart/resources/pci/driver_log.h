#pragma once

#include <absl/strings/string_view.h>

#include <cstdint>
#include <optional>

#include "gpupart/resources/gpu/health_options.h"

// What the log lines of AMD's, Intel's and Mellanox's drivers call for. No I/O.
namespace gpupart {

struct DriverFault {
  // A stable word, such as "uncorrectable".
  const char* code = "";
  HealthAction action = HealthAction::kNone;
  // The device's own unbind or reset can cause it.
  bool provoked_by_reset = false;
  // How many errors the line tells of for the first time.
  uint64_t times = 1;
};

bool ReadsLogOf(absl::string_view driver);

// `text` is what follows the device's address in a line of that driver.
std::optional<DriverFault> JudgeDriverLine(absl::string_view driver, absl::string_view text);

}  // namespace gpupart
