#include "gpupart/host/foreign_use.h"

#include "gpupart/allocator/allocator.h"
#include "gpupart/host/events.h"
#include "gpupart/store/event.h"
#include "gpupart/topology/device.h"

namespace gpupart {

std::set<PciAddress> ReportForeignUse(const HostStatus& host, Store& store,
                                      const std::set<PciAddress>& known) {
  std::set<PciAddress> foreign;
  for (size_t index = 0; index < host.units().size(); ++index) {
    const std::optional<Obstacle> obstacle = host.ObstacleOf(index);
    if (!obstacle || obstacle->kind != Obstacle::kForeign) continue;
    const std::vector<PciAddress>& subjects = host.topology().units()[index].subjects();
    foreign.insert(subjects.front());
    if (known.contains(subjects.front())) continue;
    store.Announce({.type = event::kForeignUse,
                    .severity = Event::Severity::kWarning,
                    .message = JoinAddresses(subjects) + " is " + obstacle->detail,
                    .addresses = subjects});
  }
  return foreign;
}

// One on VFIO may be some VM's, and a quarantined one may show a GUID that is not its own.
std::set<PciAddress> IdleNics(const HostStatus& host) {
  std::set<PciAddress> idle;
  for (const PciAddress& nic : host.topology().AddressesOf(DeviceKind::kNic)) {
    const std::optional<size_t> unit = host.topology().UnitOf(nic);
    if (unit && host.topology().units()[*unit].blockers.empty() &&
        !host.units()[*unit].HasRecord() && !IsVfioDriver(host.observed().drivers.value.at(nic)))
      idle.insert(nic);
  }
  return idle;
}

}  // namespace gpupart
