// Parts of a GPU in each format, and their move to another host.

#include <nlohmann/json.hpp>

#include "gpupart/guest/domain_use.h"
#include "hosts.h"
#include "support/status_matchers.h"

namespace gpupart::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Key;
using ::testing::Not;
using ::testing::SizeIs;

constexpr char kOtherUuid[] = "bbbbbbbb-0000-4000-8000-000000000002";

class SliceTest : public ::testing::Test {
 protected:
  const Topology host_ = SimulatedHost("hgx-h100");
  const Guest mdev_ = SliceOf(host_, 0, kMdevUuid);
  const Guest vf_ = SliceOf(host_, 0, "");
  const std::string gpu_ = mdev_.slice->gpu.ToString();
  const std::string vf_address_ = vf_.slice->access.vf->ToString();
};

TEST_F(SliceTest, AVmGetsTheMediatedDeviceOrTheVfAndNeverTheGpu) {
  const std::string mediated = RenderLibvirt(mdev_, Domain()).value();
  EXPECT_THAT(Select(mediated, "//hostdev[@type='mdev'][@model='vfio-pci']/source/address/@uuid"),
              ElementsAre(kMdevUuid));
  EXPECT_THAT(ReadDomainUse(mediated)->devices, ElementsAre(Key(kMdevUuid)));
  EXPECT_EQ(RenderLibvirt(mdev_, mediated).value(), mediated);

  const std::string plain = RenderLibvirt(vf_, mediated).value();
  EXPECT_THAT(Select(plain, "//hostdev[@type='pci']/@managed"), ElementsAre("no"));
  EXPECT_THAT(ReadDomainUse(plain)->devices, ElementsAre(Key(vf_address_)));

  const std::string path = absl::StrCat("/sys/bus/mdev/devices/", kMdevUuid);
  EXPECT_THAT(RenderQemu(mdev_).value(), HasSubstr("vfio-pci,sysfsdev=" + path + ","));
  EXPECT_THAT(RenderCloudHypervisor(mdev_).value(), HasSubstr("path=" + path + "/,"));
  EXPECT_THAT(RenderQemu(vf_).value(), HasSubstr("vfio-pci,host=" + vf_address_));
  EXPECT_THAT(RenderCloudHypervisor(vf_).value(), HasSubstr("pci/devices/" + vf_address_));
  for (const Guest* guest : {&mdev_, &vf_}) {
    EXPECT_THAT(RenderQemu(*guest).value() + RenderCloudHypervisor(*guest).value(),
                Not(HasSubstr(gpu_)));
    const std::vector<std::string> seen =
        Select(RenderNcclTopology(*guest).value(), "//pci[@class='0x030200']/@busid");
    ASSERT_THAT(seen, SizeIs(1));
    const std::string data = RenderCloudInit(*guest).value();
    EXPECT_THAT(data, HasSubstr("device " + seen[0] + " 10de:2330\n"));
    EXPECT_THAT(data, Not(HasSubstr("fabric " + seen[0])));
  }
}

TEST_F(SliceTest, OneThatDoesNotExistYetIsNotRendered) {
  Guest guest = mdev_;
  guest.slice->access = {};
  EXPECT_THAT(RenderLibvirt(guest), Fails(Reason::kAllocationWaiting, "job-1"));
  guest.slice->plan.kind = Slice::Kind::kMig;
  EXPECT_THAT(RenderCdi(guest), Fails(Reason::kAllocationWaiting, "job-1"));
}

