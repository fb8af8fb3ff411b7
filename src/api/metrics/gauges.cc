#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>
#include <prometheus/metric_family.h>

#include <algorithm>
#include <map>
#include <set>

#include "../responses.h"
#include "gpupart/base/install_paths.h"
#include "gpupart/base/text.h"
#include "gpupart/host/events.h"
#include "gpupart/host/host_status.h"
#include "metrics.h"

namespace gpupart {
namespace {

using Labels = std::vector<prometheus::ClientMetric::Label>;
using DescribedAllocations = std::map<std::string, v1::Allocation>;

struct Metric {
  const char* name;
  const char* help;
};

// docs/metrics.md lists each of these.
constexpr Metric kHostInfo = {"gpupart_host_info", "The host and its daemon."};
constexpr Metric kReady = {"gpupart_host_ready", "1 once the daemon has finished starting."};
constexpr Metric kCordoned = {"gpupart_host_cordoned", "1 if the host takes no new allocations."};
constexpr Metric kLogReadable = {"gpupart_kernel_log_readable", "1 if the host's Xids are seen."};
constexpr Metric kConfigLoaded = {"gpupart_config_last_reload_successful",
                                  "0 if the last reload was refused."};
constexpr Metric kExpiry = {"gpupart_certificate_expiry_timestamp_seconds",
                            "When the certificate under this key of the config expires."};
constexpr Metric kFabricManager = {"gpupart_fabric_manager_state", "1 for Fabric Manager's state."};
constexpr Metric kSubnetManager = {"gpupart_subnet_manager_state",
                                   "1 for the subnet manager's state."};
constexpr Metric kCapacityFree = {"gpupart_capacity_free",
                                  "Allocations of this many GPUs that would succeed now."};
constexpr Metric kCapacityMax = {"gpupart_capacity_max",
                                 "Allocations of this many GPUs that an empty host takes."};
constexpr Metric kSlicesFree = {"gpupart_slices_free", "Slices of this type that could be made."};
constexpr Metric kFragmentation = {
    "gpupart_fragmentation_ratio",
    "How far the largest free size falls short of the largest that the free GPUs could form."};
constexpr Metric kGpuInfo = {"gpupart_gpu_info", "Where a GPU is, and who has the whole of it."};
constexpr Metric kGpuState = {"gpupart_gpu_state", "1 for the GPU's state."};
constexpr Metric kGpuWarm = {"gpupart_gpu_warm", "1 if the GPU is in the warm pool."};
constexpr Metric kHealth = {"gpupart_device_health", "1 for the device's health."};
constexpr Metric kErrors = {"gpupart_device_errors_total",
                            "Hardware errors since the daemon started."};
constexpr Metric kMendingState = {"gpupart_mending_state",
                                  "1 for the state of unattended mending."};
constexpr Metric kMendingActions = {"gpupart_mending_actions_total",
                                    "What unattended mending has done since the daemon started."};
constexpr Metric kAllocations = {"gpupart_allocations", "Allocations in this state."};
constexpr Metric kSliceInfo = {"gpupart_slice_info", "Where a slice is, and who has it."};
constexpr Metric kCondition = {"gpupart_allocation_condition",
                               "1 for each condition of an allocation."};

// DEVICE_STATE_FREE as "free".
template <typename Enum>
std::string Word(Enum value) {
  const auto& type = *google::protobuf::GetEnumDescriptor<Enum>();
  const absl::string_view prefix = absl::StripSuffix(type.value(0)->name(), "UNSPECIFIED");
  return absl::AsciiStrToLower(absl::StripPrefix(type.FindValueByNumber(value)->name(), prefix));
}

// All but the unspecified one.
template <typename Enum>
std::vector<Enum> Values() {
  const auto& type = *google::protobuf::GetEnumDescriptor<Enum>();
  std::vector<Enum> values;
  for (int index = 1; index < type.value_count(); ++index) {
    values.push_back(static_cast<Enum>(type.value(index)->number()));
  }
  return values;
}

Labels operator+(Labels labels, const Labels& more) {
  labels.insert(labels.end(), more.begin(), more.end());
  return labels;
}

class Scrape {
 public:
  void Add(const Metric& metric, Labels labels, double value = 1) {
    prometheus::MetricFamily& family = families_[metric.name];
    if (family.metric.empty()) {
      family.name = metric.name;
      family.help = metric.help;
      family.type = family.name.ends_with("_total") ? prometheus::MetricType::Counter
                                                    : prometheus::MetricType::Gauge;
    }
    // To Prometheus, an empty label is an absent one.
    std::erase_if(labels, [](const auto& label) { return label.value.empty(); });
    family.metric.push_back({.label = std::move(labels), .counter = {value}, .gauge = {value}});
  }

