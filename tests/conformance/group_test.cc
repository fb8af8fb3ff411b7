#include <sys/sysmacros.h>

#include <cerrno>

#include "conformance/kernel_fixture.h"
#include "gpupart/base/announcements.h"
#include "gpupart/resources/kernel/sysfs.h"

namespace gpupart::conformance {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::IsEmpty;

class Groups : public KernelFixture {
 protected:
  absl::StatusOr<bool> Viable(const PciAddress& device) {
    ASSIGN_OR_RETURN(const UniqueFd fd, kernel().OpenVfioGroup(Group(device)));
    return kernel().IsGroupViable(Group(device), fd.get());
  }

  static absl::StatusOr<bool> Is(bool viable) { return viable; }
};

TEST_F(Groups, TheNodeExistsOnlyWhileAMemberIsOnVfio) {
  EXPECT_THAT(kernel().OpenVfioGroup(Group(kGpu)), HasErrno(ENOENT));
  ASSERT_OK(Rebind(kGpu, "vfio-pci"));
  EXPECT_TRUE(Exists(GroupNode(kGpu)));
  ASSERT_OK(Unbind(kGpu));
  EXPECT_THAT(kernel().OpenVfioGroup(Group(kGpu)), HasErrno(ENOENT));
  EXPECT_THAT(kernel().NodeOwner(VfioGroupNode(Group(kGpu))), HasErrno(ENOENT));
}

TEST_F(Groups, ASecondOpenIsBusy) {
  ASSERT_OK(Rebind(kGpu, "vfio-pci"));
  auto first = kernel().OpenVfioGroup(Group(kGpu));
  ASSERT_OK(first);
  EXPECT_THAT(kernel().OpenVfioGroup(Group(kGpu)), HasErrno(EBUSY));
  EXPECT_FALSE(bed().StartVm(kGpu).ok());
  first->reset();

  auto vm = bed().StartVm(kGpu);
  ASSERT_OK(vm);
  EXPECT_THAT(kernel().OpenVfioGroup(Group(kGpu)), HasErrno(EBUSY));
  vm->clear();
  EXPECT_OK(kernel().OpenVfioGroup(Group(kGpu)));
}

TEST_F(Groups, ABridgeOnItsOwnDriverLeavesAGroupViable) {
  ASSERT_EQ(Group(lab::kFirstGpuPort), Group(kGpu));
  ASSERT_OK(Rebind(kGpu, "vfio-pci"));
  EXPECT_EQ(Viable(kGpu), Is(true));
}

TEST_F(Groups, AMemberOnAHostDriverMakesAGroupUnviable) {
  ASSERT_OK(Rebind(lab::kGpuBesideDisk, "vfio-pci"));
  EXPECT_EQ(Viable(lab::kGpuBesideDisk), Is(false));

  ASSERT_OK(Rebind(lab::kGpuWithAudio, "vfio-pci"));
  EXPECT_EQ(Viable(lab::kGpuWithAudio), Is(false));
  EXPECT_FALSE(bed().StartVm(lab::kGpuWithAudio).ok());
  ASSERT_OK(Unbind(lab::kAudio));
  EXPECT_EQ(Viable(lab::kGpuWithAudio), Is(true));
  ASSERT_OK(Rebind(lab::kAudio, "vfio-pci"));
  EXPECT_EQ(Viable(lab::kGpuWithAudio), Is(true));
}

TEST_F(Groups, AHostDriverCannotJoinAGroupThatAVmHas) {
  ASSERT_OK(Rebind(lab::kGpuWithAudio, "vfio-pci"));
  ASSERT_OK(Unbind(lab::kAudio));
  const auto vm = bed().StartVm(lab::kGpuWithAudio);
  ASSERT_OK(vm);
  EXPECT_THAT(Bind(lab::kAudio, "snd_hda_intel"), HasErrno(EBUSY));
  EXPECT_THAT(Probe(lab::kAudio), HasErrno(EINVAL));
  EXPECT_EQ(Driver(lab::kAudio), "");
}

// The daemon keeps VMs out in this way from the holder check to the end of a release.
TEST_F(Groups, HoldingOnlyTheGroupBlocksNoResetUnbindOrBind) {
  ASSERT_OK(Rebind(lab::kGpuWithAudio, "vfio-pci"));
  ASSERT_OK(Rebind(lab::kAudio, "vfio-pci"));
  const int group = Group(lab::kAudio);
  const auto held = kernel().OpenVfioGroup(group);
  ASSERT_OK(held);

  EXPECT_OK(Set(lab::kGpuWithAudio, "reset", "1"));
  EXPECT_OK(Rebind(lab::kAudio, "\n"));
  EXPECT_EQ(Driver(lab::kAudio), "snd_hda_intel");
  EXPECT_EQ(kernel().IsGroupViable(group, held->get()), Is(false));
  EXPECT_OK(Rebind(lab::kGpuWithAudio, "\n"));
  EXPECT_EQ(Driver(lab::kGpuWithAudio), "nvidia");
  EXPECT_FALSE(Exists(GroupNode(lab::kAudio)));
}

TEST_F(Groups, ADescriptorDoesNotCarryOverToTheNextNode) {
  ASSERT_OK(Rebind(kGpu, "vfio-pci"));
  const auto stale = kernel().OpenVfioGroup(Group(kGpu));
  ASSERT_OK(stale);
  ASSERT_OK(Rebind(kGpu, "vfio-pci"));
  EXPECT_THAT(kernel().IsGroupViable(Group(kGpu), stale->get()), HasErrno(ENODEV));
  EXPECT_EQ(Viable(kGpu), Is(true));
}

TEST_F(Groups, AnOwnerLastsAsLongAsTheNode) {
  using Owner = absl::StatusOr<uid_t>;
  ASSERT_OK(Rebind(kGpu, "vfio-pci"));
  EXPECT_EQ(kernel().NodeOwner(VfioGroupNode(Group(kGpu))), Owner(0));
  ASSERT_OK(kernel().SetNodeOwner(VfioGroupNode(Group(kGpu)), 1234));
  EXPECT_EQ(kernel().NodeOwner(VfioGroupNode(Group(kGpu))), Owner(1234));
  ASSERT_OK(Rebind(kGpu, "vfio-pci"));
  EXPECT_EQ(kernel().NodeOwner(VfioGroupNode(Group(kGpu))), Owner(0));
}

class Holders : public KernelFixture {
 protected:
  static auto IsThisProcess(const std::string& node) {
    return ElementsAre(AllOf(Field(&Holder::pid, getpid()), Field(&Holder::node, node),
                             Field(&Holder::command, ReadAttribute("/proc/self/comm"))));
  }

