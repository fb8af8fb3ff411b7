#pragma once

#include <absl/status/statusor.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "gpupart/api/server.h"
#include "gpupart/core/ledger.h"
#include "gpupart/core/lifecycle.h"
#include "gpupart/core/pollers.h"
#include "gpupart/core/quarantines.h"
#include "gpupart/core/reconciler.h"
#include "gpupart/core/resource.h"
#include "gpupart/core/step_runner.h"
#include "gpupart/core/warm_pool.h"
#include "gpupart/daemon/settings.h"
#include "gpupart/helper/helpers.h"
#include "gpupart/host/agents.h"
#include "gpupart/host/allocations.h"
#include "gpupart/host/checks.h"
#include "gpupart/host/domain_index.h"
#include "gpupart/host/domain_watch.h"
#include "gpupart/host/domains.h"
#include "gpupart/host/fabric_watch.h"
#include "gpupart/host/findings.h"
#include "gpupart/host/foreign_use.h"
#include "gpupart/host/gpu_watch.h"
#include "gpupart/host/health.h"
#include "gpupart/host/maintenance.h"
#include "gpupart/host/mender.h"
#include "gpupart/host/migration.h"
#include "gpupart/host/observer.h"
#include "gpupart/host/operator_checks.h"
#include "gpupart/host/options.h"
#include "gpupart/host/terms.h"
#include "gpupart/host/ttls.h"
#include "gpupart/host/usage.h"
#include "gpupart/host/warm_watch.h"
#include "gpupart/resources/access/container_gpus.h"
#include "gpupart/resources/access/containers.h"
#include "gpupart/resources/access/device_nodes.h"
#include "gpupart/resources/acs/direct_translation.h"
#include "gpupart/resources/amd/amd.h"
#include "gpupart/resources/gpu/gpus.h"
#include "gpupart/resources/gpu/vendor.h"
#include "gpupart/resources/kernel/kernel.h"
#include "gpupart/resources/nic/nics.h"
#include "gpupart/resources/nvidia/nvidia.h"
#include "gpupart/resources/nvswitch/fabric.h"
#include "gpupart/resources/pci/pci_bus.h"
#include "gpupart/resources/pkey/pkeys.h"
#include "gpupart/resources/pkey/subnet_manager.h"
#include "gpupart/resources/slice/slice_driver.h"
#include "gpupart/resources/slice/slices.h"
#include "gpupart/resources/vfio/holders.h"
#include "gpupart/resources/vfio/vfio.h"
#include "gpupart/store/store.h"

namespace gpupart {

// Adds resources beyond the daemon's own.
using Extension = std::function<void(Registry&, Kernel&)>;

// The daemon's parts, each given those that it uses. Only the code that starts the daemon sees
// this.
struct Assembly {
  // What must exist, or be read from the store, before the rest can be made.
  struct Foundation {
    std::unique_ptr<Store> store;
    std::unique_ptr<Kernel> kernel;
    std::unique_ptr<Helpers> helpers;
    std::shared_ptr<SubnetManager> subnet_manager;
    GpuNotes gpu_notes;
    HealthNotes health_notes;
    std::vector<KnownPart> known_parts;
    std::optional<ForeignPartitions> foreign_partitions;
  };

  // Opens the state in `state_dir`, discovers the host and resumes the ledger. Changes no hardware.
  static absl::StatusOr<std::unique_ptr<Assembly>> Make(const Settings& settings,
                                                        const std::string& state_dir,
                                                        const Extension& extend = nullptr);

  // Starts all that runs in the background, and waits a little for the first observations.
  void StartWatching();
  // Its two halves.
  void StartObserving();
  void StartActing(Instant deadline);

  const Settings& settings;
  Foundation foundation;
  const HostOptions& options = settings.host;
  Store& store = *foundation.store;
  Kernel& kernel = *foundation.kernel;
  Helpers& helpers = *foundation.helpers;

  Ledger ledger{store};
  Registry registry;
  PciBus bus{kernel.root(), helpers, options.policy, options.monitor_interval};
  Holders holders{kernel, helpers, bus, [this] { return ledger.Version(); }};

