// Whole GPUs for containers, and slices at a place that the caller names.

#include <nlohmann/json.hpp>

#include "gpupart/base/files.h"
#include "gpupart/sim/health.h"
#include "support/daemon_fixture.h"

namespace gpupart::testing {
namespace {

class ContainerGpus : public DaemonFixture {
 protected:
  nlohmann::json Spec(const std::string& id) {
    return nlohmann::json::parse(
        client()
            .Ask<v1::RenderGuestResponse>("allocation_id: '" + id + "' format: GUEST_FORMAT_CDI")
            .value()
            .content());
  }

  static std::vector<std::string> Paths(const nlohmann::json& owner) {
    std::vector<std::string> paths;
    for (const auto& node : owner.at("containerEdits").at("deviceNodes"))
      paths.push_back(node.at("path"));
    return paths;
  }

  // Runs the spec's hook as a runtime would, for a container that opens nothing.
  Finished StartContainer(const nlohmann::json& spec, int pid) {
    const std::string root = machine().root();
    const std::string cgroup = absl::StrCat(root, "/sys/fs/cgroup/containers/", pid);
    EXPECT_OK(MakeDirectories(cgroup));
    EXPECT_OK(MakeDirectories(absl::StrCat(root, "/proc/", pid)));
    EXPECT_OK(ReplaceFile(absl::StrCat(root, "/proc/", pid, "/cgroup"),
                          absl::StrCat("0::/containers/", pid, "\n")));
    const nlohmann::json& hook = spec.at("containerEdits").at("hooks").at(0);
    std::vector<std::string> command = {"sh", "-c", R"(echo "{\"pid\": $0}" | "$@")",
                                        absl::StrCat(pid), hook.at("path")};
    command.insert(command.end(), hook.at("args").begin() + 1, hook.at("args").end());
    return RunProgram(command);
  }

