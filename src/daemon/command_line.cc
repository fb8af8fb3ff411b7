#include <CLI/CLI.hpp>
#include <csignal>
#include <iostream>

#include "gpupart/base/commit.h"
#include "gpupart/base/text.h"
#include "gpupart/daemon/assembly.h"
#include "gpupart/daemon/config.h"
#include "gpupart/daemon/daemon.h"
#include "gpupart/daemon/settings.h"

namespace gpupart {

int DaemonMain(int argc, char** argv, const Extension& extend) {
  constexpr int kFailure = 1;
  constexpr int kUsage = 2;

  // One that comes while the daemon starts is then a reload too.
  sigset_t reload;
  sigemptyset(&reload);
  sigaddset(&reload, SIGHUP);
  pthread_sigmask(SIG_BLOCK, &reload, nullptr);

  Flags flags;
  bool check_config = false;
  bool preflight = false;
  bool json = false;
  // An unset shell variable must not turn a rehearsal into the real thing.
  const CLI::Validator not_empty(
      [](const std::string& value) { return value.empty() ? "the value is empty" : ""; }, "");
  CLI::App app("Partitions this host's GPUs among tenants. Flags override the config file.",
               "gpupartd");
  app.set_version_flag("--version", "gpupartd " + VersionAndCommit());
  app.add_option("--config", flags.config,
                 std::string("Config file (default: ") + kDefaultConfigPath + ", if any)")
      ->type_name("FILE")
      ->check(not_empty);
  CLI::Option* check =
      app.add_flag("--check-config", check_config, "Check the config and the flags, and exit");
  CLI::Option* preflight_flag =
      app.add_flag("--preflight", preflight, "Try every read-only call on this host, and exit")
          ->excludes(check);
  app.add_flag("--json", json, "Print the preflight's results as JSON")->needs(preflight_flag);
  app.add_option("--state-dir", flags.state_dir, "Where allocations are recorded")
      ->type_name("DIR")
      ->check(not_empty);
  app.add_option("--listen", flags.listen, "Where to serve; may be repeated")
      ->type_name("unix:PATH|tcp:HOST:PORT");
  app.add_option("--http", flags.http, "Where to serve /metrics (default: nowhere)")
      ->type_name("HOST:PORT")
      ->check(not_empty);
  CLI::Option* simulate =
      app.add_option("--simulate", flags.simulate,
                     "Serve a simulated host: a description file, or a profile such as hgx-h100")
          ->type_name("PROFILE|FILE")
          ->check(not_empty);
  app.add_option("--root", flags.root, "Read /sys, /proc and /dev under this folder")
      ->type_name("DIR")
      ->check(not_empty)
      ->excludes(simulate);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kUsage;
  }

  absl::Status status;
  if (preflight) {
    const absl::StatusOr<bool> passed = RunPreflight(flags, json, std::cout);
    if (passed.ok()) return *passed ? 0 : kFailure;
    status = passed.status();
  } else if (auto settings = ResolveSettings(flags); !settings.ok()) {
    status = settings.status();
  } else if (check_config) {
    status = settings->CheckCertificateDates();
    if (const HostCheck dates = CheckCertificates(settings->live); dates.result == HostCheck::kWarn)
      std::cerr << "gpupartd: warning: " << dates.detail << "\n";
    if (status.ok()) std::cout << "The configuration is valid.\n";
  } else {
    status = RunDaemon(*std::move(settings), extend);
  }
  if (status.ok()) return 0;
  std::cerr << "gpupartd: " << Printable(status.message()) << "\n";
  return kFailure;
}

}  // namespace gpupart
