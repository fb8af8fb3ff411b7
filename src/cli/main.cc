#include <unistd.h>

#include "gpupart/base/install_paths.h"
#include "gpupart/cli/command_line.h"
#include "gpupart/cli/session.h"

namespace gpupart::cli {
namespace {

// Replaces this process, and returns only an error.
absl::Status LaunchDashboard(char** argv) {
  std::string program = PrivatePath("gpupart-dashboard");
  argv[0] = program.data();
  execv(program.c_str(), argv);
  return FileError(absl::StrCat(ErrnoError(errno, "cannot run " + program).message(),
                                "; it is installed together with gpupartctl"));
}

Outcome Run(const Invocation& invocation, char** argv, Console& console) {
  if (invocation.dashboard) return LaunchDashboard(argv);
  if (invocation.command == nullptr) {
    console.Print(invocation.text);
    return ExitCode::kOk;
  }
  if (const Arguments& arguments = invocation.arguments; !arguments.hosts_file.empty()) {
    if (invocation.command != RunAllocate)
      return RunOnEveryHost(invocation.command, arguments, invocation.global, console);
    return (arguments.host_count ? RunAllocateOnSeveralHosts : RunAllocateOnBestHost)(
        arguments, invocation.global, console);
  }
  ASSIGN_OR_RETURN(Endpoint endpoint, ResolveEndpoint(invocation.global.connection));
  Session session(std::move(endpoint), invocation.global.timeout, console);
  return invocation.command(invocation.arguments, session);
}

}  // namespace
}  // namespace gpupart::cli

int main(int argc, char** argv) {
  namespace cli = gpupart::cli;
  cli::Invocation invocation;
  const absl::Status parsed = cli::ParseCommandLine({argv + 1, argv + argc}, invocation);
  cli::Console console(invocation.global.json);
  const cli::Outcome outcome = parsed.ok() ? cli::Run(invocation, argv, console) : parsed;
  const absl::Status status = outcome.ok() ? console.output_status() : outcome.status();
  if (status.ok()) return static_cast<int>(*outcome);
  console.Fail(status);
  return static_cast<int>(gpupart::ExitCodeOf(status));
}
