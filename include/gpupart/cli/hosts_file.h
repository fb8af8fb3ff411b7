#pragma once

#include <string>
#include <vector>

#include "gpupart/base/status.h"
#include "gpupart/cli/arguments.h"
#include "gpupart/client/endpoint.h"

// A hosts file names daemons, one address a line in any form that --address takes. It may have
// blank lines, and comments from a # at the start of a line or after a space.
namespace gpupart::cli {

// The daemons in the file's order, without TLS settings. Of the lines that spell one address, only
// the first counts; two names for one machine are not detected. An error names the line.
absl::StatusOr<std::vector<Endpoint>> ParseHosts(absl::string_view text);

// The same from a file, or from standard input for "-". Each TCP endpoint has the TLS settings of
// `options`, so it is ready for OpenChannel or a Session.
absl::StatusOr<std::vector<Endpoint>> ReadHostsFile(const std::string& path,
                                                    const ConnectionOptions& options);

}  // namespace gpupart::cli
