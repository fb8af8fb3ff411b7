#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <set>

#include "description_keys.h"
#include "gpupart/sim/description.h"

namespace gpupart::sim {
namespace {

std::string FormatDirectives(const HostDescription& host) {
  const HostDescription defaults;
  std::string text = absl::StrCat("host ", host.name, "\n");
  if (host.kernel_release != defaults.kernel_release) {
    absl::StrAppend(&text, "kernel ", host.kernel_release, "\n");
  }
  if (host.kernel_command_line != defaults.kernel_command_line) {
    absl::StrAppend(&text, "cmdline ", host.kernel_command_line, "\n");
  }
  for (const auto& [module, version] : host.driver_versions) {
    absl::StrAppend(&text, "driver ", module, " ", version, "\n");
  }
  if (host.mode_setting) text += "modeset on\n";
  if (host.iommufd) text += "iommufd on\n";
  if (host.unsafe_noiommu_mode) text += "unsafe noiommu\n";
  if (host.unsafe_interrupts) text += "unsafe interrupts\n";
  for (const auto& [node, cpus] : host.numa_cpus) {
    absl::StrAppend(&text, "node ", node, cpus.empty() ? "" : " ", cpus, "\n");
  }
  if (host.fabric != FabricGeneration::kNone || host.fabric_connect_v1_only ||
      host.fabric_vgpu_mode) {
    absl::StrAppend(&text, "fabric ", kGenerationNames[static_cast<int>(host.fabric)],
                    host.fabric_connect_v1_only ? " connect=v1" : "",
                    host.fabric_vgpu_mode ? " mode=vgpu" : "", "\n");
  }
  for (const PartitionDescription& partition : host.partitions) {
    absl::StrAppend(&text, "partition ", partition.id, " ",
                    absl::StrJoin(partition.module_ids, ","), "\n");
  }
  return text;
}

// Only the keys that differ from `defaults`, and the group, whose default depends on every line.
std::string FormatFunction(const FunctionDescription& function,
                           const FunctionDescription& defaults) {
  const uint32_t code = function.class_code;
  std::string line = absl::StrFormat(
      "%s %s %04x:%04x", function.address.ToString(),
      (code & 0xff) == 0 ? absl::StrFormat("%04x", code >> 8) : absl::StrFormat("%06x", code),
      function.vendor_id, function.device_id);
  for (const Key& key : FunctionKeys()) {
    const std::string value = key.format(function);
    if (value != key.format(defaults) || absl::string_view(key.name) == "group") {
      absl::StrAppend(&line, " ", key.name, "=", value);
    }
  }
  return line;
}

class TreeFormatter {
 public:
  explicit TreeFormatter(std::vector<FunctionDescription> functions)
      : functions_(std::move(functions)) {
    std::set<PciAddress> listed;
    for (const FunctionDescription& function : functions_) listed.insert(function.address);
    for (size_t index = 0; index < functions_.size(); ++index) {
      std::optional<PciAddress>& parent = functions_[index].parent;
      if (parent && !listed.contains(*parent)) parent.reset();
      children_[parent].push_back(index);
    }
    reset_methods_ = DefaultResetMethods(functions_);
  }

  void AppendChildren(const FunctionDescription* parent, size_t depth, std::string& text) {
    const auto children =
        children_.extract(parent != nullptr ? std::optional(parent->address) : std::nullopt);
    if (children.empty()) return;
    for (const size_t index : children.mapped()) {
      const FunctionDescription& function = functions_[index];
      FunctionDescription defaults;
      defaults.class_code = function.class_code;
      defaults.reset_methods = reset_methods_[index];
      SetInheritedDefaults(parent, defaults);
      absl::StrAppend(&text, std::string(2 * depth, ' '), FormatFunction(function, defaults), "\n");
      AppendChildren(&function, depth + 1, text);
    }
  }

 private:
  std::vector<FunctionDescription> functions_;
  std::map<std::optional<PciAddress>, std::vector<size_t>> children_;
  std::vector<std::vector<std::string>> reset_methods_;
};

}  // namespace

std::string FormatDescription(const HostDescription& host) {
  std::string text = FormatDirectives(host) + "\n";
  TreeFormatter(host.functions).AppendChildren(nullptr, 0, text);
  return text;
}

}  // namespace gpupart::sim
