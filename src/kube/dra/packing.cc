// Spreads an offer over ResourceSlices, within the API server's limits.
#include <absl/strings/str_cat.h>

#include "gpupart/base/json.h"
#include "gpupart/kube/offer.h"

namespace gpupart::kube {
namespace {

constexpr size_t kMostPlainDevices = 128;
// From Kubernetes 1.35, in a slice in which any device has counters or taints.
constexpr size_t kMostAdvancedDevices = 64;
constexpr size_t kMostSets = 8;

std::string SetName(const PciAddress& gpu) { return DeviceName{DeviceName::kGpu, gpu}.ToString(); }

Json Quantities(const Counters& counters) {
  Json quantities = Json::object();
  for (const auto& [name, amount] : counters) quantities[name]["value"] = absl::StrCat(amount);
  return quantities;
}

Json DeviceJson(const OfferedDevice& device) {
  Json json = device.description;
  json["name"] = device.name.ToString();
  if (!device.takes.empty()) {
    json["consumesCounters"].push_back(
        {{"counterSet", SetName(device.name.address)}, {"counters", Quantities(device.takes)}});
  }
  if (device.hindrance.key.empty()) return json;
  Json& taint = json["taints"][0] = {{"key", absl::StrCat(kDriverName, "/", device.hindrance.key)},
                                     {"effect", "NoSchedule"}};
  if (!device.hindrance.value.empty()) taint["value"] = device.hindrance.value;
  return json;
}

// Begins a new slice when the last has `most` entries in the list, or has another list.
void Append(std::vector<Json>& slices, const char* list, size_t most, Json entry) {
  const Json& last = slices.back();
  if (!last.empty() && (!last.contains(list) || last.at(list).size() == most))
    slices.push_back(Json::object());
  slices.back()[list].push_back(std::move(entry));
}

}  // namespace

std::vector<Json> PackOffer(const Offer& offer, const Features& features) {
  const bool with_devices = features.counters == Features::Sets::kWithDevices;
  const size_t most = features == Features() ? kMostPlainDevices : kMostAdvancedDevices;
  std::vector<Json> slices = {Json::object()};
  std::map<PciAddress, Json> of_gpu;
  for (const OfferedDevice& device : offer.devices) {
    if (!device.hindrance.key.empty() && !features.taints) continue;
    if (with_devices && !device.takes.empty()) {
      of_gpu[device.name.address]["devices"].push_back(DeviceJson(device));
    } else {
      Append(slices, "devices", most, DeviceJson(device));
    }
  }
  for (const auto& [gpu, counters] : offer.counters) {
    Json set = {{"name", SetName(gpu)}, {"counters", Quantities(counters)}};
    if (with_devices) {
      slices.emplace_back(std::move(of_gpu[gpu]))["sharedCounters"].push_back(std::move(set));
    } else {
      Append(slices, "sharedCounters", kMostSets, std::move(set));
    }
  }
  return slices;
}

}  // namespace gpupart::kube
