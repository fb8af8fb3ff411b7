// The state file holds an enum as its number, so a new value must come after all of these.

#include "gpupart/host/options.h"
#include "gpupart/host/terms.h"
#include "gpupart/resources/gpu/vendor.h"
#include "gpupart/store/event.h"

namespace gpupart::testing {
namespace {

template <typename Enum>
constexpr bool CountsFromZero(std::initializer_list<Enum> values) {
  int number = 0;
  return std::ranges::all_of(values,
                             [&](Enum value) { return static_cast<int>(value) == number++; });
}

static_assert(CountsFromZero({Event::Severity::kInfo, Event::Severity::kWarning,
                              Event::Severity::kError}));
static_assert(CountsFromZero({LinkLayer::kInfiniBand, LinkLayer::kEthernet}));
static_assert(CountsFromZero({GpuNote::Source::kNone, GpuNote::Source::kEarlierBoot,
                              GpuNote::Source::kNvml, GpuNote::Source::kFabricManager}));
static_assert(CountsFromZero({Scheduler::Policy::kBestEffort, Scheduler::Policy::kEqualShare,
                              Scheduler::Policy::kFixedShare}));
static_assert(CountsFromZero({Slice::Kind::kMig, Slice::Kind::kTimeSlicedVgpu,
                              Slice::Kind::kMigBackedVgpu, Slice::Kind::kVirtualFunction}));
static_assert(CountsFromZero({SliceRequest::By::kMigProfile, SliceRequest::By::kVgpuType,
                              SliceRequest::By::kNeed}));
static_assert(CountsFromZero({Isolation::kTimeShared, Isolation::kHardwareSlice,
                              Isolation::kDedicatedGpu}));
static_assert(CountsFromZero({AllocationRequest::Call::kAllocate,
                              AllocationRequest::Call::kActivatePartition,
                              AllocationRequest::Call::kAdopt}));
static_assert(CountsFromZero({Condition::Type::kDegraded, Condition::Type::kWaiting,
                              Condition::Type::kReported}));
static_assert(CountsFromZero({DeviceKind::kGpu, DeviceKind::kNic, DeviceKind::kNvSwitch,
                              DeviceKind::kBridge, DeviceKind::kStorage,
                              DeviceKind::kNvlinkManagement, DeviceKind::kOther}));
static_assert(CountsFromZero({Record::Extent::kWhole, Record::Extent::kReservation,
                              Record::Extent::kPart}));
static_assert(CountsFromZero({Allocation::Phase::kPreparing, Allocation::Phase::kReady,
                              Allocation::Phase::kReleasing, Allocation::Phase::kRollingBack}));
static_assert(CountsFromZero({Evidence::Result::kDone, Evidence::Result::kPassed,
                              Evidence::Result::kRestored, Evidence::Result::kNotConfirmed,
                              Evidence::Result::kNotVerified, Evidence::Result::kFailed}));
static_assert(CountsFromZero({CheckProgram::When::kAfterTenant, CheckProgram::When::kIntake,
                              CheckProgram::When::kRepair, CheckProgram::When::kIdle}));

}  // namespace
}  // namespace gpupart::testing
