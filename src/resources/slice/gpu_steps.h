#pragma once

#include "gpupart/resources/slice/shared_gpu.h"

namespace gpupart {

// The steps that hold for a whole GPU. An NVML session blocks sriov-manage, so none outlives the
// method that opens it.
class GpuSteps {
 public:
  GpuSteps(Kernel& kernel, const SharedGpu& gpu, const Slice& slice, const GpuSetup& host)
      : kernel_(kernel), root_(kernel.root()), gpu_(gpu), slice_(slice), host_(host) {}

  absl::Status ApplyMigMode();
  absl::Status UndoMigMode();
  absl::Status ApplyVfs();
  absl::Status UndoVfs();
  absl::Status ApplySchedule();
  absl::Status UndoSchedule();

 private:
  absl::StatusOr<bool> HasSlices();
  absl::Status RefuseIfSliced(absl::string_view change);
  // Puts the persistence mode back whatever the result is, and returns the first error that
  // matters.
  absl::Status Finish(const absl::Status& result);

  absl::Status SwitchMig(bool on);
  // Leaves the VFs off if they were in the way.
  absl::Status LeaveMig();
  absl::Status TearDownMig();

  absl::Status RunSriovManage(bool enable);
  absl::Status EnableNvidiaVfs();
  absl::Status RestoreNvidiaVfs();
  absl::Status RestoreSchedule();

  absl::Status EnablePlainVfs();
  absl::Status RestorePlainVfs();
  absl::Status SetPlainVfs(uint32_t count);
  absl::Status SetAutoprobe(bool on);

  Kernel& kernel_;
  const std::string& root_;
  const SharedGpu& gpu_;
  const Slice& slice_;
  const GpuSetup& host_;
};

}  // namespace gpupart
