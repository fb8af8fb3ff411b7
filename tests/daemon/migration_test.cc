// Moves allocations between two daemons.

#include <absl/strings/escaping.h>

#include "support/daemon_fixture.h"

namespace gpupart::testing {
namespace {

std::string VgpuHost(const std::string& interface = "vendor") {
  return TwoGpus(absl::StrCat(kL40s, "vgpu=", interface));
}

// The fixture's own daemon is the destination.
class Migration : public DaemonFixture {
 protected:
  void Export(const std::string& host, const std::string& request) {
    source_ = Daemon::Simulating(host);
    const Client source(source_->address());
    original_ = source.Allocate("vm", request + " tenant: 'acme'").value();
    vm_ = StartUsing(source_->machine(), original_, "acme").value();
    domain_ =
        source.Ask<v1::RenderGuestResponse>("allocation_id: 'vm' format: GUEST_FORMAT_LIBVIRT")
            .value()
            .content();
    plan_ = source.Ask<v1::ExportAllocationResponse>("allocation_id: 'vm'").value().plan();
  }

  absl::StatusOr<v1::ImportAllocationResponse> Import(const std::string& rest = "") {
    return client().Ask<v1::ImportAllocationResponse>(absl::StrCat(
        "plan {", plan_.ShortDebugString(), "} domain_xml: '", absl::CEscape(domain_), "' ", rest));
  }

  std::unique_ptr<Daemon> source_;
  v1::Allocation original_;
  std::vector<UniqueFd> vm_;
  std::string domain_;
  v1::MigrationPlan plan_;
};

TEST_F(Migration, AVgpuMovesLiveToTheDestinationsOwnDeviceAndAbortFreesIt) {
  Export(VgpuHost(), "vgpu {type: 'L40S-12Q' scheduler {policy: SCHEDULER_POLICY_EQUAL_SHARE}}");
  EXPECT_TRUE(plan_.live());
  EXPECT_NE(plan_.vgpu_metadata(), "");
  Start(VgpuHost());
  ASSERT_OK(
      client().Allocate("other", "gpus {addresses: '" + original_.slice().gpu_address() + "'}"));
  ASSERT_OK(Import("validate_only: true"));
  EXPECT_EQ(client().List().size(), 1);

  const v1::ImportAllocationResponse imported = Import().value();
  const v1::Slice& slice = imported.allocation().slice();
  EXPECT_EQ(imported.allocation().tenant(), "acme");
  EXPECT_EQ(slice.scheduler().policy(), v1::SCHEDULER_POLICY_EQUAL_SHARE);
  const auto bus = [](const v1::Slice& of) {
    return "bus='0x" + of.vf_address().substr(5, 2) + "' slot";
  };
  EXPECT_THAT(imported.domain_xml(), HasSubstr(bus(slice)));
  EXPECT_THAT(imported.domain_xml(), Not(HasSubstr(bus(original_.slice()))));
  EXPECT_EQ(Import().value().domain_xml(), imported.domain_xml());
  EXPECT_THAT(FailuresToCleanUp(client(), machine()), IsEmpty());
  EXPECT_THAT(BrokenInvariants(Client(source_->address()), source_->machine()), IsEmpty());
}

TEST_F(Migration, AMediatedDeviceGetsItsOwnUuid) {
  Export(VgpuHost("mdev"), "vgpu {type: 'L40S-12Q'}");
  Start(VgpuHost("mdev"));
  const v1::ImportAllocationResponse imported = Import("allocation_id: 'moved'").value();
  EXPECT_EQ(imported.allocation().allocation_id(), "moved");
  EXPECT_THAT(imported.domain_xml(), HasSubstr(imported.allocation().slice().mdev_uuid()));
  EXPECT_THAT(imported.domain_xml(), Not(HasSubstr(original_.slice().mdev_uuid())));
}

TEST_F(Migration, AnUnlikeDestinationRefusesAndKeepsNothing) {
  Export(VgpuHost(), "vgpu {type: 'L40S-12Q'}");
  Start(TwoGpus(absl::StrCat(kH100, "vgpu=vendor")));
  EXPECT_THAT(Import(), Fails(Reason::kIncompatibleHost, "10de:26b9"));

  Start(VgpuHost("mdev"));
  EXPECT_THAT(Import(), Fails(Reason::kIncompatibleHost, "mediated"));
  EXPECT_THAT(client().List(), IsEmpty());

  Start("driver nvidia 999.1\n" + VgpuHost());
  EXPECT_THAT(Import(), Fails(Reason::kIncompatibleHost, "999.1"));
  plan_.set_driver_version("999.1");
  EXPECT_THAT(Import(), Fails(Reason::kIncompatibleHost, "NVML says"));
  EXPECT_THAT(client().List(), IsEmpty());
  EXPECT_OK(Import("cold: true"));

  plan_.Clear();
  EXPECT_THAT(Import(), Fails(Reason::kInvalidRequest, "plan is missing"));
}

TEST_F(Migration, WholeGpusMoveOnlyCold) {
  Export(SwitchedHost(), "gpus {addresses: '13:00.0'} nics {per_gpu: 1}");
  EXPECT_FALSE(plan_.live());
  Start(SwitchedHost());
  ASSERT_OK(client().Allocate("other", "gpus {addresses: ['13:00.0', '17:00.0']}"));
  EXPECT_THAT(Import(), Fails(Reason::kNotLiveMigratable, "import with cold set"));
  const v1::ImportAllocationResponse imported = Import("cold: true").value();
  EXPECT_EQ(imported.allocation().nic_pairs_size(), 1);
  EXPECT_THAT(imported.domain_xml(), HasSubstr("bus='0x23' slot"));
  EXPECT_THAT(imported.domain_xml(), Not(HasSubstr("bus='0x13' slot")));
}

}  // namespace
}  // namespace gpupart::testing
