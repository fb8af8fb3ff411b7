#pragma once

#include <mutex>
#include <optional>

#include "gpupart/lifecycle/host.h"

// The steps of a unit that has a slice.
namespace gpupart {

// Quick, and needs no lock.
bool SliceIsStillThere(Host& host, const UnitRecord& unit);

// Nothing for a step that is not the slice backend's.
std::optional<SliceStep> SliceStepOf(Step step);

// Keeps the other slices of the record's GPU still; locks nothing if the record has no slice. The
// functions below need it.
std::unique_lock<std::mutex> LockSlicedGpu(Host& host, const Record& record);

// Notes how the host had the GPU set up before its first slice. Refuses if someone else has slices
// on it.
absl::Status InspectSlice(Host& host, const Record& record, UnitRecord& unit);

// Keeps VMs off the slice, and refuses while one has it, even if the GPU's driver is stuck.
absl::StatusOr<GroupHold> HoldSlice(Host& host, const UnitRecord& unit);

// After the last step, the unit knows how its slice is reached.
absl::Status ApplyToSlice(Host& host, UnitRecord& unit, SliceStep step);
absl::Status UndoOnSlice(Host& host, const UnitRecord& unit, SliceStep step, const GroupHold& hold);

}  // namespace gpupart
