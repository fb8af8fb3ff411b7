#include "watching.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <ctime>
#include <random>
#include <thread>

#include "caller.h"
#include "gpupart/base/clock.h"
#include "gpupart/base/files.h"
#include "gpupart/sim/health.h"
#include "hosts.h"
#include "support/daemon.h"

namespace gpupart::bench {
namespace {

// It takes in the longest pause between two full comparisons, which is that of the largest host.
constexpr std::chrono::seconds kIdleTime(360);
constexpr std::chrono::seconds kTimeToSettle(10);

// Of the process and its descendants, with those that have ended.
double CpuSeconds(pid_t daemon) {
  double total = 0;
  for (const std::string& process : testing::FamilyOf(daemon)) {
    const std::string stat = ReadFile(process + "/stat").value_or("");
    clockid_t clock = 0;
    timespec own{};
    if (stat.empty() || clock_getcpuclockid(std::stoi(stat), &clock) != 0 ||
        clock_gettime(clock, &own) != 0)
      continue;
    // These are cutime and cstime, counted from the field after the command's name.
    const std::vector<std::string> fields = absl::StrSplit(stat.substr(stat.rfind(')') + 2), ' ');
    const double ticks = std::stod(fields.at(13)) + std::stod(fields.at(14));
    total += static_cast<double>(own.tv_sec) + static_cast<double>(own.tv_nsec) / 1e9 +
             ticks / static_cast<double>(sysconf(_SC_CLK_TCK));
  }
  return total;
}

}  // namespace

void IdleCpu(Figures& figures) {
  using testing::Daemon;
  std::map<std::string, std::unique_ptr<Daemon>> daemons;
  daemons["idle_10k_cpu_percent"] = Daemon::Simulating(
      HostWith(10000), absl::StrCat(kDefaults, R"(, "nics": {"hand_out": "vfs"})"));
  daemons["idle_cpu_percent"] = Daemon::Simulating("hgx-h100", kDefaults);
  daemons["idle_unwatched_cpu_percent"] =
      Daemon::Simulating("hgx-h100", R"("monitor_interval_seconds": 3600)");
  const auto& sliced = daemons["idle_slices_cpu_percent"] =
      Daemon::Simulating("hgx-h100", kDefaults);
  {
    const Caller caller(sliced->address());
    for (int slice = 0; slice < 56; ++slice)
      caller.AllocateMig(absl::StrCat("slice", slice), "1g.10gb");
  }
  std::this_thread::sleep_for(kTimeToSettle);

  std::map<std::string, double> before;
  for (const auto& [name, daemon] : daemons) before[name] = CpuSeconds(daemon->process().pid());
  const double seconds = SecondsFor([] { std::this_thread::sleep_for(kIdleTime); });
  for (const auto& [name, daemon] : daemons)
    figures.Add(name, 100 * (CpuSeconds(daemon->process().pid()) - before[name]) / seconds);
}

void FaultToEvent(Figures& figures) {
  // The daemon announces a repeated fault only now and then, so each host gives one for each GPU.
  constexpr int kHosts = 25;
  std::mt19937 random(1);
  Samples times;
  for (int host = 0; host < kHosts; ++host) {
    const auto daemon = testing::Daemon::Simulating("hgx-h100", kDefaults);
    const sim::Machine machine = daemon->machine();
    const Caller caller(daemon->address());
    for (const PciAddress& gpu : machine.PartitionGpus(0)) {
      Instant logged;
      caller.Watch(
          [&] {
            std::this_thread::sleep_for(Milliseconds(20 + random() % 80));
            logged = Clock::now();
            Must(sim::InjectXid(machine, gpu, 48));
          },
          [](const std::string& type) { return type != "DEVICE_FAULT"; });
      times.push_back(std::chrono::duration<double, std::milli>(Clock::now() - logged).count());
    }
  }
  figures.Add("fault_to_event_ms", Quantile(times, 0.99));
  figures.Add("fault_to_event_median_ms", Median(times));
}

}  // namespace gpupart::bench