  // A series for every state, so that none has to appear for a rule to notice it. The current one
  // also gets `details`.
  template <typename Enum>
  void AddStates(const Metric& metric, const Labels& labels, Enum current,
                 const Labels& details = {}) {
    for (const Enum state : Values<Enum>()) {
      const Labels own = labels + Labels{{"state", Word(state)}};
      Add(metric, state == current ? own + details : own, state == current);
    }
  }

  std::vector<prometheus::MetricFamily> Finish() && {
    std::vector<prometheus::MetricFamily> families;
    families.reserve(families_.size());
    for (auto& [name, family] : families_) families.push_back(std::move(family));
    return families;
  }

 private:
  std::map<std::string, prometheus::MetricFamily> families_;
};

// 0 for seven free GPUs with a four among them, since no seven could do better.
double Fragmentation(const v1::Host& host) {
  uint32_t largest_free = 0;
  uint32_t largest_possible = 0;
  for (const v1::Capacity& size : host.capacity()) {
    if (size.free() > 0) largest_free = std::max(largest_free, size.gpu_count());
    if (size.gpu_count() <= host.gpus().free() && size.total() > 0) {
      largest_possible = std::max(largest_possible, size.gpu_count());
    }
  }
  // If nothing at all can be had, the cause is not the GPUs' places.
  if (largest_free == 0 || largest_free >= largest_possible) return 0;
  return 1 - static_cast<double>(largest_free) / largest_possible;
}

void AddHost(const v1::Host& host, Scrape& scrape) {
  scrape.Add(kCordoned, {}, host.cordoned());
  scrape.Add(kLogReadable, {}, host.kernel_log_problem().empty());
  scrape.AddStates(kFabricManager, {}, host.fabric().state());
  scrape.AddStates(kSubnetManager, {{"kind", host.subnet_manager().kind()}},
                   host.subnet_manager().state());
  for (const v1::Capacity& size : host.capacity()) {
    const Labels labels = {{"size", absl::StrCat(size.gpu_count())}};
    scrape.Add(kCapacityFree, labels, size.free());
    scrape.Add(kCapacityMax, labels, size.total());
  }
  for (const v1::Offer& offer : host.offers()) {
    scrape.Add(kSlicesFree, {{"kind", Word(offer.kind())}, {"type", offer.type()}}, offer.free());
  }
  scrape.Add(kFragmentation, {}, Fragmentation(host));
}

void AddHealth(const v1::Device& device, Scrape& scrape) {
  const v1::DeviceHealth& health = device.health();
  const Labels labels = {{"address", device.address()}, {"kind", Word(device.kind())}};
  scrape.AddStates(kHealth, labels, health.state(),
                   {{"action", health.recommended_action()},
                    {"reported_by", health.reported_by_guest() ? "guest" : ""}});
  for (const v1::ErrorCount& errors : health.errors()) {
    scrape.Add(kErrors, labels + Labels{{"source", errors.source()}, {"code", errors.code()}},
               static_cast<double>(errors.count()));
  }
}

void AddMending(const v1::Host& host, const MendingObservation& mending, Scrape& scrape) {
  scrape.AddStates(kMendingState, {}, host.mending());
  for (const auto& [type, action] : {std::pair{event::kMending, "started"},
                                     {event::kMended, "mended"},
                                     {event::kMendPostponed, "postponed"},
                                     {event::kMendEscalated, "escalated"},
                                     {event::kMendingStopped, "stopped"}}) {
    const uint64_t count = mending.actions.contains(type) ? mending.actions.at(type) : 0;
    scrape.Add(kMendingActions, {{"action", action}}, static_cast<double>(count));
  }
}

Labels OwnerLabels(const std::string& id, const DescribedAllocations& allocations) {
  const auto found = allocations.find(id);
  if (found == allocations.end()) return {};
  return {{"allocation_id", id}, {"tenant", found->second.tenant()}};
}

void AddGpu(const v1::Device& gpu, const std::string& host_name,
            const DescribedAllocations& allocations, Scrape& scrape) {
  const Labels address = {{"address", gpu.address()}};
  scrape.AddStates(kGpuState, address, gpu.state());
  scrape.Add(kGpuWarm, address, gpu.warm());

  // DCGM's exporter spells its label in capitals.
  const Labels place = address + Labels{{"host", host_name},
                                        {"slot", gpu.has_module_id() ? absl::StrCat(gpu.module_id())
                                                                     : gpu.address()},
                                        {"UUID", gpu.uuid()}};
  scrape.Add(kGpuInfo, place + Labels{{"model", Printable(gpu.model())}} +
                           OwnerLabels(gpu.allocation_id(), allocations));
  for (const std::string& id : gpu.slice_allocation_ids()) {
    const v1::Slice& slice = allocations.at(id).slice();
    scrape.Add(kSliceInfo, place + OwnerLabels(id, allocations) +
                               Labels{{"kind", Word(slice.kind())},
                                      {"type", slice.type()},
                                      {"mig_uuid", slice.mig_uuid()}});
  }
}

void AddAllocations(const DescribedAllocations& allocations, Scrape& scrape) {
  std::map<v1::AllocationState, int> counts;
  for (const auto& [id, allocation] : allocations) {
    ++counts[allocation.state()];
    // Several devices can each bring the same one.
    std::set<Labels> conditions;
    for (const v1::Condition& condition : allocation.conditions()) {
      conditions.insert({{"type", Word(condition.type())}, {"reason", condition.reason()}});
    }
    for (const Labels& condition : conditions) {
      scrape.Add(kCondition, OwnerLabels(id, allocations) + condition);
    }
  }
  for (const auto state : Values<v1::AllocationState>()) {
    scrape.Add(kAllocations, {{"state", Word(state)}}, counts[state]);
  }
}

class Gauges final : public prometheus::Collectable {
 public:
  Gauges(const Observer& observer, const Reconciler& reconciler, const ServerOptions& options,
         const Published<LiveOptions>& live)
      : observer_(observer), reconciler_(reconciler), options_(options), live_(live) {}

