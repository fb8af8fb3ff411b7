#include "gpupart/daemon/assembly.h"

#include <algorithm>
#include <iterator>

#include "gpupart/base/status.h"
#include "gpupart/base/text.h"
#include "gpupart/core/records.h"
#include "gpupart/daemon/config.h"
#include "gpupart/host/state_file.h"
#include "gpupart/resources/kernel/simulator.h"
#include "gpupart/topology/network.h"

namespace gpupart {
namespace {

absl::Status LayFoundation(const Settings& settings, const std::string& state_dir,
                           Assembly::Foundation& out) {
  ASSIGN_OR_RETURN(out.store, OpenState(state_dir, settings.HostKind()));
  ASSIGN_OR_RETURN(out.gpu_notes, out.store->LoadOne<GpuNotes>());
  ASSIGN_OR_RETURN(out.known_parts, out.store->Load<KnownPart>());
  ASSIGN_OR_RETURN(out.health_notes, out.store->LoadOne<HealthNotes>());
  ASSIGN_OR_RETURN(const std::vector<ForeignPartitions> foreign,
                   out.store->Load<ForeignPartitions>());
  if (!foreign.empty()) out.foreign_partitions = foreign.front();

  out.subnet_manager = settings.subnet_manager;
  if (const Simulator* simulator = settings.simulator) {
    RETURN_IF_ERROR(simulator->create(settings.MachineDir(), settings.simulated_host));
    ASSIGN_OR_RETURN(out.kernel, simulator->make_kernel(settings.MachineDir()));
    if (!out.subnet_manager && settings.host.network.ranges.contains(LinkLayer::kInfiniBand)) {
      ASSIGN_OR_RETURN(out.subnet_manager, simulator->make_subnet_manager(settings.MachineDir()));
    }
  } else {
    out.kernel = MakeLinuxKernel(settings.root);
  }
  const HardwareOptions& hardware = settings.hardware;
  ASSIGN_OR_RETURN(out.helpers,
                   Helpers::Start(hardware.helper, hardware.lock_folder, hardware.device_limit));
  return absl::OkStatus();
}

absl::Status RefuseUnknownSteps(const Assembly& parts) {
  const LedgerSnapshot ledger = parts.ledger.Snapshot();
  std::vector<std::string> steps;
  const auto add = [&](const auto& each) {
    std::ranges::copy(each.steps, std::back_inserter(steps));
  };
  for (const RecordPtr& record : ledger.Records()) {
    add(*record);
    std::ranges::for_each(record->units, add);
  }
  for (const auto& [id, record] : ledger.quarantines)
    std::ranges::for_each(record->after_reset, add);
  for (const std::string& step : steps) {
    if (!parts.registry.Find(step)) return parts.store.Damaged("unknown step " + Quote(step));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Assembly>> Assembly::Make(const Settings& settings,
                                                         const std::string& state_dir,
                                                         const Extension& extend) {
  Foundation foundation;
  RETURN_IF_ERROR(LayFoundation(settings, state_dir, foundation));
  // A file that is refused must be left as it is, and the parts store what they learn at once.
  RETURN_IF_ERROR(Ledger(*foundation.store).Load(""));

  // NOLINTNEXTLINE(modernize-make-unique): clang before 16 cannot make an aggregate that way.
  std::unique_ptr<Assembly> parts(new Assembly{settings, std::move(foundation)});
  if (extend) extend(parts->registry, parts->kernel);
  RETURN_IF_ERROR(parts->ledger.Load(parts->bus.boot_id()));
  RETURN_IF_ERROR(RefuseUnknownSteps(*parts));
  parts->ledger.BeforeCommit(
      std::bind_front(CountUsage, std::cref(parts->gpus), std::cref(parts->slices)));
  parts->known_parts.Follow().IgnoreError();
  // Those of an earlier release were handed out with no baseline.
  for (const LedgerSnapshot stored = parts->ledger.Snapshot();
       const auto& [id, allocation] : stored.allocations) {
    if (allocation->acknowledged) parts->verification.NoteUse(*allocation);
  }
  parts->lifecycle.Resume();
  parts->quarantines.Resume();
  parts->warm_pool.Resume();
  parts->health.Resume();
  return parts;
}

}  // namespace gpupart
