#include "answers.h"

#include <google/protobuf/util/json_util.h>
#include <google/protobuf/util/time_util.h>
#include <grpcpp/client_context.h>

#include <algorithm>
#include <chrono>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <utility>
#include <vector>

#include "gpupart/base/text.h"

namespace gpupart::dashboard {
namespace {

constexpr size_t kPartEvents = 50;
constexpr size_t kPartHandOvers = 5;
constexpr auto kPartPatience = std::chrono::seconds(5);

bool NeedsAttention(const v1::Device& device) {
  return device.state() == v1::DEVICE_STATE_QUARANTINED ||
         device.health().state() == v1::HEALTH_STATE_WARNING ||
         device.health().state() == v1::HEALTH_STATE_FAULTY;
}

// Sorts GPUs by the partitions that they are in, largest first, so that each partition's are
// neighbours. By address or by module id they are not.
void SortByPartition(std::vector<v1::Device>& devices, const v1::ListPartitionsResponse& table) {
  std::map<uint32_t, std::set<std::pair<int, uint32_t>>> memberships;
  for (const v1::Partition& partition : table.partitions()) {
    for (const uint32_t module : partition.module_ids())
      memberships[module].emplace(-partition.module_ids_size(), partition.partition_id());
  }
  std::ranges::sort(devices, {}, [&](const v1::Device& device) {
    return std::pair(memberships[device.module_id()], device.address());
  });
}

// By each GPU that is in one: the id of the largest partition that could be had now.
std::map<std::string, uint32_t> FreePartitions(const v1::ListPartitionsResponse& table) {
  std::vector<v1::Partition> partitions(table.partitions().begin(), table.partitions().end());
  std::ranges::stable_sort(partitions, std::greater(), &v1::Partition::module_ids_size);
  std::map<std::string, uint32_t> ids;
  for (const v1::Partition& partition : partitions) {
    const auto is_placed = [&](const std::string& gpu) { return ids.contains(gpu); };
    if (!partition.available() || std::ranges::any_of(partition.gpu_addresses(), is_placed))
      continue;
    for (const std::string& gpu : partition.gpu_addresses()) ids[gpu] = partition.partition_id();
  }
  return ids;
}

}  // namespace

absl::Status Interpret(const grpc::Status& status) {
  const auto code = static_cast<absl::StatusCode>(status.error_code());
  const std::string message = Printable(status.error_message());
  // Only the daemon's own errors have details, and they name their remedy.
  if (status.ok() || !status.error_details().empty()) return {code, message};
  if (code == absl::StatusCode::kDeadlineExceeded) {
    return {code, "gpupartd did not answer in time; check the host and the network"};
  }
  return {code, absl::StrCat("no answer (", message,
                             "); check that gpupartd listens there, and for TCP the certificates")};
}

Json ToJson(const google::protobuf::Message& message) {
  google::protobuf::util::JsonPrintOptions options;
  options.always_print_primitive_fields = true;
  std::string text;
  const bool printed = google::protobuf::util::MessageToJsonString(message, &text, options).ok();
  return printed ? Json::parse(text, nullptr, /*allow_exceptions=*/false) : Json::object();
}

Json Summarise(v1::Host host, const v1::GetTopologyResponse& topology,
               const v1::ListPartitionsResponse& partitions,
               v1::ListAllocationsResponse allocations) {
  std::vector<v1::Device> devices(host.lost_devices().begin(), host.lost_devices().end());
  host.clear_lost_devices();
  for (const v1::Device& device : topology.devices()) {
    // It may have come back between the two calls.
    if (std::ranges::count(host.lost_addresses(), device.address()) > 0) continue;
    if (device.kind() == v1::DEVICE_KIND_GPU || NeedsAttention(device)) devices.push_back(device);
  }
  SortByPartition(devices, partitions);

  Json summary = {
      {"host", ToJson(host)}, {"devices", Json::array()}, {"allocations", Json::array()}};
  const std::map<std::string, uint32_t> free = FreePartitions(partitions);
  for (v1::Device& device : devices) {
    const uint32_t enabled_vfs = device.pci().sriov().enabled_vfs();
    device.clear_pci();
    Json& added = summary["devices"].emplace_back(ToJson(device));
    added["enabledVfs"] = enabled_vfs;
    if (free.contains(device.address())) added["freePartition"] = free.at(device.address());
  }
  for (v1::Allocation& allocation : *allocations.mutable_allocations()) {
    Json gpus = Json::array();
    for (const v1::Device& device : allocation.devices()) {
      if (device.kind() == v1::DEVICE_KIND_GPU) gpus.push_back(device.address());
    }
    allocation.clear_devices();
    allocation.clear_nic_pairs();
    allocation.clear_network_ports();
    allocation.clear_shared();
    summary["allocations"].emplace_back(ToJson(allocation))["gpuAddresses"] = std::move(gpus);
  }
  return summary;
}

absl::StatusOr<Json> AskAboutPart(v1::HostService::Stub& daemon, const PciAddress& address) {
  using google::protobuf::util::TimeUtil;
  const auto deadline = std::chrono::system_clock::now() + kPartPatience;
  const auto context = [&] {
    auto made = std::make_unique<grpc::ClientContext>();
    made->set_deadline(deadline);
    return made;
  };

  // Both newest first.
  std::deque<v1::Event> events;
  std::deque<v1::Event> hand_overs;
  v1::GetDeviceHistoryRequest request;
  request.set_device(address.ToString());
  request.set_page_size(UINT32_MAX);
  do {
    v1::GetDeviceHistoryResponse page;
    RETURN_IF_ERROR(Interpret(daemon.GetDeviceHistory(context().get(), request, &page)));
    for (const v1::Event& event : page.events()) {
      events.push_front(event);
      if (event.type() == "READY" || event.type() == "ADOPTED") hand_overs.push_front(event);
    }
    events.resize(std::min(events.size(), kPartEvents));
    hand_overs.resize(std::min(hand_overs.size(), kPartHandOvers));
    request.set_page_token(page.next_page_token());
  } while (!request.page_token().empty());

  Json part = {{"events", Json::array()}, {"receipts", Json::array()}, {"error", ""}};
  for (const v1::Event& event : events) part["events"].push_back(ToJson(event));
  std::set<int64_t> listed;
  for (const v1::Event& event : hand_overs) {
    v1::GetReceiptRequest asked;
    asked.set_allocation_id(event.allocation_id());
    *asked.mutable_created_before() = event.time() + TimeUtil::MillisecondsToDuration(1);
    v1::GetReceiptResponse answer;
    const absl::Status status = Interpret(daemon.GetReceipt(context().get(), asked, &answer));
    if (!absl::IsNotFound(status)) RETURN_IF_ERROR(status);
    for (int index = answer.receipts_size() - 1; index >= 0; --index) {
      const v1::Receipt& receipt = answer.receipts(index);
      if (receipt.address() != address.ToString() ||
          !listed.insert(TimeUtil::TimestampToMilliseconds(receipt.hand_over_time())).second)
        continue;
      part["receipts"].emplace_back(ToJson(receipt))["allocationId"] = event.allocation_id();
    }
  }
  return part;
}

}  // namespace gpupart::dashboard
