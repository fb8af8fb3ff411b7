// gpupart-dashboard, which `gpupartctl dashboard` runs with its own arguments. It is a program
// apart because loading its HTTP libraries would slow the start of every other command.

#include <iostream>

#include "gpupart/cli/command_line.h"
#include "gpupart/cli/console.h"
#include "gpupart/cli/hosts_file.h"
#include "gpupart/client/connection.h"
#include "gpupart/dashboard/dashboard.h"

namespace gpupart::cli {
namespace {

absl::Status Serve(const Invocation& invocation) {
  if (!invocation.dashboard) return UsageError("run `gpupartctl dashboard`");
  const Arguments& arguments = invocation.arguments;
  ASSIGN_OR_RETURN(const std::vector<Endpoint> hosts,
                   ReadHostsFile(arguments.hosts_file, invocation.global.connection));
  DashboardOptions options{.prometheus_url = arguments.prometheus_url};
  if (!arguments.http_address.empty()) options.listen = arguments.http_address;
  for (const Endpoint& host : hosts) options.hosts.push_back({host.ToString(), OpenChannel(host)});
  return RunDashboard(options, std::cout);
}

}  // namespace
}  // namespace gpupart::cli

int main(int argc, char** argv) {
  namespace cli = gpupart::cli;
  cli::Invocation invocation;
  absl::Status status = cli::ParseCommandLine({argv + 1, argv + argc}, invocation);
  if (status.ok()) status = cli::Serve(invocation);
  if (!status.ok()) cli::Console(invocation.global.json).Fail(status);
  return static_cast<int>(gpupart::ExitCodeOf(status));
}
