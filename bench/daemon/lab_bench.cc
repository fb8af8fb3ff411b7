// Hands eight GPUs over and back on the lab's real kernel, beside the ways that peers do it.
// docs/performance.md has the method. Usage, in the guest: lab_bench [ROUNDS]

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <future>
#include <iostream>
#include <sstream>

#include "caller.h"
#include "figures.h"
#include "gpupart/base/files.h"
#include "gpupart/resources/kernel/kernel.h"
#include "gpupart/resources/nvidia/nvidia.h"
#include "gpupart/resources/vfio/holders.h"
#include "gpupart/sim/machine.h"
#include "lab/devices.h"
#include "lab/guest_devices.h"
#include "lab/guest_only.h"
#include "lab/operator.h"
#include "support/test_files.h"

namespace gpupart::bench {
namespace {

using lab::kGpus;
using lab::Words;
using testing::Process;
using Move = std::function<void(const PciAddress&)>;

constexpr char kSocket[] = "unix:/run/gpupart/gpupart.sock";

void Write(const std::string& path, const std::string& value) {
  static const std::unique_ptr<Kernel> kKernel = MakeLinuxKernel("");
  Must(kKernel->Write(path, value));
}

void Execute(const Words& command) {
  const testing::Finished result = testing::RunProgram(command);
  if (result.exit_code != 0) throw std::runtime_error(command[0] + ": " + result.err);
}

// Of the whole machine, since it booted.
double BusySeconds() {
  std::istringstream line(ReadFile("/proc/stat").value());
  std::string name;
  double user = 0;
  double nice = 0;
  double system = 0;
  line >> name >> user >> nice >> system;
  return (user + nice + system) / static_cast<double>(sysconf(_SC_CLK_TCK));
}

void ForCard(const PciAddress& gpu, const Move& move) {
  move(gpu);
  if (gpu == lab::kGpuWithAudio) move(lab::kAudio);
}

void ExpectDriver(const std::string& driver) {
  for (const PciAddress& gpu : kGpus) {
    if (lab::DriverOf(gpu) != driver)
      throw std::runtime_error(gpu.ToString() + " is not on " + driver);
  }
}

// The peers get the daemon's choice of method for nothing, outside their time.
void ChooseResetMethods(bool as_the_daemon) {
  for (const PciAddress& gpu : kGpus) {
    if (gpu != lab::kGpuWithAudio)
      Write(lab::SysfsPath(gpu, "reset_method"), as_the_daemon ? "bus" : "default");
  }
}

void Rebind(const PciAddress& function, const std::string& driver) {
  Write(lab::SysfsPath(function, "driver_override"), driver + "\n");
  Write(lab::SysfsPath(function, "driver/unbind"), function.ToString());
  Write("/sys/bus/pci/drivers_probe", function.ToString());
}

void Virsh(const char* verb, const PciAddress& function) {
  Execute(
      {"virsh", verb, "pci_" + absl::StrReplaceAll(function.ToString(), {{":", "_"}, {".", "_"}})});
}

struct Peer {
  Move take;
  Move give_back;
  // What it does for a reset besides the write to sysfs.
  Move own_reset = [](const PciAddress&) {};
  bool parallel = false;
  // As the daemon does within one allocation, whose GPUs may be linked: all leave their driver
  // before any is reset, and all are reset before any returns.
  bool in_stages = false;
};

struct Trip {
  double there = 0;
  double back = 0;
  // The part of both that was spent on the writes to sysfs's reset, if they were serial.
  double resets = 0;
};

Trip Travel(const Peer& peer) {
  Trip trip;
  const auto each = [&](const Move& move) {
    std::vector<std::future<void>> moves;
    moves.reserve(kGpus.size());
    for (const PciAddress& gpu : kGpus) {
      moves.push_back(
          std::async(peer.parallel ? std::launch::async : std::launch::deferred, move, gpu));
    }
    for (std::future<void>& done : moves) done.get();
  };
  const auto reset = [&](const PciAddress& gpu) {
    peer.own_reset(gpu);
    const double time = SecondsFor([&] { Write(lab::SysfsPath(gpu, "reset"), "1"); });
    if (!peer.parallel) trip.resets += time;
  };
  const auto both = [&](const Move& first, const Move& second) {
    if (peer.in_stages) each(first);
    each([&](const PciAddress& gpu) {
      if (!peer.in_stages) first(gpu);
      second(gpu);
    });
  };
  ChooseResetMethods(true);
  trip.there =
      SecondsFor([&] { both([&](const PciAddress& gpu) { ForCard(gpu, peer.take); }, reset); });
  ExpectDriver("vfio-pci");
  trip.back = SecondsFor(
      [&] { both(reset, [&](const PciAddress& gpu) { ForCard(gpu, peer.give_back); }); });
  ExpectDriver("nvidia");
  ChooseResetMethods(false);
  return trip;
}

class Lab {
 public:
  Lab() {
    const std::string board =
        sim::LoadDescription(testing::SourcePath("tests/lab/lab.pci")).value();
    Must(sim::Machine::CreateOnRealKernel(dir_ / "board", board).status());
    Execute({"modprobe", "-a", "vfio-pci", "vfio_iommu_type1"});
    Execute({"virtlogd", "--daemon"});
    libvirtd_.emplace(Words{"libvirtd"});
    if (!lab::WaitUntil([] {
          return testing::RunProgram({"virsh", "nodedev-list"}).exit_code == 0;
        })) {
      throw std::runtime_error("libvirtd did not start: " + libvirtd_->Stderr());
    }
  }