  // "Device Minor: \t 3"; -1 if the host driver does not have the GPU.
  int Minor(const PciAddress& gpu) {
    const std::string label = "Device Minor:";
    const std::string text = Read("/proc/driver/nvidia/gpus/" + gpu.ToString() + "/information");
    const size_t at = text.find(label);
    return at == std::string::npos ? -1 : std::stoi(text.substr(at + label.size()));
  }

  DeviceNode HostNode(const PciAddress& gpu) {
    return {absl::StrCat("/dev/nvidia", Minor(gpu)), makedev(195, Minor(gpu))};
  }
};

TEST_F(Holders, AVmIsFoundThroughItsGroup) {
  ASSERT_OK(Rebind(kGpu, "vfio-pci"));
  const DeviceNode node{GroupNode(kGpu)};
  auto vm = bed().StartVm(kGpu);
  ASSERT_OK(vm);
  EXPECT_THAT(kernel().FindHolders({node}), IsThisProcess(node.path));
  vm->clear();
  EXPECT_THAT(kernel().FindHolders({node}), IsEmpty());
}

TEST_F(Holders, AHostProcessIsFoundOnceAndOnlyForItsGpu) {
  const auto first = bed().OpenOnHost(kGpu);
  const auto second = bed().OpenOnHost(kGpu);
  ASSERT_OK(first);
  ASSERT_OK(second);
  EXPECT_THAT(kernel().FindHolders({HostNode(kGpu), HostNode(lab::kGpus[1])}),
              IsThisProcess(HostNode(kGpu).path));
}

TEST_F(Holders, TheCountOfOpenFilesShowsEachOneComeAndGo) {
  ASSERT_OK(Rebind(lab::kGpus[1], "vfio-pci"));
  const std::optional<std::string> idle = kernel().CountOpenFiles();
  ASSERT_TRUE(idle);
  {
    const auto user = bed().OpenOnHost(kGpu);
    ASSERT_OK(user);
    EXPECT_NE(kernel().CountOpenFiles(), idle);
  }
  EXPECT_EQ(kernel().CountOpenFiles(), idle);
  {
    const auto vm = bed().StartVm(lab::kGpus[1]);
    ASSERT_OK(vm);
    EXPECT_NE(kernel().CountOpenFiles(), idle);
  }
  EXPECT_EQ(kernel().CountOpenFiles(), idle);
}

using Watching = KernelFixture;

TEST_F(Watching, AnUnbindAndABindAreAnnouncedBeforeTheyReturnAndAnOverrideIsNot) {
  Announcements events;
  events.Listen(kernel().WatchDevices());
  ASSERT_TRUE(events.listening());
  // Earlier tests may have left interfaces that are still coming up.
  EXPECT_TRUE(testing::Eventually([&] {
    const uint64_t before = events.Count();
    return Set(kGpu, "driver_override", "vfio-pci").ok() && events.Count() == before;
  }));
  uint64_t before = events.Count();
  ASSERT_OK(Unbind(kGpu));
  EXPECT_GT(events.Count(), before);
  before = events.Count();
  ASSERT_OK(Probe(kGpu));
  EXPECT_GT(events.Count(), before);
}

TEST_F(Holders, TheDeviceNumberIsEnough) {
  const auto user = bed().OpenOnHost(kGpu);
  ASSERT_OK(user);
  EXPECT_THAT(kernel().FindHolders({{"/dev/absent", HostNode(kGpu).number}}),
              IsThisProcess("/dev/absent"));
  EXPECT_THAT(kernel().FindHolders({{"/dev/absent"}}), IsEmpty());
}

TEST_F(Holders, AGpuHasAMinorOnlyOnItsHostDriver) {
  ASSERT_OK(Rebind(kGpu, "vfio-pci"));
  EXPECT_EQ(Minor(kGpu), -1);
  EXPECT_FALSE(bed().OpenOnHost(kGpu).ok());
  ASSERT_OK(Rebind(kGpu, "\n"));
  EXPECT_TRUE(Exists(HostNode(kGpu).path));
}

}  // namespace
}  // namespace gpupart::conformance
