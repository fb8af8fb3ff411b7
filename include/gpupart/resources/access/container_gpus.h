#pragma once

#include <absl/status/status.h>

#include <memory>
#include <vector>

#include "gpupart/base/fields.h"
#include "gpupart/core/records.h"
#include "gpupart/core/resource.h"
#include "gpupart/core/step.h"
#include "gpupart/helper/helpers.h"
#include "gpupart/resources/nvidia/nvidia.h"
#include "gpupart/resources/pci/pci_bus.h"
#include "gpupart/resources/vfio/holders.h"
#include "gpupart/resources/vfio/vfio.h"
#include "gpupart/topology/slice.h"
#include "resources/access/access.pb.h"

namespace gpupart {

// The term of an allocation whose whole GPUs go to containers.
struct ForContainers {
  bool on = false;
  GPUPART_FIELDS(on)
  using Message = wire::ForContainers;
};

inline bool IsForContainers(const Allocation& allocation) {
  return allocation.terms.Get<ForContainers>().on;
}

// The note on such a GPU: the device files through which its host driver offers it.
struct GpuFiles {
  std::vector<ContainerDevice> own;
  // Those that all GPUs of the driver have in common.
  std::vector<ContainerDevice> common;
  GPUPART_FIELDS(own, common)
  using Message = wire::GpuFiles;
};

// Whole GPUs for containers are reset, checked and connected just as for a VM. Then the step
// "back_to_host_driver" gives them to the host's driver. Undoing it takes them to VFIO again, so
// that the way out is a VM's too.
class ContainerGpus : public Resource {
 public:
  ContainerGpus(Helpers& helpers, const PciBus& bus, Holders& holders, Vfio& vfio, Nvidia& nvidia)
      : helpers_(helpers), bus_(bus), holders_(holders), vfio_(vfio), nvidia_(nvidia) {}

  std::vector<std::unique_ptr<Step>> MakeSteps() override;
  void Inspect(Work& work) override;
  bool InspectsInDryRun() const override { return true; }
  absl::Status Exclude(const Subject& subject, Hold& hold) override;
  void Forget(UnitRecord& unit) const override;

 private:
  absl::Status GiveToDriver(const Target& target);

  Helpers& helpers_;
  const PciBus& bus_;
  Holders& holders_;
  Vfio& vfio_;
  Nvidia& nvidia_;
};

}  // namespace gpupart
