#pragma once

#include <absl/strings/string_view.h>

namespace gpupart {

enum class LogLevel { kDebug, kInfo, kWarning, kError };

// Drops messages below `level`. The default is kInfo.
void SetLogLevel(LogLevel level);

// Writes one printable line: to the journal when standard error is connected to it, with the field
// ALLOCATION_ID if one is given, and otherwise to standard error.
void Log(LogLevel level, absl::string_view message, absl::string_view allocation_id = "");

}  // namespace gpupart
