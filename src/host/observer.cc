#include "gpupart/host/observer.h"

namespace gpupart {

Observation Observer::Latest() const {
  Observation observed{*gpus_.Latest(), *fabric_.Latest(), pkeys_.Latest()};
  observed.idle_check = *idle_check_.Get();
  observed.holders = holders_.Latest();
  observed.slices = slices_.Latest();
  observed.health = health_.Get();
  observed.guests = guests_.Get();
  observed.mending = mending_.Get();
  observed.silent_gpus = gpu_watch_.Silent();
  observed.drivers = bus_.DriversOf(*observed.topology);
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
  ObserveAll();
  auto host = std::make_shared<const HostStatus>(Status());
  fresh_.Set({host, Clock::now()});
  return host;
}

}  // namespace gpupart
