#include <CLI/CLI.hpp>
#include <chrono>
#include <iostream>
#include <string>

#include "gpupart/base/commit.h"
#include "gpupart/base/text.h"
#include "hook_server.h"

int main(int argc, char** argv) {
  constexpr int kFailure = 1;
  constexpr int kUsage = 2;

  gpupart::HookOptions options;
  auto wait_seconds = options.launcher_wait.count();
  CLI::App app("A KubeVirt hook sidecar that gives a VM's GPUs and NICs the host's PCIe tree.",
               "gpupart-kubevirt-hook");
  app.set_version_flag("--version", "gpupart-kubevirt-hook " + gpupart::VersionAndCommit());
  app.add_flag("--plugin", options.plugin,
               "Run as a plugin's container, and not as a hook sidecar");
  app.add_option("--socket", options.socket, "The Unix socket to make, if not where KubeVirt looks")
      ->type_name("PATH");
  app.add_option("--launcher-wait", wait_seconds, "How long a hook sidecar waits for virt-launcher")
      ->type_name("SECONDS")
      ->capture_default_str()
      ->check(CLI::Range(1, 86400).description(""));
  app.add_option("--root", options.root, "Read /sys and /proc under this folder")
      ->type_name("DIR")
      ->check(CLI::Validator(CLI::ExistingDirectory).description(""));
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kUsage;
  }

  options.launcher_wait = std::chrono::seconds(wait_seconds);
  if (options.socket.empty()) {
    options.socket = options.plugin ? "/var/run/kubevirt-plugin/gpupart/hook.sock"
                                    : "/var/run/kubevirt-hooks/gpupart.sock";
  }

  const absl::Status status = gpupart::ServeKubeVirtHook(options);
  if (status.ok()) return 0;
  std::cerr << "gpupart-kubevirt-hook: " << gpupart::Printable(status.message()) << "\n";
  return kFailure;
}
