#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <set>

#include "gpupart/base/pci_address.h"
#include "gpupart/base/text.h"
#include "gpupart/core/reports.h"
#include "gpupart/host/checks.h"
#include "gpupart/host/host_status.h"
#include "gpupart/host/observer.h"
#include "gpupart/resources/gpu/gpus.h"
#include "gpupart/resources/gpu/vendor.h"
#include "gpupart/resources/kernel/kernel.h"
#include "gpupart/resources/slice/slices.h"
#include "gpupart/resources/vfio/holder_search.h"
#include "gpupart/resources/vfio/holders.h"
#include "gpupart/topology/device.h"
#include "gpupart/topology/partition.h"
#include "gpupart/topology/slice.h"
#include "gpupart/topology/topology.h"

namespace gpupart {
namespace {

HostCheck Passed(std::string name, std::string detail) {
  return {std::move(name), HostCheck::kPass, std::move(detail)};
}

HostCheck Failed(std::string name, const absl::Status& error) {
  return {std::move(name), HostCheck::kFail, std::string(error.message())};
}

// One line for all the GPUs that answer alike.
void AddMigProfiles(Slices& slices, const GpuReports& reports, std::vector<HostCheck>& checks) {
  std::map<std::string, std::vector<PciAddress>> gpus_by_profiles;
  for (const auto& [gpu, report] : reports) {
    if (!report.ok() || report->uuid.empty()) continue;
    const absl::StatusOr<GpuSharing> sharing = slices.Observe(gpu);
    if (!sharing.ok()) {
      checks.push_back(Failed("mig_profiles", sharing.status()));
      continue;
    }
    std::vector<std::string> names;
    for (const MigProfile& each : sharing->catalog.mig_profiles)
      names.push_back(each.names.front());
    gpus_by_profiles[names.empty() ? "none" : absl::StrJoin(names, " ")].push_back(gpu);
  }
  for (const auto& [profiles, alike] : gpus_by_profiles) {
    checks.push_back(
        Passed("mig_profiles", absl::StrCat(profiles, " (on ", Count(alike.size(), "GPU"), ")")));
  }
}

HostCheck SearchForHolders(Holders& search, const std::vector<PciAddress>& gpus,
                           bool sees_all_processes) {
  const absl::StatusOr<HolderMap> found = search.Find(gpus);
  if (!found.ok()) return Failed("holder_search", found.status());
  std::map<std::string, size_t> gpus_by_command;
  for (const auto& [gpu, holders] : *found) {
    std::set<std::string> commands;
    for (const Holder& holder : holders) commands.insert(holder.command);
    for (const std::string& command : commands) ++gpus_by_command[command];
  }
  const auto describe = [](std::string* out, const auto& entry) {
    absl::StrAppend(out, entry.first, " has ", Count(entry.second, "GPU"), " open");
  };
  if (!sees_all_processes) {
    return {"holder_search", HostCheck::kWarn, "only this user's processes can be seen",
            "run the preflight as root"};
  }
  return Passed("holder_search", found->empty() ? "nothing has a GPU open"
                                                : absl::StrJoin(gpus_by_command, ", ", describe));
}

void AddPartitions(const HostStatus& host, std::vector<HostCheck>& checks) {
  for (const PartitionStatus& status : host.partitions()) {
    const Partition& row = status.partition;
    checks.push_back(
        Passed("partition", absl::StrCat(row.id, " is modules ", absl::StrJoin(row.module_ids, ","),
                                         row.Mapped() ? ": " + JoinAddresses(row.gpus) : "",
                                         row.active ? " (active)" : "")));
  }
}

}  // namespace

std::vector<HostCheck> Preflight(Gpus& gpus, Slices& slices, Holders& holders, Checks& checks,
                                 const Observer& observer, bool sees_all_processes) {
  const std::shared_ptr<const Topology> topology = gpus.Latest()->topology;
  std::vector<HostCheck> rows = {
      Passed("discovery", absl::StrCat(Count(topology->devices().size(), "PCI function"), " in ",
                                       Count(topology->groups().size(), "IOMMU group")))};
  const std::vector<PciAddress> addresses = topology->AddressesOf(DeviceKind::kGpu);
  const GpuReports reports = gpus.AskAll(addresses);
  std::ranges::move(gpus.TryTools(reports), std::back_inserter(rows));
  AddMigProfiles(slices, reports, rows);
  rows.push_back(SearchForHolders(holders, addresses, sees_all_processes));

  const std::vector<HostCheck> set_up = checks.OfSetup();
  AddPartitions(observer.Status(), rows);
  rows.insert(rows.end(), set_up.begin(), set_up.end());
  return rows;
}

}  // namespace gpupart
