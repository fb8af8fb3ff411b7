#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <absl/strings/string_view.h>

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "gpupart/allocator/allocator.h"
#include "gpupart/base/clock.h"
#include "gpupart/base/fields.h"
#include "gpupart/base/mutex.h"
#include "gpupart/base/pci_address.h"
#include "gpupart/core/ledger.h"
#include "gpupart/core/records.h"
#include "gpupart/core/resource.h"
#include "gpupart/core/step.h"
#include "gpupart/helper/helpers.h"
#include "gpupart/resources/gpu/gpus.h"
#include "gpupart/topology/network.h"
#include "resources/nic/nic.pb.h"

namespace gpupart {

namespace condition {
inline constexpr char kGuidChanged[] = "GUID_CHANGED";
inline constexpr char kNetworkChanged[] = "NETWORK_CHANGED";
}  // namespace condition

// The note on the unit of a NIC that serves a GPU.
struct Pairing {
  PciAddress gpu;
  GPUPART_FIELDS(gpu)
  using Message = wire::Pairing;
};

// The note on a unit whose NICs go into their tenant's network.
struct Membership {
  Network network;
  // Read before the NICs leave their driver, which takes the GUIDs with it.
  std::vector<NicPort> ports;
  GPUPART_FIELDS(network, ports)
  using Message = wire::Membership;
};

// Those of its NICs that are units of their own.
std::vector<NicPair> NicPairsOf(const Record& record);
// The one that its NICs are in.
std::optional<Network> NetworkOf(const Record& record);
// Of the unit's InfiniBand ports that are in a network.
std::set<Guid> GuidsOf(const UnitRecord& unit);

// Adds to the unit's evidence that it has "joined" or "left" its network.
void NoteNetwork(UnitRecord& unit, const char* change);
// What an allocation shows while a unit is not in its network, and the refusal to adopt such a
// unit.
Condition NetworkChanged(const UnitRecord& unit);
absl::Status NotInNetwork(const UnitRecord& unit);

// RDMA NICs: reads their ports, checks that a tenant has not changed a GUID, and has the step
// "configure_vf", which gives a VF its GUIDs, or its MAC and VLAN. Thread-safe.
class Nics : public Resource {
 public:
  // `port_guids` is as in NetworkOptions.
  Nics(Helpers& helpers, const Gpus& gpus, const Ledger& ledger,
       std::map<PciAddress, Guid> port_guids)
      : helpers_(helpers), gpus_(gpus), ledger_(ledger), port_guids_(std::move(port_guids)) {}

  std::vector<std::unique_ptr<Step>> MakeSteps() override;
  void Inspect(Work& work) override;
  bool InspectsInDryRun() const override { return true; }
  void CheckReturned(Work& work, const UnitFilter& due) override;
  bool MayStayWarm(const UnitRecord& unit) const override;

  // Reads the settings of every ready allocation's VFs.
  void Observe();
  // The firmware and GUIDs of a card on its host driver.
  absl::StatusOr<Facts> ReadFacts(const PciAddress& function);
  // With the config's word for a port that shows no GUID.
  absl::StatusOr<std::vector<NicPort>> ReadPorts(const PciAddress& function);

 private:
  absl::Status CheckGuids(const UnitRecord& unit);
  Job ReadingJob(absl::string_view doing, const PciAddress& function) const;
  absl::StatusOr<std::vector<NicPort>> ReadOwnPorts(const PciAddress& function);
  absl::Status InspectPorts(UnitRecord& unit);
  absl::Status RefuseIfGuidChanged(const UnitRecord& recorded,
                                   const std::vector<NicPort>& ports) const;
  void ObserveVfs(const Membership& membership);
  void NoteVf(const PciAddress& vf, bool configured, Instant time);
  // True while nothing is known.
  bool VfsAreConfigured(const Membership& membership) const;

  Helpers& helpers_;
  const Gpus& gpus_;
  const Ledger& ledger_;
  const std::map<PciAddress, Guid> port_guids_;
  mutable Mutex mutex_;
  std::map<PciAddress, Observed<bool>> vfs_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gpupart
