#include "gpupart/cli/allocation_view.h"

#include <algorithm>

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

}  // namespace

std::string SummarizeGpus(const v1::Allocation& allocation) {
  std::string summary = Count(CountGpus(allocation), "GPU");
  if (allocation.has_partition_id()) {
    absl::StrAppend(&summary, " in partition ", allocation.partition_id());
  }
  return summary;
}

std::string RenderDevices(const google::protobuf::RepeatedPtrField<v1::Device>& devices) {
  Table table({"ADDRESS", "KIND", "MODEL", "DRIVER", "GROUP", "NUMA", "MODULE", "RESET"});
  for (const v1::Device& device : devices) {
    table.AddRow({device.address(), KindWords(device.kind()), ModelWords(device),
                  OrDash(device.driver()), NumberIf(device.has_iommu_group(), device.iommu_group()),
                  NumberIf(device.has_numa_node() && device.numa_node() >= 0, device.numa_node()),
                  NumberIf(device.has_module_id(), device.module_id()), device.reset_method()});
  }
  return devices.empty() ? "" : table.Render();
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
  const auto add = [&fields](const char* name, const std::string& value) {
    if (!value.empty()) fields.AddRow({name, value});
  };
  add("Allocation:", allocation.allocation_id());
  add("Tenant:", allocation.tenant());
  add("State:", Words(allocation.state()));
  for (const v1::Condition& condition : allocation.conditions()) {
    add("Condition:", ConditionWords(condition));
  }
  add("Kind:", Words(allocation.kind()));
  add("Partition:", NumberIf(allocation.has_partition_id(), allocation.partition_id()));
  add("Generation:", NumberIf(allocation.has_generation(), allocation.generation()));
  add("Owner uid:", NumberIf(allocation.has_owner_uid(), allocation.owner_uid()));
  if (allocation.has_create_time()) add("Created:", TimeWords(allocation.create_time()));
  add("Requested by:", allocation.requested_by());
  if (allocation.has_expire_time()) {
    add("Expires:", TimeWords(allocation.expire_time()) + ", unless a VM uses it first");
  }
  return absl::StrCat(fields.Render(), "\n", RenderDevices(allocation.devices()));
}

std::string RenderAllocationList(const v1::ListAllocationsResponse& list) {
  if (list.allocations().empty()) return "No allocations.\n";
  Table table({"ID", "TENANT", "STATE", "KIND", "GPUS", "PARTITION", "CREATED"});
  std::string conditions;
  for (const v1::Allocation& allocation : list.allocations()) {
    table.AddRow({allocation.allocation_id(), OrDash(allocation.tenant()), StateWords(allocation),
                  Words(allocation.kind()), absl::StrCat(CountGpus(allocation)),
                  NumberIf(allocation.has_partition_id(), allocation.partition_id()),
                  allocation.has_create_time() ? TimeWords(allocation.create_time()) : ""});
    conditions += RenderConditions(allocation);
  }
  return absl::StrCat(table.Render(), conditions.empty() ? "" : "\n", conditions);
}

}  // namespace gpupart::cli
