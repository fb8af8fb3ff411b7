#pragma once

#include <string>
#include <vector>

#include "gpupart/cli/arguments.h"
#include "gpupart/cli/commands.h"

namespace gpupart::cli {

// What the command line asks for.
struct Invocation {
  GlobalOptions global;
  Arguments arguments;
  // Null if all there is to do is to print `text`: help, the version or a completion script.
  Command* command = nullptr;
  // If set, the dashboard runs instead.
  bool dashboard = false;
  std::string text;
};

// `words` excludes the program's name. After an error, only `invocation.global.json` is valid.
absl::Status ParseCommandLine(const std::vector<std::string>& words, Invocation& invocation);

}  // namespace gpupart::cli