  // The daemon runs only for its own turns, so that its watching costs the peers nothing.
  double Ours(bool warm) {
    const std::string config = dir_.Write(
        "config.json", absl::StrCat(R"({"libvirt": {"enabled": false}, "vfio": {"warm_pool": )",
                                    warm ? "true" : "false", "}}"));
    Process daemon(
        {testing::BuildPath("bin/gpupartd"), "--config", config, "--state-dir", dir_ / "state"},
        {"LD_LIBRARY_PATH=" + testing::BuildPath("lib/gpupart/sim"),
         absl::StrCat(sim::kMachineVariable, "=", dir_ / "board")});
    const Caller caller(kSocket);
    // The emulator translates code when it first runs. This also fills the warm pool.
    caller.Allocate("vm", 8);
    caller.Release("vm");
    const double busy_before = BusySeconds();
    double time = SecondsFor([&] { caller.Allocate("vm", 8); });
    ExpectDriver("vfio-pci");
    const double release = SecondsFor([&] { caller.Release("vm"); });
    if (!warm) {
      time += release;
      cold_cpu_.push_back(BusySeconds() - busy_before);
    }
    caller.Cool();
    ExpectDriver("nvidia");
    daemon.Signal(SIGTERM);
    daemon.Wait();
    return time;
  }

  // The least that the checks of one trip can take: a search for each GPU's holders, and one start
  // of NVML each way. They run in helper processes, as anything must that a GPU can hang.
  double ChecksAlone() {
    const Milliseconds limit = std::chrono::seconds(60);
    const std::unique_ptr<Helpers> helpers =
        Helpers::Start({testing::BuildPath("lib/gpupart/gpupart-helper"),
                        {"--root", ""},
                        {absl::StrCat(sim::kMachineVariable, "=", dir_ / "board")}},
                       dir_ / "locks", limit)
            .value();
    const std::unique_ptr<Kernel> kernel = MakeLinuxKernel("");
    const PciBus bus("", *helpers, {}, limit);
    Holders holders(*kernel, *helpers, bus, [] { return uint64_t{0}; });
    Nvidia nvidia(*helpers, bus,
                  {.library = testing::BuildPath("lib/gpupart/sim/libnvidia-ml.so.1"),
                   .gate = dir_ / "gate"});
    const auto ask_nvml = [&] {
      const GpuReports reports = nvidia.AskTogether({kGpus.begin(), kGpus.end()});
      for (const PciAddress& gpu : kGpus) Must(reports.at(gpu).status());
    };
    const auto check = [&] {
      ask_nvml();
      for (const PciAddress& gpu : kGpus) {
        if (!holders.Find({gpu}).value().empty())
          throw std::runtime_error(gpu.ToString() + " is held");
      }
      ask_nvml();
    };
    // The emulator translates code when it first runs.
    check();
    return SecondsFor(check);
  }

