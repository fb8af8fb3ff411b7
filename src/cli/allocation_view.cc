#include "gpupart/cli/allocation_view.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/time/time.h>

#include <algorithm>
#include <set>

#include "gpupart/base/text.h"
#include "gpupart/cli/table.h"
#include "gpupart/cli/wording.h"

namespace gpupart::cli {
namespace {

size_t CountGpus(const v1::Allocation& allocation) {
  return std::ranges::count(allocation.devices(), v1::DEVICE_KIND_GPU, &v1::Device::kind);
}

// "ready", or "ready, degraded".
std::string StateWords(const v1::Allocation& allocation) {
  std::string words = Words(allocation.state());
  std::vector<v1::ConditionType> seen;
  for (const v1::Condition& condition : allocation.conditions()) {
    if (std::ranges::count(seen, condition.type()) > 0) continue;
    seen.push_back(condition.type());
    absl::StrAppend(&words, ", ", Words(condition.type()));
  }
  return words;
}

std::string OrDash(const std::string& text) { return text.empty() ? "-" : text; }

// A card counts once, however many functions it has.
size_t CountNics(const v1::Allocation& allocation) {
  std::set<std::string> nics;
  for (const v1::NicPair& pair : allocation.nic_pairs()) nics.insert(pair.nic_address());
  return nics.size();
}

// "4 GPUs in partition 1 with 4 NICs", or "3g.40gb of 0000:18:00.0".
std::string Summarize(const v1::Allocation& allocation) {
  std::string summary = allocation.has_slice()
                            ? allocation.slice().type() + " of " + allocation.slice().gpu_address()
                            : Count(CountGpus(allocation), "GPU");
  if (allocation.has_partition_id()) {
    absl::StrAppend(&summary, " in partition ", allocation.partition_id());
  }
  if (const size_t nics = CountNics(allocation)) summary += " with " + Count(nics, "NIC");
  return summary;
}

std::string DomainWords(const v1::Domain& domain) {
  const std::string state = Words(domain.state());
  return absl::StrCat(domain.name(), " (", state.empty() ? "state unknown" : state, ")");
}

std::string SchedulerWords(const v1::Scheduler& scheduler) {
  if (!scheduler.has_time_slice()) return Words(scheduler.policy());
  const google::protobuf::Duration& turn = scheduler.time_slice();
  return absl::StrCat(
      Words(scheduler.policy()), ", in turns of ",
      absl::FormatDuration(absl::Seconds(turn.seconds()) + absl::Nanoseconds(turn.nanos())));
}

void AddSliceFields(const v1::Slice& slice, Table& fields) {
  fields.AddField("Slice:", absl::StrCat(slice.type(), " (", Words(slice.kind()), ") of ",
                                         slice.gpu_address()));
  fields.AddField("Memory:", MemoryWords(slice.memory_mib()));
  if (slice.has_mig_start()) {
    fields.AddField("MIG placement:",
                    absl::StrCat("start ", slice.mig_start(), ", size ", slice.mig_size()));
  }
  fields.AddField("MIG UUID:", slice.mig_uuid());
  fields.AddField("Mediated device:", slice.mdev_uuid());
  fields.AddField("VF:", slice.vf_address());
  fields.AddField("IOMMU group:", NumberIf(slice.has_iommu_group(), slice.iommu_group()));
  fields.AddField("Scheduler:", SchedulerWords(slice.scheduler()));
  fields.AddField("Isolated:", absl::StrJoin(slice.isolated(), ", "));
  fields.AddField("Shared on the GPU:", absl::StrJoin(slice.shared(), ", "));
}

std::string SharedWords(const v1::Shared& shared) {
  return absl::StrCat(Words(shared.kind()), " ", shared.name(), ", with ",
                      shared.allocation_ids().empty()
                          ? "a device that someone else set up"
                          : absl::StrJoin(shared.allocation_ids(), ", "));
}

void AddAgentFields(const v1::Agent& agent, Table& fields) {
  fields.AddField("Guest agent:", (agent.silent() ? "silent since " : "reported at ") +
                                      TimeWords(agent.report_time()));
  if (agent.self_checked() && agent.failed_checks().empty())
    fields.AddField("Guest self-check:", "passed");
  for (const std::string& failure : agent.failed_checks()) {
    fields.AddField("Guest self-check:", "failed: " + failure);
  }
}

// Its labels, its domain, its agent, its slice, its network, and what it has in common with others.
void AddUseFields(const v1::Allocation& allocation, Table& fields) {
  fields.AddField("Labels:", LabelWords(allocation.labels()));
  if (allocation.has_domain()) {
    const v1::Domain& domain = allocation.domain();
    fields.AddField("Domain:",
                    DomainWords(domain) +
                        (domain.release_on_undefine() ? "; released when it is undefined" : ""));
    for (const std::string& warning : domain.warnings())
      fields.AddField("Domain warning:", warning);
  }
  if (allocation.has_agent()) AddAgentFields(allocation.agent(), fields);
  if (allocation.has_slice()) AddSliceFields(allocation.slice(), fields);
  fields.AddField("Network:", NetworkWords(allocation.network()));
  if (allocation.exclusive_switches()) fields.AddField("PCIe switches:", "exclusive");
  for (const v1::Shared& shared : allocation.shared())
    fields.AddField("Shares:", SharedWords(shared));
}

std::string RenderParts(const v1::Allocation& allocation) {
  Table pairs({"GPU", "NIC", "DISTANCE"});
  for (const v1::NicPair& pair : allocation.nic_pairs()) {
    pairs.AddRow({pair.gpu_address(), pair.nic_address(), Words(pair.distance())});
  }
  Table ports({"NIC", "PORT GUID", "MAC"});
  for (const v1::NetworkPort& port : allocation.network_ports()) {
    ports.AddRow({port.nic_address(), port.port_guid(), port.mac_address()});
  }
  return RenderDevices(allocation.devices()) + pairs.RenderSection() + ports.RenderSection();
}

}  // namespace

std::string RenderResult(absl::string_view verb, const v1::Allocation& allocation,
                         absl::string_view explanation) {
  std::string headline =
      absl::StrCat(verb, " ", allocation.allocation_id(), ": ", Summarize(allocation));
  if (!allocation.tenant().empty()) absl::StrAppend(&headline, ", for ", allocation.tenant());
  std::string text = Printable(headline) + ".\n";
  if (!explanation.empty()) absl::StrAppend(&text, "Why: ", Printable(explanation), "\n");
  Table fields;
  AddUseFields(allocation, fields);
  return absl::StrCat(text, RenderConditions(allocation), fields.Render(), "\n",
                      RenderParts(allocation));
}

std::string RenderAllocated(const v1::AllocateResponse& response, bool dry_run) {
  std::string text = RenderResult(dry_run ? "Would allocate" : "Allocated", response.allocation(),
                                  response.explanation());
  if (response.has_fit_score()) {
    absl::StrAppendFormat(&text, "\nFit score: %.3f (higher is better)\n", response.fit_score());
  }
  return text;
}

std::string RenderDevices(const google::protobuf::RepeatedPtrField<v1::Device>& devices) {
  Table table({"ADDRESS", "KIND", "MODEL", "DRIVER", "GROUP", "NUMA", "MODULE", "RESET", "HEALTH"});
  std::string troubles;
  for (const v1::Device& device : devices) {
    table.AddRow({device.address(), Words(device.kind()), ModelWords(device),
                  OrDash(device.driver()), NumberIf(device.has_iommu_group(), device.iommu_group()),
                  NumberIf(device.has_numa_node() && device.numa_node() >= 0, device.numa_node()),
                  NumberIf(device.has_module_id(), device.module_id()), device.reset_method(),
                  Words(device.health().state()) +
                      (device.health().reported_by_guest() ? " (guest's word)" : "")});
    if (NeedsAttention(device.health())) {
      const bool named = absl::StrContains(device.health().detail(), device.address());
      troubles += Printable((named ? "" : device.address() + ": ") + HealthWords(device.health()));
      troubles += "\n";
    }
  }
  return devices.empty() ? "" : table.Render() + troubles;
}

std::string RenderConditions(const v1::Allocation& allocation) {
  std::string text;
  for (const v1::Condition& condition : allocation.conditions()) {
    text += Printable(allocation.allocation_id() + " is " + ConditionWords(condition)) + "\n";
  }
  return text;
}

std::string RenderAllocation(const v1::Allocation& allocation) {
  Table fields;
  fields.AddField("Allocation:", allocation.allocation_id());
  fields.AddField("Tenant:", allocation.tenant());
  fields.AddField("State:", Words(allocation.state()));
  for (const v1::Condition& condition : allocation.conditions()) {
    fields.AddField("Condition:", ConditionWords(condition));
  }
  fields.AddField("Kind:", Words(allocation.kind()));
  fields.AddField("Isolation:", Words(allocation.isolation()));
  fields.AddField("Partition:", NumberIf(allocation.has_partition_id(), allocation.partition_id()));
  fields.AddField("Generation:", NumberIf(allocation.has_generation(), allocation.generation()));
  fields.AddField("Owner uid:", NumberIf(allocation.has_owner_uid(), allocation.owner_uid()));
  if (allocation.has_create_time()) {
    fields.AddField("Created:", TimeWords(allocation.create_time()));
  }
  fields.AddField("Requested by:", allocation.requested_by());
  if (allocation.has_expire_time()) {
    fields.AddField("Expires:",
                    TimeWords(allocation.expire_time()) + ", unless a VM uses it first");
  }
  AddUseFields(allocation, fields);
  return absl::StrCat(fields.Render(), "\n", RenderParts(allocation));
}

std::string RenderAllocationList(const v1::ListAllocationsResponse& list) {
  if (list.allocations().empty()) return "No allocations.\n";
  Table table({"ID", "TENANT", "STATE", "KIND", "GPUS", "NICS", "NETWORK", "PARTITION", "DOMAIN",
               "CREATED", "LABELS"});
  std::string conditions;
  for (const v1::Allocation& allocation : list.allocations()) {
    table.AddRow(
        {allocation.allocation_id(), OrDash(allocation.tenant()), StateWords(allocation),
         Words(allocation.kind()),
         allocation.has_slice() ? allocation.slice().type() : absl::StrCat(CountGpus(allocation)),
         NumberIf(!allocation.nic_pairs().empty(), CountNics(allocation)),
         NetworkWords(allocation.network()),
         NumberIf(allocation.has_partition_id(), allocation.partition_id()),
         allocation.has_domain() ? DomainWords(allocation.domain()) : "",
         allocation.has_create_time() ? TimeWords(allocation.create_time()) : "",
         LabelWords(allocation.labels())});
    conditions += RenderConditions(allocation);
  }
  return absl::StrCat(table.Render(), conditions.empty() ? "" : "\n", conditions);
}

}  // namespace gpupart::cli
