#pragma once

#include <memory>
#include <vector>

#include "gpupart/base/fields.h"
#include "gpupart/base/pci_address.h"
#include "gpupart/core/ledger.h"
#include "gpupart/core/resource.h"
#include "gpupart/core/step.h"
#include "gpupart/helper/helpers.h"
#include "gpupart/resources/pci/pci_bus.h"
#include "resources/acs/acs.pb.h"

namespace gpupart {

// The note on a unit: the switch ports above it on which gpupart is what turns direct translation
// on. A port that the operator has set is left out, and so left alone.
struct AcsPorts {
  std::vector<PciAddress> ports;
  GPUPART_FIELDS(ports)
  using Message = wire::AcsPorts;
};

// The step "direct_translation" lets a NIC's translated requests cross the switch to its GPU. A
// port above nested switches can be on the path of several allocations, and stays set until the
// last has gone.
class DirectTranslation : public Resource {
 public:
  DirectTranslation(Helpers& helpers, PciBus& bus, const Ledger& ledger, bool enabled)
      : helpers_(helpers), bus_(bus), ledger_(ledger), enabled_(enabled) {}

  std::vector<std::unique_ptr<Step>> MakeSteps() override;
  void Inspect(Work& work) override;

 private:
  absl::Status Set(const PciAddress& port, bool on);

  Helpers& helpers_;
  PciBus& bus_;
  const Ledger& ledger_;
  const bool enabled_;
};

}  // namespace gpupart