  const Samples& cold_cpu() const { return cold_cpu_; }

 private:
  Samples cold_cpu_;
  testing::TempDir dir_;
  std::optional<Process> libvirtd_;
};

void Run(int rounds) {
  Lab lab;
  const Peer serial{[](const PciAddress& each) { Rebind(each, "vfio-pci"); },
                    [](const PciAddress& each) { Rebind(each, ""); }};
  Peer threads = serial;
  threads.parallel = true;
  Peer stages = threads;
  stages.in_stages = true;
  const Peer driverctl{
      [](const PciAddress& each) {
        Execute({"driverctl", "--nosave", "set-override", each.ToString(), "vfio-pci"});
      },
      [](const PciAddress& each) {
        Execute({"driverctl", "--nosave", "unset-override", each.ToString()});
      }};
  const Peer virsh{[](const PciAddress& each) { Virsh("nodedev-detach", each); },
                   [](const PciAddress& each) { Virsh("nodedev-reattach", each); },
                   [](const PciAddress& each) { Virsh("nodedev-reset", each); }};

  std::map<std::string, Samples> times;
  const auto measure = [&](const std::string& name, const Peer& peer) {
    const double busy_before = BusySeconds();
    const Trip trip = Travel(peer);
    times[name + " cpu"].push_back(BusySeconds() - busy_before);
    times[name].push_back(trip.there + trip.back);
    times[name + " there"].push_back(trip.there);
    times[name + " alone"].push_back(trip.there + trip.back - trip.resets);
  };
  for (int round = 0; round < rounds; ++round) {
    times["cold"].push_back(lab.Ours(/*warm=*/false));
    times["warm"].push_back(lab.Ours(/*warm=*/true));
    measure("serial", serial);
    measure("threads", threads);
    measure("stages", stages);
    times["checked"].push_back(times["threads"].back() + lab.ChecksAlone());
    measure("driverctl", driverctl);
    measure("virsh", virsh);
  }
  Figures figures;
  figures.AddRatio("cold_vs_serial", times["serial"], times["cold"]);
  figures.AddRatio("ceiling_vs_serial", times["serial"], times["threads"]);
  figures.AddRatio("cold_over_ceiling", times["cold"], times["threads"]);
  figures.AddRatio("stages_over_ceiling", times["stages"], times["threads"]);
  figures.AddRatio("checks_over_ceiling", times["checked"], times["threads"]);
  figures.AddRatio("cold_cpu_over_ceiling", lab.cold_cpu(), times["threads cpu"]);
  figures.AddRatio("cold_vs_driverctl", times["driverctl"], times["cold"]);
  figures.AddRatio("cold_vs_virsh", times["virsh"], times["cold"]);
  figures.AddRatio("cold_vs_virsh_without_resets", times["virsh alone"], times["cold"]);
  figures.AddRatio("warm_vs_serial", times["serial there"], times["warm"]);
  figures.Print();
}

}  // namespace
}  // namespace gpupart::bench

int main(int argc, char** argv) {
  gpupart::lab::RequireGuest();
  int rounds = 3;
  if (argc > 2 || (argc == 2 && (!absl::SimpleAtoi(argv[1], &rounds) || rounds < 1))) {
    std::cerr << "Usage: lab_bench [ROUNDS]\n";
    return 2;
  }
  try {
    gpupart::bench::Run(rounds);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "lab_bench: " << error.what() << "\n";
    return 1;
  }
}