  // The resources, in the order in which they inspect a record and a stage's steps are applied.
  Amd amd{kernel.root()};
  Nvidia& nvidia = registry.Add<Nvidia>(helpers, bus, settings.hardware.nvidia);
  const std::vector<GpuVendor*> vendors = {&nvidia, &amd};
  SliceDriver slice_driver{kernel, helpers, nvidia, settings.hardware.sriov_manage};
  Containers& containers = registry.Add<Containers>(kernel.root(), bus.boot_id());
  Vfio& vfio = registry.Add<Vfio>(kernel, helpers, holders, vendors, options.vfio);
  Gpus& gpus = registry.Add<Gpus>(bus, holders, store, vendors, options.gpus, foundation.gpu_notes);
  Slices& slices = registry.Add<Slices>(kernel, slice_driver, bus, ledger);
  Fabric& fabric = registry.Add<Fabric>(helpers, bus, gpus, vfio, settings.hardware.fabric);
  DirectTranslation& acs =
      registry.Add<DirectTranslation>(helpers, bus, ledger, options.direct_translation);
  Nics& nics = registry.Add<Nics>(helpers, gpus, ledger, options.network.port_guids);
  Pkeys& pkeys =
      registry.Add<Pkeys>(foundation.subnet_manager, nics, bus, ledger, store, options.network);
  DeviceNodes& nodes = registry.Add<DeviceNodes>(kernel, slices);
  ContainerGpus& container_gpus = registry.Add<ContainerGpus>(helpers, bus, holders, vfio, nvidia);

  KnownParts known_parts{gpus, ledger, store, foundation.known_parts};
  Verification& verification =
      registry.Add<Verification>(known_parts, gpus, nvidia, nics, slices, vfio, options.hand_over);

  StepRunner runner{registry};
  WarmPool warm_pool{registry, runner, ledger, options.warm_pool};
  const RecordKeeper keeper{registry, runner, warm_pool, ledger, bus.boot_id()};
  Lifecycle lifecycle{keeper, Summary};
  Quarantines quarantines{keeper};

  GpuWatch gpu_watch{
      bus, gpus, slices, ledger, options.monitor_interval, settings.hardware.nvidia.limit};
  Observer observer{bus, gpus, gpu_watch, holders, slices, fabric, pkeys, ledger, options};
  Health& health =
      registry.Add<Health>(bus, gpus, ledger, observer, options.health, foundation.health_notes);
  Programs programs{helpers, settings.hardware.lock_folder};
  OperatorChecks& operator_checks = registry.Add<OperatorChecks>(
      known_parts, programs, vfio, nvidia, ledger, observer, options.hand_over);
  Maintenance maintenance{ledger, quarantines, observer, bus, slices, known_parts, verification};
  // Those that `operator_checks` starts. They must end before what they use.
  DueChecks due_checks;
  Mender mender{ledger, store, observer, known_parts, maintenance};
  WarmWatch warm_watch{warm_pool, ledger, observer, bus, maintenance};
  DomainIndex domain_index{settings.libvirt};
  Domains domains{domain_index, ledger, store, gpus, kernel.root()};
  Agents& agents = registry.Add<Agents>(settings.agent_folder, ledger, domain_index, observer);
  Allocations allocations{ledger, store,      lifecycle, observer,
                          health, warm_watch, domains,   options.ready_wait};
  Ttls& ttls = registry.Add<Ttls>(nodes, holders, slice_driver, allocations, store);
  Migrations migrations{allocations, ledger, gpus, slice_driver, domains};
  Checks checks{observer,     health, bus, vfio, pkeys, store, known_parts, domain_index.libvirt(),
                kernel.root()};
  FabricWatch fabric_watch{fabric, observer, store, foundation.foreign_partitions};
  DomainWatch domain_watch{domain_index, ledger, store, allocations};
  Reconciler reconciler{
      ledger,
      lifecycle,
      quarantines,
      std::bind_front(&Allocations::PlaceAsBefore, &allocations),
      {{std::bind_front(&DomainWatch::HasOutlivedItsDomain, &domain_watch),
        std::bind_front(&DomainWatch::ReleaseIfOutlived, &domain_watch)},
       {Domains::AwaitsRefill, std::bind_front(&Domains::Refill, &domains)},
       {std::bind_front(&Ttls::IsDue, &ttls), std::bind_front(&Ttls::Settle, &ttls)}},
      {options.monitor_interval, options.ready_wait}};
  const Services services{allocations, maintenance, domains,     migrations, checks,
                          health,      containers,  observer,    reconciler, runner,
                          ledger,      store,       known_parts, agents};
  Pollers pollers{options.monitor_interval,
                  [this] { return ledger.Version() + bus.device_events().Count(); }};
};

}  // namespace gpupart