  std::vector<prometheus::MetricFamily> Collect() const override {
    const HostStatus status = observer_.Status();
    const v1::Host host = DescribeHost(status);
    const std::string name = Printable(options_.host_name);
    DescribedAllocations allocations;
    for (const auto& [id, record] : status.ledger().allocations) {
      allocations[id] = DescribeAllocation(status, *record);
    }

    Scrape scrape;
    scrape.Add(kHostInfo, {{"host", name},
                           {"version", Version()},
                           {"fabric_mode", Word(host.fabric().mode())},
                           {"simulated", options_.simulated ? "true" : "false"}});
    scrape.Add(kReady, {}, reconciler_.Ready());
    const std::shared_ptr<const LiveOptions> live = live_.Get();
    scrape.Add(kConfigLoaded, {}, live->last_reload.ok());
    for (const Validity& validity : live->validities)
      scrape.Add(kExpiry, {{"key", validity.config_key}}, static_cast<double>(validity.until));
    AddHost(host, scrape);
    AddMending(host, *status.observed().mending, scrape);
    AddAllocations(allocations, scrape);
    for (const v1::Device& device : host.lost_devices()) AddHealth(device, scrape);
    const v1::GetTopologyResponse topology = DescribeTopology(status);
    for (const v1::Device& device : topology.devices()) {
      if (device.has_health()) AddHealth(device, scrape);
      if (device.kind() == v1::DEVICE_KIND_GPU) AddGpu(device, name, allocations, scrape);
    }
    return std::move(scrape).Finish();
  }

 private:
  const Observer& observer_;
  const Reconciler& reconciler_;
  const ServerOptions& options_;
  const Published<LiveOptions>& live_;
};

}  // namespace

std::shared_ptr<prometheus::Collectable> MakeGauges(const Observer& observer,
                                                    const Reconciler& reconciler,
                                                    const ServerOptions& options,
                                                    const Published<LiveOptions>& live) {
  return std::make_shared<Gauges>(observer, reconciler, options, live);
}

}  // namespace gpupart