TEST_F(SliceTest, ABareMigSliceIsForContainersOnly) {
  Guest guest = mdev_;
  guest.slice->plan = {.kind = Slice::Kind::kMig};
  guest.slice->access = {
      .mig_uuid = "MIG-1234",
      .container_devices = {{"/dev/nvidia0", 195, 0}, {"/dev/nvidia-caps/nvidia-cap21", 236, 21}}};
  for (const auto& result : {RenderLibvirt(guest), RenderQemu(guest), RenderCloudHypervisor(guest),
                             RenderNcclTopology(guest), RenderCloudInit(guest)}) {
    EXPECT_THAT(result, Fails(Reason::kWrongAllocationKind, "MIG-backed vGPU"));
  }
  EXPECT_THAT(RenderCdi(guest), Fails(Reason::kUnsupported, "unix socket"));
  guest.client_program = "/usr/bin/gpupartctl";
  guest.daemon_socket = "/run/s";
  guest.created_unix_ms = 5;
  EXPECT_EQ(nlohmann::json::parse(RenderCdi(guest).value()).dump(), nlohmann::json::parse(R"({
    "cdiVersion": "0.5.0", "kind": "gpupart.local/mig",
    "devices": [{"name": "job-1", "containerEdits": {
      "env": ["CUDA_VISIBLE_DEVICES=MIG-1234"],
      "hooks": [{"hookName": "createRuntime", "path": "/usr/bin/gpupartctl", "args": [
        "gpupartctl", "--address", "unix:/run/s", "container-hook", "job-1", "--created", "5",
        "--mig-uuid", "MIG-1234"]}],
      "deviceNodes": [
        {"path": "/dev/nvidia0", "type": "c", "major": 195, "minor": 0},
        {"path": "/dev/nvidia-caps/nvidia-cap21", "type": "c", "major": 236, "minor": 21}]}}]})")
                                                                        .dump());
  guest.allocation_id = "job-";
  EXPECT_THAT(RenderCdi(guest).value(), HasSubstr(R"("name": "MIG-1234")"));

  EXPECT_THAT(RenderCdi(mdev_), Fails(Reason::kAllocationWaiting, "wait until"));
}

TEST_F(SliceTest, AMoveChangesOnlyWhatTheHostSees) {
  // The last GPU is on the other NUMA node.
  for (const auto& [from, to] :
       {std::pair(mdev_, SliceOf(host_, 7, kOtherUuid)), std::pair(vf_, SliceOf(host_, 7, ""))}) {
    Guest destination = to;
    destination.allocation_id = "job-2";
    const std::string before = RenderLibvirt(from, VirtInstallDomain()).value();
    const std::string after =
        RetargetDomain(destination, before, *PassedDevices(from).begin()).value();

    const DomainUse use = ReadDomainUse(after).value();
    EXPECT_THAT(use.devices, ElementsAre(Key(*PassedDevices(to).begin())));
    EXPECT_EQ(use.mark->id, "job-2");
    EXPECT_EQ(use.mark->devices, PassedDevices(to));
    EXPECT_THAT(Select(before, "//memnode/@nodeset"), ElementsAre("0"));
    EXPECT_THAT(Select(after, "//memnode/@nodeset"), ElementsAre("1"));
    EXPECT_THAT(Select(after, "//vcpupin/@cpuset"),
                ::testing::AllOf(SizeIs(16), Each(host_.numa_nodes().at(1).cpus)));
    const std::string rest =
        "//*[not(ancestor::metadata or ancestor::cputune or ancestor::numatune or "
        "parent::source/parent::hostdev)]/@* | //pcihole64 | //added | //node";
    EXPECT_EQ(Select(after, rest), Select(before, rest));
    EXPECT_EQ(Select(after, "//@setting"), Select(before, "//@setting"));
  }
}

TEST_F(SliceTest, AMoveKeepsTheCallersOwnPinningAndDevice) {
  const std::string domain =
      Domain("<cputune><vcpupin vcpu='0' cpuset='3'/></cputune>",
             "<hostdev mode='subsystem' type='mdev' model='vfio-pci' display='on'><source>"
             "<address uuid='AAAAAAAA000040008000000000000001'/></source></hostdev>");
  const std::string moved =
      RetargetDomain(SliceOf(host_, 7, kOtherUuid), domain, kMdevUuid).value();
  EXPECT_THAT(Select(moved, "//hostdev[@display='on']//@uuid"), ElementsAre(kOtherUuid));
  EXPECT_THAT(Select(moved, "//@cpuset"), ElementsAre("3"));
  EXPECT_THAT(Select(moved, "//controller | //cpu | //numatune"), IsEmpty());
}

TEST_F(SliceTest, AMoveThatCannotWorkIsRefused) {
  const std::string domain = RenderLibvirt(mdev_, Domain()).value();
  EXPECT_THAT(RetargetDomain(mdev_, domain, kOtherUuid),
              Fails(Reason::kInvalidRequest, kOtherUuid));
  EXPECT_THAT(RetargetDomain(mdev_, "", kMdevUuid), Fails(Reason::kInvalidRequest, "XML"));
  EXPECT_THAT(RetargetDomain(vf_, domain, kMdevUuid), Fails(Reason::kIncompatibleHost, "cold"));
  EXPECT_THAT(RetargetDomain(GuestOf(host_, 0, 2), domain, kMdevUuid),
              Fails(Reason::kInvalidRequest, "cold"));
}

}  // namespace
}  // namespace gpupart::testing
