#include "gpupart/host/observer.h"

#include "gpupart/base/files.h"

namespace gpupart {

Observed<std::map<PciAddress, std::string>> Observer::DriversOf(
    const std::shared_ptr<const Topology>& topology) const {
  const uint64_t changes = bus_.device_events().Count() + ledger_.Version() + full_observations_;
  const std::shared_ptr<const Drivers> known = drivers_.Get();
  if (known->topology == topology && known->changes == changes) return known->bound;
  const FailedLooks looks;
  auto bound = bus_.DriversOf(*topology);
  if (looks.status().ok()) drivers_.Set({topology, changes, bound});
  return bound;
}

Observation Observer::Latest() const {
  Observation observed{*gpus_.Latest(), *fabric_.Latest(), pkeys_.Latest()};
  observed.idle_check = *idle_check_.Get();
  observed.holders = holders_.Latest();
  observed.slices = slices_.Latest();
  observed.health = health_.Get();
  observed.guests = guests_.Get();
  observed.mending = mending_.Get();
  observed.silent_gpus = gpu_watch_.Silent();
  observed.drivers = DriversOf(observed.topology);
  return observed;
}

HostStatus Observer::Status() const {
  Observation observed = Latest();
  return {std::move(observed), ledger_.Snapshot(), options_.Get()};
}

Versions Observer::CurrentVersions() const {
  Versions versions = bus_.ReadVersions();
  versions.fabric_manager = fabric_.Latest()->value.version;
  versions.gpus = gpus_.Latest()->firmware;
  return versions;
}

void Observer::PublishIdleCheck(std::optional<PciAddress> device) {
  // The last search may have found the check itself.
  if (!device) holders_.Observe();
  idle_check_.Set(device);
}

void Observer::ObserveAll() {
  ++full_observations_;
  bus_.Observe();
  gpu_watch_.Ask(GpuWatch::Round::kNew);
  holders_.Observe();
  fabric_.Observe();
}

std::shared_ptr<const HostStatus> Observer::FreshStatus() {
  const auto recent = fresh_.Get();
  if (Clock::now() - recent->time < kStillCurrent &&
      recent->value->ledger().version == ledger_.Version())
    return recent->value;
  bus_.ObserveIfAnnounced();
  gpu_watch_.Ask(GpuWatch::Round::kNew);
  holders_.ObserveIfChanged();
  fabric_.Observe();
  auto host = std::make_shared<const HostStatus>(Status());
  fresh_.Set({host, Clock::now()});
  return host;
}

}  // namespace gpupart
