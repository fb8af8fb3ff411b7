#include "chaos/adversary.h"

#include <absl/strings/substitute.h>

#include <csignal>
#include <thread>

#include "gpupart/base/clock.h"
#include "gpupart/sim/health.h"
#include "support/boards.h"
#include "support/shortage.h"
#include "support/status_matchers.h"

namespace gpupart::testing {
namespace {

constexpr const char* kGpus[] = {"10", "20", "30", "40", "60", "72", "82"};
constexpr const char* kOperations[] = {
    "override",      "unbind",          "bind",       "probe",       "reset",       "reset_method",
    "persistence",   "activate",        "deactivate", "nvml_query",  "chown",       "lasting_mode",
    "read_register", "list_partitions", "mig_mode",   "gi_create",   "gi_destroy",  "ci_create",
    "ci_destroy",    "sriov_manage",    "vgpu_type",  "mdev_create", "mdev_remove", "vf_guid",
    "vf_vlan",       "vf_mac",          "pkey_join",  "pkey_leave",  "pkey_members"};
constexpr int kBlowsInAStorm = 6;

}  // namespace

std::string ChaosHost(const std::string& nic, int swaps) {
  std::string host = Edited(SmallVgpuBoard(), "module=3",
                            absl::StrCat("module=3 serial=none uuid=GPU-replacement-", swaps));
  absl::StrAppend(&host, "0000:00:06.0 0604 8086:352a numa=1\n  0000:60:00.0 ", kL40s,
                  "vgpu=mdev-vfs\n");
  for (const int place : {7, 8}) {
    absl::SubstituteAndAppend(&host, R"(0000:00:0$0.0 0604 8086:352a numa=0
  0000:$00:00.0 0604 1000:c030
    0000:$01:00.0 0604 1000:c030 acs=5f:1d
      0000:$02:00.0 0302 10de:26b9 driver=nvidia
    0000:$01:01.0 0604 1000:c030 acs=5f:1d
      0000:$03:00.0 $1 net=net$0 rdma=mlx5_$0
)",
                              place, nic);
  }
  return host;
}

void Adversary::Reconfigure(std::mt19937& random) {
  const auto toss = [&](unsigned one_in) { return random() % one_in == 0; };
  const bool warm_pool = toss(2);
  const bool mending = !toss(4);
  const bool has_check = toss(4);
  world_.daemon.SetConfig(absl::Substitute(
      R"($0, "vfio": {"warm_pool": $1}, "hand_over": {"checks": [$2]},
      "mending": {"enabled": $3, "delay_seconds": 0.05, "breaker_devices": 100})",
      config_, warm_pool, has_check ? R"({"name": "mine", "command": ["/bin/true"]})" : "",
      mending));
}

void Adversary::Strike(std::mt19937& random) {
  const unsigned dice = random() % 100;
  if (dice < 40) return InjectFault(OneOf(kOperations, random), random);
  if (dice < 50) return Storm(random);
  if (dice < 62) return BreakHardware(random);
  if (dice < 69) return DisturbFabric(random);
  if (dice < 77) return Starve(random);
  if (dice < 91) return Operate(random);
  if (dice < 99) {
    world_.restarting = true;
    world_.daemon.Kill();
    logs_of_the_killed_ += world_.daemon.Log();
    Reconfigure(random);
    world_.daemon.Start();
    world_.restarting = false;
    return world_.books.Count("daemon killed");
  }
  world_.powered_off = true;
  world_.daemon.Kill();
}

void Adversary::InjectFault(const std::string& operation, std::mt19937& random) {
  constexpr sim::Effect kErrors[] = {sim::Effect::kFail, sim::Effect::kFailAfter};
  // The daemon changes an owner itself, since a real chown cannot block.
  const bool hangs = random() % 60 == 0 && operation != "chown";
  ASSERT_OK(world_.machine.AddFault({{operation},
                                     hangs ? sim::Effect::kHang : OneOf(kErrors, random),
                                     static_cast<int>(random() % 3)}));
  world_.books.Count(hangs ? "driver call hangs" : "driver call fails");
}

// Scattered faults hardly ever hit the undoing or the reset that an earlier one has called for.
void Adversary::Storm(std::mt19937& random) {
  const char* const weak_spots[] = {OneOf(kOperations, random), OneOf(kOperations, random),
                                    "nvml_query"};
  for (int blow = 0; blow < kBlowsInAStorm; ++blow) {
    InjectFault(OneOf(weak_spots, random), random);
    Operate(random);
  }
}

// A VM that starts on a lost partition or a dead GPU is not the daemon's fault.
void Adversary::KeepVmsFromStarting() {
  const std::scoped_lock lock(world_.starting);
  world_.unfit_for_vms = true;
}

void Adversary::BreakHardware(std::mt19937& random) {
  const PciAddress gpu = Pci(OneOf(kGpus, random));
  const unsigned dice = random() % 16;
  if (dice == 0) {
    KeepVmsFromStarting();
    has_dead_part_ = true;
    ASSERT_OK(world_.machine.SetDeviceDead(gpu, true));
    return world_.books.Count("GPU dies");
  }
  constexpr uint32_t kXids[] = {13, 48, 62, 119};
  ASSERT_OK(dice < 12 ? sim::InjectXid(world_.machine, gpu, OneOf(kXids, random))
                      : sim::InjectAer(world_.machine, gpu, sim::AerSeverity::kFatal));
  world_.books.Count("Xid or AER error");
}

void Adversary::DisturbFabric(std::mt19937& random) {
  if (random() % 3 == 0) {
    ASSERT_OK(world_.machine.SetSubnetManagerUp(false));
    return world_.books.Count("subnet manager goes down");
  }
  if (std::exchange(fabric_restarted_, true)) return;
  KeepVmsFromStarting();
  ASSERT_OK(world_.machine.SetFabricManager(random() % 2 == 0
                                                ? sim::FabricManagerState::kRunning
                                                : sim::FabricManagerState::kRestartMode));
  world_.books.Count("Fabric Manager restarts");
}

void Adversary::Starve(std::mt19937& random) {
  const bool of_disk = random() % 2 == 0;
  const Shortage shortage(world_.daemon.process().pid(), of_disk ? RLIMIT_FSIZE : RLIMIT_NOFILE,
                          of_disk ? 1 : 3);
  std::this_thread::sleep_for(Milliseconds(random() % 100));
  world_.books.Count(of_disk ? "disk is full" : "no descriptors are left");
}

void Adversary::Operate(std::mt19937& random) {
  const std::string address = absl::StrCat("address: '", OneOf(kGpus, random), ":00.0'");
  if (random() % 2 == 0) {
    // It is refused for a GPU that a tenant has, and the tenant would notice if it were not.
    Client(world_.address).Call("ResetDevice", address).IgnoreError();
    return world_.books.Count("operator asks for a reset");
  }
  Reconfigure(random);
  // This writes the file.
  world_.daemon.CommandLine();
  world_.daemon.process().Signal(SIGHUP);
  world_.books.Count("config is reloaded");
}

void Adversary::MakePeace(std::mt19937& random) {
  ASSERT_OK(world_.machine.ClearFaults());
  ASSERT_OK(world_.machine.SetSubnetManagerUp(true));
  fabric_restarted_ = false;
  if (!needs_reboot()) return;
  const bool swaps = random() % 2 == 0;
  world_.daemon.Reboot(ChaosHost(nic_, swaps_ += swaps ? 1 : 0));
  world_.powered_off = has_dead_part_ = false;
  world_.books.Count(swaps ? "reboot with a replaced GPU" : "reboot");
}

}  // namespace gpupart::testing
