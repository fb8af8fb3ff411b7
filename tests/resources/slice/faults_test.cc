#include <algorithm>

#include "resources/slice/slice_fixture.h"

namespace gpupart::sim {
namespace {

// Records the operations of making and removing a slice, then lets each go wrong in each way.
class SliceFaults : public SliceFixture {
 protected:
  void Sweep(const Slice& slice) {
    ASSERT_OK(Undo(slice));
    ASSERT_THAT(machine_->TakeOperations(), IsEmpty());
    ASSERT_OK(Apply(slice));
    const std::vector<Operation> making = machine_->TakeOperations();
    ASSERT_OK(Undo(slice));
    const std::vector<Operation> removing = machine_->TakeOperations();
    ASSERT_FALSE(making.empty() || removing.empty());
    for (const Effect effect : {Effect::kFail, Effect::kFailAfter, Effect::kIgnore,
                                Effect::kKillBefore, Effect::kKillAfter}) {
      for (const bool in_making : {true, false}) {
        const std::vector<Operation>& operations = in_making ? making : removing;
        for (auto at = operations.begin(); at != operations.end(); ++at) {
          const Fault fault{*at, effect, static_cast<int>(std::count(operations.begin(), at, *at))};
          SCOPED_TRACE(absl::StrCat(in_making ? "making: " : "removing: ", at->name, " #",
                                    fault.skip, ", effect ", static_cast<int>(effect)));
          ASSERT_NO_FATAL_FAILURE(in_making ? BreakMaking(slice, fault)
                                            : BreakRemoving(slice, fault));
        }
      }
    }
  }

 private:
  void BreakMaking(const Slice& slice, const Fault& fault) {
    for (const bool resume : {false, true}) {
      ASSERT_OK(machine_->AddFault(fault));
      const bool made = Apply(slice).ok();
      ASSERT_OK(machine_->ClearFaults());
      if (resume) ASSERT_OK(Apply(slice));
      if (made || resume) ASSERT_TRUE(driver_->FindSlice(gpu_, slice).value());
      ASSERT_OK(Undo(slice));
      ASSERT_THAT(Differences(), IsEmpty());
    }
  }

  void BreakRemoving(const Slice& slice, const Fault& fault) {
    ASSERT_OK(Apply(slice));
    ASSERT_OK(machine_->AddFault(fault));
    const bool removed = Undo(slice).ok();
    ASSERT_OK(machine_->ClearFaults());
    if (!removed) ASSERT_OK(Undo(slice));
    ASSERT_THAT(Differences(), IsEmpty());
  }
};

TEST_F(SliceFaults, MigOnAnA100) {
  Start(OneGpu(kA100));
  Sweep(Mig("3g.40gb", 4));
}

TEST_F(SliceFaults, ScheduledVgpuOnAVf) {
  Start(OneGpu(kL40s, "sriov=1 vgpu=vendor"));
  Slice slice = Vgpu("-12Q", 0);
  slice.mixed_sizes = true;
  slice.scheduler = Scheduler{Scheduler::Policy::kEqualShare};
  Sweep(slice);
}

TEST_F(SliceFaults, MediatedVgpuWithATimeSlice) {
  Start(OneGpu(kL40s, "vgpu=mdev"));
  Slice slice = Vgpu("-12Q", 0);
  slice.scheduler = Scheduler{Scheduler::Policy::kBestEffort, 5'000'000};
  Sweep(slice);
}

TEST_F(SliceFaults, MigBackedVgpu) {
  Start(OneGpu(kH100, "sriov=1 vgpu=mdev-vfs"));
  Sweep(Vgpu("-3-40C", 0, 4));
}

TEST_F(SliceFaults, MigBackedVgpuWhereTheHostKeepsItsVfsOn) {
  Start(OneGpu(kH100, "sriov=1:1 vgpu=vendor"));
  Sweep(Vgpu("-3-40C", 0, 4));
}

TEST_F(SliceFaults, PlainVf) {
  Start("10:00.0 1200 1002:74a1 driver=amdgpu sriov=2");
  Sweep(Vf(1));
}

}  // namespace
}  // namespace gpupart::sim
