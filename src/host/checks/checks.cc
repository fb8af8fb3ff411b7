#include "gpupart/host/checks.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <iterator>
#include <map>

#include "gpupart/allocator/allocator.h"
#include "gpupart/base/files.h"
#include "gpupart/base/pci_address.h"
#include "gpupart/base/text.h"
#include "gpupart/core/records.h"
#include "gpupart/host/faults.h"
#include "gpupart/host/host_status.h"
#include "gpupart/host/known_parts.h"
#include "gpupart/host/terms.h"
#include "gpupart/resources/gpu/identity.h"
#include "gpupart/resources/nvswitch/fabric.h"
#include "gpupart/topology/device.h"
#include "gpupart/topology/topology.h"

namespace gpupart {
namespace {

constexpr auto Pass = HostCheck::Pass;
constexpr auto Warn = HostCheck::Warn;
constexpr auto Fail = HostCheck::Fail;

// Errors are written as "cause; remedy".
HostCheck FailWith(const absl::Status& error) {
  const std::string message(error.message());
  const size_t cut = message.rfind("; ");
  if (cut == std::string::npos) return Fail(message, "see \"journalctl -u nvidia-fabricmanager\"");
  return Fail(message.substr(0, cut), message.substr(cut + 2));
}

HostCheck CheckGpus(const Topology& topology) {
  std::map<std::string, size_t> counts;
  for (const PciAddress& gpu : topology.AddressesOf(DeviceKind::kGpu)) {
    ++counts[topology.At(gpu).model];
  }
  if (counts.empty()) {
    return Fail(
        "there is no NVIDIA, AMD or Intel GPU on the PCI bus",
        "look for them with \"lspci -nn\"; to try gpupart without any, start the daemon with "
        "--simulate hgx-h100");
  }
  return Pass(absl::StrJoin(counts, ", ", [](std::string* out, const auto& entry) {
    absl::StrAppend(out, entry.second, " x ", entry.first);
  }));
}

HostCheck CheckIommu(const Topology& topology) {
  const std::vector<PciAddress> gpus = topology.AddressesOf(DeviceKind::kGpu);
  if (!topology.groups().empty() && std::ranges::all_of(gpus, [&](const auto& gpu) {
        return topology.At(gpu).iommu_group.has_value();
      })) {
    return Pass("the IOMMU is on, with " + Count(topology.groups().size(), "group"));
  }
  return Fail("the IOMMU is off, so no GPU can be isolated",
              "enable VT-d or AMD-Vi in the firmware, add \"intel_iommu=on iommu=pt\" to "
              "GRUB_CMDLINE_LINUX in /etc/default/grub, run update-grub and reboot");
}

HostCheck CheckAssignable(const HostStatus& host) {
  std::vector<std::string> messages;
  size_t offered = 0;
  for (size_t index = 0; index < host.topology().gpu_units().size(); ++index) {
    const Unit& unit = host.topology().units()[index];
    if (!host.IsBlocked(index)) {
      offered += unit.gpus.size();
      continue;
    }
    for (const Blocker& blocker : unit.blockers) {
      if (blocker.cause != Blocker::kReserved && blocker.cause != Blocker::kNoIommu) {
        messages.push_back(blocker.message);
      }
    }
  }
  const std::string summary = Count(offered, "GPU") + " can be handed out";
  if (offered > 0 && messages.empty()) return Pass(summary);
  return (offered > 0 ? Warn : Fail)(
      summary, messages.empty() ? "see the checks above, and \"gpupartctl topology\""
                                : absl::StrJoin(messages, ". "));
}

HostCheck CheckReserved(const Topology& topology, const HostPolicy& policy) {
  std::vector<PciAddress> unknown;
  std::ranges::copy_if(
      policy.reserved, std::back_inserter(unknown),
      [&](const PciAddress& address) { return topology.Find(address) == nullptr; });
  if (unknown.empty()) return Pass(Count(policy.reserved.size(), "device") + " reserved");
  return Warn("the config reserves " + JoinAddresses(unknown) + ", which this host does not have",
              "correct \"reserved\" in the config; addresses can change when hardware does");
}

HostCheck CheckFabricManager(const HostStatus& host) {
  const FabricObservation& fabric = host.observed().fabric.value;
  if (host.topology().fabric_mode() == FabricMode::kNone) return Pass("not needed: no NVSwitch");
  if (host.topology().fabric_mode() == FabricMode::kWholeBoard) {
    return Pass("not needed on the host: the VM that gets the board runs it");
  }
  if (!fabric.status.ok()) return FailWith(fabric.status);
  const std::string detail =
      absl::StrCat("in ", host.topology().vgpu_fabric() ? "vGPU" : "shared NVSwitch",
                   " mode, with ", Count(fabric.table.size(), "partition"));
  if (host.topology().board_generation() != HgxGeneration::kAmpereOrOlder) return Pass(detail);
  return Warn(detail + "; support for A100 and older boards is experimental",
              "confirm NVLink in a test VM before serving tenants: an unpatched QEMU resets the "
              "GPU's bus when the VM starts, which can undo the partition's link training");
}

HostCheck CheckModuleMap(const HostStatus& host) {
  if (host.topology().fabric_mode() != FabricMode::kShared) return Pass("not needed");
  const ModuleMap& modules = host.observed().modules;
  const std::string problems = absl::StrJoin(modules.problems, "; ");
  if (host.ModuleMapComplete()) {
    if (problems.empty()) return Pass("every GPU on the board has a module id");
    return Warn(problems, "replace it with the output of \"gpupartctl module-map\"");
  }
  std::vector<PciAddress> unmapped = host.topology().board_gpus();
  std::erase_if(unmapped, [&](const PciAddress& gpu) { return modules.ids.contains(gpu); });
  return Fail(absl::StrCat("the module id of ", JoinAddresses(unmapped), " is unknown",
                           problems.empty() ? "" : "; " + problems),
              "bind these GPUs to the nvidia driver once so that NVML can report it (those of an "
              "adopted VM return there at its release), or set "
              "fabric.module_map in the config from the \"Module ID\" lines of \"nvidia-smi -q\"");
}

HostCheck CheckHandOver(const HostStatus& host, const KnownParts& parts) {
  std::vector<PciAddress> unasked;
  std::vector<PciAddress> used_first;
  for (const PciAddress& gpu : host.topology().AddressesOf(DeviceKind::kGpu)) {
    const std::optional<KnownPart> part = parts.At(gpu);
    if (!part || !part->used_before_baseline) continue;
    (part->baseline_unix_ms == 0 ? unasked : used_first).push_back(gpu);
  }
  if (unasked.empty() && used_first.empty())
    return Pass("no GPU has had a tenant without a baseline to compare it with");
  return Warn(unasked.empty()
                  ? JoinAddresses(used_first) + " had a tenant before any baseline was taken"
                  : JoinAddresses(unasked) + " could not be verified, for lack of a baseline",
              "install the maker's driver and library if they are missing, inspect each GPU, and "
              "run \"gpupartctl accept-baseline\"");
}

HostCheck CheckObstacles(const HostStatus& host, Obstacle::Kind kind, const char* none,
                         const char* remedy) {
  const Supply supply = host.SupplyWith([&](UnitStatus& status) {
    if (kind != Obstacle::kQuarantined) return;
    status.claims.clear();
    if (status.IsCleaning()) status.quarantines.clear();
  });
  std::vector<std::string> found;
  for (const auto& [unit, obstacle] : supply.obstacles) {
    const Unit& each = host.topology().units()[unit];
    if (obstacle.kind != kind ||
        (kind == Obstacle::kHeld && each.gpus.empty() && !each.blockers.empty()))
      continue;
    found.push_back(JoinAddresses(each.subjects()) + " is " + obstacle.detail);
  }
  return found.empty() ? Pass(none) : Warn(absl::StrJoin(found, ". "), remedy);
}

HostCheck CheckAllocations(const HostStatus& host) {
  std::vector<std::string> found;
  for (const auto& [id, record] : host.ledger().allocations) {
    for (const Condition& condition : record->conditions) {
      found.push_back(absl::StrCat(id, ": ", condition.message));
    }
  }
  if (found.empty()) return Pass("no allocation has a condition");
  return Warn(absl::StrJoin(found, ". "), "see \"gpupartctl show ID\"");
}

// Only an adoption or an earlier release can have put them there.
HostCheck CheckDirectLinks(const HostStatus& host) {
  for (const UnitStatus& status : host.units()) {
    for (const Claim& claim : status.claims) {
      const Allocation& record = *claim.allocation;
      for (const LinkedUser& user : status.linked) {
        if (!user.tenant || user.record->id == record.id ||
            (SliceOf(record) && SliceOf(*user.record)) ||
            MayBeLinkedTo(user, RequestOf(record).tenant)) {
          continue;
        }
        return Fail(absl::StrCat("the allocations ", Quote(record.id), " and ",
                                 Quote(user.record->id), " have GPUs with a direct link"),
                    user.shares_reset ? "stop both VMs, then release one" : "release one of them");
      }
    }
  }
  return Pass(absl::StrCat(Count(host.observed().links.size(), "set"),
                           " of linked GPUs; none is shared between tenants"));
}

auto AdderTo(std::vector<HostCheck>& checks) {
  return [&checks](const char* name, HostCheck check) {
    check.name = name;
    checks.push_back(std::move(check));
  };
}

}  // namespace

std::vector<HostCheck> Checks::OfSetup() {
  bus.MarkStale(GpuDirectFunctions(*bus.topology()));
  observer.ObserveAll();
  observer.ObserveSlices();
  const HostStatus host = observer.Status();
  const Topology& topology = host.topology();
  std::vector<HostCheck> checks;
  const auto add = AdderTo(checks);
  add("gpus", CheckGpus(topology));
  add("iommu", CheckIommu(topology));
  add("vfio_driver", vfio.CheckDriver());
  add("vfio_safety", vfio.CheckSafety());
  add("assignable", CheckAssignable(host));
  add("reserved", CheckReserved(topology, host.options().policy));
  add("fabric_manager", CheckFabricManager(host));
  add("module_map", CheckModuleMap(host));
  const absl::Status& search = host.observed().holders->search;
  add("holders",
      !search.ok()
          ? Fail(std::string(search.message()), "see dmesg for a stuck driver")
          : CheckObstacles(host, Obstacle::kHeld, "no host process holds a free device",
                           "stop those processes; a monitoring agent such as DCGM belongs in "
                           "the guest"));
  return checks;
}

std::vector<HostCheck> Checks::All() {
  const FailedLooks looks;
  std::vector<HostCheck> checks = OfSetup();
  health.CatchUp();
  const HostStatus host = observer.Status();
  const auto add = AdderTo(checks);
  add("foreign", CheckObstacles(host, Obstacle::kForeign, "nobody else has set up a device",
                                "run \"gpupartctl adopt ID --device ADDRESS\" for each VM"));
  add("quarantine", CheckObstacles(host, Obstacle::kQuarantined, "no device is quarantined",
                                   "remove the cause, then run \"gpupartctl reset ADDRESS\""));
  add("health", CheckHealth(host));
  add("hand_over", CheckHandOver(host, parts));
  add("allocations", CheckAllocations(host));
  std::ranges::move(CheckGpuDirect(host), std::back_inserter(checks));
  std::ranges::move(CheckNetworks(pkeys, host), std::back_inserter(checks));
  add("libvirt", CheckLibvirtVersion(host, libvirt.Version(), root));
  add("direct_links", CheckDirectLinks(host));
  absl::Status working = store.TryWrite();
  working.Update(looks.status());
  add("daemon",
      working.ok() ? Pass("it can store its state and look at the host") : FailWith(working));
  return checks;
}

}  // namespace gpupart
