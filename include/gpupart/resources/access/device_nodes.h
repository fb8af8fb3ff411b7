#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "gpupart/base/fields.h"
#include "gpupart/base/unique_fd.h"
#include "gpupart/core/records.h"
#include "gpupart/core/resource.h"
#include "gpupart/core/step.h"
#include "gpupart/resources/kernel/kernel.h"
#include "gpupart/resources/slice/slices.h"
#include "resources/access/access.pb.h"

namespace gpupart {

// The term of an allocation whose VFIO nodes go to a user other than root.
struct Owner {
  uint32_t uid = 0;
  GPUPART_FIELDS(uid)
  using Message = wire::Owner;
};

// The device files through which a tenant uses its units. The step "grant_access" gives VFIO's
// group and device nodes to the owner, and undoing it gives them to root.
class DeviceNodes : public Resource {
 public:
  DeviceNodes(Kernel& kernel, Slices& slices) : kernel_(kernel), slices_(slices) {}

  std::vector<std::unique_ptr<Step>> MakeSteps() override;

  // A descriptor that is readable once a VM or a container has opened one of the record's files.
  absl::StatusOr<UniqueFd> WatchOpens(const Record& record) const;

 private:
  absl::Status SetOwner(UnitRecord unit, uid_t owner, bool must_exist);

  Kernel& kernel_;
  Slices& slices_;
};

}  // namespace gpupart
