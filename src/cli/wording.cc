#include "gpupart/cli/wording.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>
#include <absl/time/time.h>

#include <algorithm>
#include <map>

#include "gpupart/base/text.h"

namespace gpupart::cli {

std::string EnumWords(const google::protobuf::EnumDescriptor& type, int number) {
  if (number == 0) return "";
  const google::protobuf::EnumValueDescriptor* value = type.FindValueByNumber(number);
  if (value == nullptr) return absl::StrCat("unknown (", number, ")");
  static const std::map<std::string, std::string> kIrregular = {
      {"DEVICE_KIND_GPU", "GPU"},
      {"DEVICE_KIND_NIC", "NIC"},
      {"DEVICE_KIND_NVSWITCH", "NVSwitch"},
      {"DEVICE_KIND_NVLINK_MANAGEMENT", "NVLink management"},
      {"PORT_TYPE_ROOT", "root port"},
      {"PORT_TYPE_SWITCH_UPSTREAM", "switch"},
      {"PORT_TYPE_SWITCH_DOWNSTREAM", "port"},
      {"SLICE_KIND_MIG", "MIG"},
      {"SLICE_KIND_TIME_SLICED_VGPU", "time-sliced vGPU"},
      {"SLICE_KIND_MIG_BACKED_VGPU", "MIG-backed vGPU"},
      {"SHARED_KIND_GPU", "GPU"},
      {"SHARED_KIND_NIC", "NIC"},
      {"ISOLATION_TIME_SHARED", "time-shared"},
      {"ISOLATION_DEDICATED_GPU", "dedicated GPU"},
      {"FABRIC_MODE_SHARED", "shared NVSwitch"},
      {"FABRIC_MODE_VGPU", "vGPU"}};
  if (kIrregular.contains(value->name())) return kIrregular.at(value->name());
  const absl::string_view prefix = absl::StripSuffix(type.value(0)->name(), "UNSPECIFIED");
  return absl::StrReplaceAll(absl::AsciiStrToLower(absl::StripPrefix(value->name(), prefix)),
                             {{"_", " "}, {"numa", "NUMA"}});
}

std::string MemoryWords(uint64_t mebibytes) {
  if (mebibytes == 0) return "";
  return mebibytes % 1024 == 0 ? absl::StrCat(mebibytes / 1024, " GiB")
                               : absl::StrCat(mebibytes, " MiB");
}

std::string ModelWords(const v1::Device& device) {
  if (!device.model().empty() || device.pci().vendor_id().empty()) return device.model();
  return absl::StrCat(device.pci().vendor_id(), ":", device.pci().device_id());
}

std::string ConditionWords(const v1::Condition& condition) {
  return absl::StrCat(Words(condition.type()), " (", condition.reason(),
                      "): ", condition.message());
}

std::string NetworkWords(const v1::Network& network) {
  if (network.has_pkey())
    return absl::StrCat("pkey 0x", absl::Hex(network.pkey(), absl::kZeroPad4));
  return network.has_vlan() ? absl::StrCat("VLAN ", network.vlan()) : "";
}

bool NeedsAttention(const v1::DeviceHealth& health) {
  return health.state() > v1::HEALTH_STATE_UNKNOWN;
}

std::string HealthWords(const v1::DeviceHealth& health) {
  return absl::StrCat(Words(health.state()), health.detail().empty() ? "" : ": ", health.detail(),
                      ActionWords(health.recommended_action()));
}

std::string ActionWords(const std::string& recommended_action) {
  return recommended_action.empty() ? "" : " (recommended action: " + recommended_action + ")";
}

std::string FirstFew(std::vector<std::string> names) {
  constexpr size_t kMostNamed = 5;
  const size_t more = names.size() - std::min(names.size(), kMostNamed);
  names.resize(names.size() - more);
  return absl::StrJoin(names, ", ") + (more > 0 ? absl::StrCat(" and ", more, " more") : "");
}

std::string HostHeading(const v1::Host& host, const std::string& address) {
  return Printable(absl::StrCat("Host: ", host.name(), " at ", address));
}

std::string LabelWords(const google::protobuf::Map<std::string, std::string>& labels) {
  return absl::StrJoin(std::map<std::string, std::string>(labels.begin(), labels.end()), ", ",
                       absl::PairFormatter("="));
}

std::string TimeWords(const google::protobuf::Timestamp& time) {
  return absl::FormatTime("%Y-%m-%dT%H:%M:%SZ", absl::FromUnixSeconds(time.seconds()),
                          absl::UTCTimeZone());
}

}  // namespace gpupart::cli
