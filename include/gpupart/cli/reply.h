#pragma once

#include <string>

#include "gpupart/cli/commands.h"
#include "gpupart/cli/json.h"
#include "gpupart/cli/session.h"

namespace gpupart::cli {

// Ends a command: prints `response` with --json, and otherwise `text`, which must be printable.
inline Outcome Reply(Session& session, const google::protobuf::Message& response, std::string text,
                     ExitCode exit_code = ExitCode::kOk) {
  if (session.console().json()) {
    ASSIGN_OR_RETURN(text, MessageJson(response));
  }
  session.console().Print(text);
  return exit_code;
}

}  // namespace gpupart::cli
