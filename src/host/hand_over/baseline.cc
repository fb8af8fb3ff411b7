#include "gpupart/host/baseline.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include <algorithm>

namespace gpupart {
namespace {

constexpr FactRule kFactRules[] = {
    {"ecc", FactRule::kSetting, "nvidia-smi -i {address} -e {number}"},
    {"dram_encryption", FactRule::kSetting, "nvidia-smi -i {address} --dram-encryption={number}"},
    {"cc", FactRule::kMode,
     "nvidia_gpu_tools.py --gpu-bdf={address} --set-cc-mode={value} --reset-after-cc-mode-switch"},
    {"ppcie", FactRule::kMode,
     "nvidia_gpu_tools.py --gpu-bdf={address} --set-ppcie-mode={value} "
     "--reset-after-ppcie-mode-switch"},
    {"bar0_firewall", FactRule::kMode,
     "nvidia_gpu_tools.py --gpu-bdf={address} --set-bar0-firewall-mode={value} --reset-with-sbr"},
    {"vbios", FactRule::kFirmware, ""},
    {"inforom", FactRule::kFirmware, ""},
    {"nic_firmware", FactRule::kFirmware, ""},
    {"node_guid", FactRule::kFirmware, ""},
    {"port_guids", FactRule::kFirmware, ""},
    {"corrected_errors", FactRule::kCounter, ""},
    {"uncorrected_errors", FactRule::kCounter, ""},
    {"remapped_rows", FactRule::kCounter, ""},
};

bool IsFewer(const std::string& a, const std::string& b) {
  return std::pair(a.size(), a) < std::pair(b.size(), b);
}

}  // namespace

std::span<const FactRule> FactRules() { return kFactRules; }

std::vector<Difference> Compare(const Facts& baseline, const HandOverOptions& options,
                                const Facts& found, bool modes) {
  std::vector<Difference> differences;
  for (const FactRule& rule : kFactRules) {
    if ((rule.kind == FactRule::kMode) != modes) continue;
    const auto now = found.find(rule.name);
    if (now == found.end()) continue;
    std::vector<std::string> wanted;
    if (baseline.contains(rule.name)) wanted = {baseline.at(rule.name)};
    if (options.wanted.contains(rule.name)) wanted = options.wanted.at(rule.name);
    const bool agrees =
        wanted.empty() || (rule.kind == FactRule::kCounter
                               ? !IsFewer(now->second, wanted[0])
                               : std::ranges::any_of(wanted, [&](const std::string& each) {
                                   return absl::EqualsIgnoreCase(each, now->second);
                                 }));
    if (!agrees) differences.push_back({&rule, absl::StrJoin(wanted, " or "), now->second});
  }
  return differences;
}

void ExtendBaseline(Facts& baseline, const Facts& found, bool may_add) {
  for (const FactRule& rule : kFactRules) {
    const auto now = found.find(rule.name);
    if (now == found.end()) continue;
    const auto known = baseline.find(rule.name);
    if (known != baseline.end()) {
      if (rule.kind == FactRule::kCounter && IsFewer(known->second, now->second))
        known->second = now->second;
    } else if (may_add) {
      // What an operator has set for the next reset is how the device is meant to be.
      const bool is_pending =
          rule.kind == FactRule::kSetting && absl::StrContains(now->second, ',');
      baseline[rule.name] = !is_pending                     ? now->second
                            : now->second.starts_with("on") ? "off"
                                                            : "on";
    }
  }
}

std::string Explain(const PciAddress& device, const std::vector<Difference>& differences) {
  const std::string address = device.ToString();
  std::vector<std::string> changes;
  std::vector<std::string> commands;
  for (const auto& [rule, wanted, found] : differences) {
    changes.push_back(
        absl::StrCat(absl::string_view(rule->name) == "cc" ? "confidential mode (cc)" : rule->name,
                     " went from ", wanted, " to ", found));
    if (*rule->command == '\0') continue;
    commands.push_back(
        absl::StrCat("\"",
                     absl::StrReplaceAll(rule->command, {{"{address}", address},
                                                         {"{value}", wanted},
                                                         {"{number}", wanted == "on" ? "1" : "0"}}),
                     "\""));
  }
  return absl::StrCat(address, " has changed: ", absl::StrJoin(changes, ", "), "; ",
                      commands.empty() ? "put it back with its maker's tool"
                                       : "mend it with " + absl::StrJoin(commands, " and "),
                      ", or if the change is yours run \"gpupartctl accept-baseline ", address,
                      "\"");
}

}  // namespace gpupart