  std::ptrdiff_t Resets() {
    return std::ranges::count(machine().TakeOperations(), "reset", &sim::Operation::name);
  }
};

TEST_F(ContainerGpus, AreResetBothWaysAndUsedOnTheHostsDriverInTheirOwnPartition) {
  Start(SmallBoard());
  machine().TakeOperations();
  const v1::Allocation job =
      client().Allocate("job", "gpus {partition_id: 2} container: true").value();
  EXPECT_EQ(job.kind(), v1::ALLOCATION_KIND_CONTAINER);
  EXPECT_EQ(Resets(), 2);
  EXPECT_EQ(machine().Driver(Pci("10")), "nvidia");
  EXPECT_THAT(machine().ActivePartitions(), ElementsAre(2));
  EXPECT_EQ(client().Device("10").health().state(), v1::HEALTH_STATE_HEALTHY);

  const nlohmann::json spec = Spec("job");
  EXPECT_EQ(spec.at("kind"), "gpupart.local/gpu");
  EXPECT_THAT(Paths(spec), ElementsAre("/dev/nvidiactl", "/dev/nvidia-uvm"));
  ASSERT_EQ(spec.at("devices").size(), 3);
  EXPECT_EQ(Paths(spec.at("devices").at(0)).size(), 2);
  EXPECT_EQ(spec.at("devices").at(2).at("name"), "job_0000:30:00.0");
  EXPECT_EQ(ReadAttribute(machine().root() + Paths(spec.at("devices").at(2)).at(0)),
            "0000:30:00.0");

  UniqueFd program = machine().OpenOnHost(Pci("30")).value();
  ASSERT_OK(client().Allocate("vm", "gpus {partition_id: 1}"));
  daemon_->Kill();
  Restart();
  machine().TakeOperations();
  EXPECT_THAT(client().Release("job"), Fails(Reason::kDeviceHeld, "0000:30:00.0"));
  EXPECT_THAT(machine().TakeOperations(), IsEmpty());
  EXPECT_EQ(ConditionsOf(client().Get("job").value()), "");
  program.reset();
  EXPECT_THAT(client().Release("job").value().quarantined_devices(), IsEmpty());
  EXPECT_EQ(Resets(), 2);
  const std::string receipt =
      client().Ask<v1::GetReceiptResponse>("allocation_id: 'job'")->DebugString();
  EXPECT_THAT(receipt, Not(HasSubstr("NOT_CONFIRMED")));
  EXPECT_THAT(FailuresToCleanUp(client(), machine()), IsEmpty());
}

TEST_F(ContainerGpus, StayWithAnIdleContainerAndAnOldSpecStartsNone) {
  Start(SmallPcieHost());
  ASSERT_OK(client().Allocate("job", "gpus {count: 1} container: true"));
  const nlohmann::json spec = Spec("job");
  ASSERT_EQ(StartContainer(spec, 4242).exit_code, 0);
  EXPECT_THAT(client().Release("job"), Fails(Reason::kDeviceHeld, "containers/4242"));
  daemon_->Reboot();
  ASSERT_TRUE(Settles());
  EXPECT_THAT(StartContainer(spec, 4243).err, HasSubstr("render it again"));
  ASSERT_OK(client().Call("Resize", "allocation_id: 'job' gpus {count: 2}"));
  EXPECT_THAT(BrokenInvariants(client(), machine()), IsEmpty());
  EXPECT_EQ(StartContainer(Spec("job"), 4244).exit_code, 0);
}

TEST_F(ContainerGpus, AreComparedWithTheirBaselineAndWatched) {
  Start(SmallPcieHost(), R"("vfio": {"warm_pool": true})");
  ASSERT_OK(client().Allocate("vm", 3));
  ASSERT_OK(client().Release("vm"));
  ASSERT_OK(client().Allocate("job", "gpus {count: 3} container: true"));
  ASSERT_EQ(RunProgram({BuildPath("bin/gpupart-sim"), "--dir", daemon_->state_dir(), "setting",
                        "10:00.0", "vbios", "1.2.3"})
                .exit_code,
            0);
  ASSERT_OK(sim::InjectXid(machine(), Pci("20"), 48));
  EXPECT_TRUE(GetsConditions("job", "DEVICE_NEEDS_RESET"));
  EXPECT_EQ(client().Release("job").value().quarantined_devices_size(), 2);
  EXPECT_THAT(client().Device("10").state_detail(), HasSubstr("vbios"));
  EXPECT_TRUE(client().Device("30").warm());
}

TEST_F(ContainerGpus, OfAmdComeWithTheirRenderNodes) {
  Start(TwoGpus("1200 1002:740f driver=amdgpu"));
  ASSERT_OK(client().Allocate("job", "gpus {addresses: '10:00.0'} container: true"));
  EXPECT_THAT(Paths(Spec("job")), ElementsAre("/dev/kfd"));
  EXPECT_THAT(Paths(Spec("job").at("devices").at(0)),
              ::testing::UnorderedElementsAre("/dev/dri/card0", "/dev/dri/renderD128"));
}

TEST_F(ContainerGpus, AreRefusedForWhatOnlyAVmCanDo) {
  Start(TwoPairs(kIb));
  for (const char* request : {"gpus {count: 1} nics {per_gpu: 1}", "gpus {count: 1} owner_uid: 5",
                              "mig {profile: '1g.10gb'}"}) {
    EXPECT_THAT(client().Allocate("job", absl::StrCat(request, " container: true")),
                Fails(Reason::kInvalidRequest, "container goes only"));
  }
  ASSERT_OK(client().Allocate("job", "gpus {count: 1} container: true"));
  EXPECT_THAT(client().Allocate("job", 1), Fails(Reason::kAllocationExists, ""));
  EXPECT_THAT(client().Call("RenderGuest", "allocation_id: 'job' format: GUEST_FORMAT_QEMU"),
              Fails(Reason::kWrongAllocationKind, "CDI"));
  EXPECT_THAT(client().Call("ReportHealth", "allocation_id: 'job' xid: 48"),
              Fails(Reason::kWrongAllocationKind, "containers"));
  EXPECT_TRUE(
      client().Ask<v1::ExportAllocationResponse>("allocation_id: 'job'")->plan().container());
  ASSERT_OK(machine().Rebind(Pci("20"), "none"));
  EXPECT_THAT(client().Allocate("two", "gpus {addresses: '20:00.0'} container: true"),
              Fails(Reason::kDriverUnavailable, "no host driver"));
}

TEST_F(ContainerGpus, ASliceGoesWhereTheCallerSays) {
  Start(TwoGpus(kH100));
  const auto at = [&](const std::string& id, const std::string& place) {
    return client().Allocate(id, "mig {profile: '3g.40gb' " + place + "}");
  };
  const v1::Slice slice = at("a", "gpu_address: '20:00.0' mig_start: 0").value().slice();
  EXPECT_EQ(slice.gpu_address(), "0000:20:00.0");
  EXPECT_EQ(machine().Slices(Pci("20")).instances.at(0).start, 0);
  daemon_->Kill();
  Restart();
  EXPECT_OK(at("a", "gpu_address: '20:00.0' mig_start: 0"));
  EXPECT_THAT(at("b", "gpu_address: '20:00.0' mig_start: 0"),
              Fails(Reason::kNoCapacity, "at start 0"));
  EXPECT_THAT(at("b", "mig_start: 1"), Fails(Reason::kTypeNotOffered, "one of: 0, 4"));
  EXPECT_THAT(at("b", "gpu_address: '77:00.0'"), Fails(Reason::kTypeNotOffered, "0000:77:00.0"));
  EXPECT_EQ(at("b", "mig_start: 0").value().slice().gpu_address(), "0000:10:00.0");
}

}  // namespace
}  // namespace gpupart::testing
