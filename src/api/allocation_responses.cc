#include <google/protobuf/util/time_util.h>

#include <chrono>
#include <map>

#include "gpupart/allocator/slices.h"
#include "gpupart/base/clock.h"
#include "gpupart/base/text.h"
#include "gpupart/host/neighbours.h"
#include "gpupart/host/terms.h"
#include "gpupart/resources/nic/nics.h"
#include "gpupart/resources/nvswitch/fabric.h"
#include "gpupart/resources/slice/slices.h"
#include "gpupart/topology/slice.h"
#include "gpupart/topology/topology.h"
#include "responses.h"

namespace gpupart {
namespace {

using google::protobuf::util::TimeUtil;

v1::Agent DescribeAgent(const GuestWord& word) {
  v1::Agent out;
  *out.mutable_report_time() = TimeUtil::MillisecondsToTimestamp(word.report_unix_ms);
  out.set_silent(word.silent);
  out.set_self_checked(word.self_checked);
  for (const std::string& failure : word.failed_checks) out.add_failed_checks(failure);
  return out;
}

void AddSurroundings(const HostStatus& host, const Allocation& record, v1::Allocation& out) {
  const Topology& topology = host.topology();
  for (const NicPair& pair : AllNicPairs(topology, record)) {
    v1::NicPair& entry = *out.add_nic_pairs();
    entry.set_gpu_address(pair.gpu.ToString());
    entry.set_nic_address(pair.nic.ToString());
    if (topology.Find(pair.gpu) == nullptr || topology.Find(pair.nic) == nullptr) continue;
    entry.set_distance(Translate(
        Distance(topology.LocationOf(pair.gpu), topology.LocationOf(pair.nic)),
        {v1::DISTANCE_SAME_SWITCH, v1::DISTANCE_SAME_SWITCH_TREE, v1::DISTANCE_SAME_HOST_BRIDGE,
         v1::DISTANCE_SAME_NUMA_NODE, v1::DISTANCE_ACROSS_NUMA_NODES}));
  }
  out.set_exclusive_switches(RequestOf(record).exclusive_switches);
}

void AddNetwork(const Allocation& record, v1::Allocation& out) {
  for (const UnitRecord& unit : record.units) {
    const auto* membership = unit.notes.Find<Membership>();
    if (membership == nullptr) continue;
    *out.mutable_network() = DescribeNetwork(membership->network);
    for (const NicPort& port : membership->ports) {
      v1::NetworkPort& entry = *out.add_network_ports();
      entry.set_nic_address(port.function.ToString());
      if (port.link == LinkLayer::kInfiniBand) entry.set_port_guid(GuidText(port.guid));
      if (port.mac != 0) entry.set_mac_address(MacText(port.mac));
    }
  }
}

}  // namespace

v1::Allocation DescribeAllocation(const HostStatus& host, const Allocation& record) {
  v1::Allocation out;
  out.set_allocation_id(record.id);
  out.set_tenant(RequestOf(record).tenant);
  out.set_state(
      Translate(record.phase, {v1::ALLOCATION_STATE_PREPARING, v1::ALLOCATION_STATE_READY,
                               v1::ALLOCATION_STATE_RELEASING, v1::ALLOCATION_STATE_RELEASING}));
  for (const Condition& condition : record.conditions) {
    v1::Condition& entry = *out.add_conditions();
    entry.set_type(Translate(
        condition.type,
        {v1::CONDITION_TYPE_DEGRADED, v1::CONDITION_TYPE_WAITING, v1::CONDITION_TYPE_REPORTED}));
    entry.set_reason(condition.reason);
    entry.set_message(Printable(condition.message));
    *entry.mutable_since() = TimeUtil::MillisecondsToTimestamp(condition.since_unix_ms);
  }
  if (PartitionIdOf(record)) out.set_partition_id(*PartitionIdOf(record));
  std::map<PciAddress, const FunctionRecord*> members;
  for (const UnitRecord& unit : record.units) {
    for (const FunctionRecord& function : unit.functions) members[function.address] = &function;
  }
  for (const auto& [address, function] : members) {
    *out.add_devices() = DescribeMember(host, record, *function);
  }
  out.set_kind(
      Translate(record.extent, {v1::ALLOCATION_KIND_PASSTHROUGH, v1::ALLOCATION_KIND_FABRIC_ONLY,
                                v1::ALLOCATION_KIND_SLICE}));
  if (RequestOf(record).container) out.set_kind(v1::ALLOCATION_KIND_CONTAINER);
  if (RequestOf(record).generation) out.set_generation(*RequestOf(record).generation);
  if (RequestOf(record).owner_uid) out.set_owner_uid(*RequestOf(record).owner_uid);
  *out.mutable_create_time() = TimeUtil::MillisecondsToTimestamp(record.created_unix_ms);
  if (const std::optional<Instant> expiry = ExpiryOf(record)) {
    const auto left = std::chrono::ceil<Milliseconds>(*expiry - Clock::now());
    *out.mutable_expire_time() =
        TimeUtil::MillisecondsToTimestamp(UnixMilliseconds() + left.count());
  }
  out.set_requested_by(record.requested_by);
  out.mutable_labels()->insert(RequestOf(record).labels.begin(), RequestOf(record).labels.end());
  AddSurroundings(host, record, out);
  AddNetwork(record, out);
  if (const GuestWord* word = host.WordOn(record)) *out.mutable_agent() = DescribeAgent(*word);
  const SliceRecord* slice = SliceOf(record);
  out.set_isolation(DescribeIsolation(slice != nullptr ? IsolationOf(slice->plan.kind)
                                                       : Isolation::kDedicatedGpu));
  if (slice == nullptr) return out;
  *out.mutable_slice() = DescribeSlice(record);
  if (slice->access.vf) {
    v1::Device& vf = *out.add_devices() = DescribeDevice(host, *slice->access.vf);
    vf.set_state(v1::DEVICE_STATE_ALLOCATED);
    vf.set_allocation_id(record.id);
  }
  return out;
}

v1::Network DescribeNetwork(const Network& network) {
  v1::Network out;
  if (network.link == LinkLayer::kInfiniBand) {
    out.set_pkey(network.key);
  } else {
    out.set_vlan(network.key);
  }
  return out;
}

v1::MigrationPlan DescribePlan(const Allocation& record, const MigrationTerms& terms) {
  v1::MigrationPlan plan;
  plan.set_allocation_id(record.id);
  plan.set_tenant(RequestOf(record).tenant);
  plan.mutable_labels()->insert(RequestOf(record).labels.begin(), RequestOf(record).labels.end());
  if (SliceOf(record) == nullptr) {
    plan.mutable_gpus()->set_count(record.Gpus().size());
    plan.mutable_nics()->set_per_gpu(NicsPerGpu(record));
    plan.set_exclusive_switches(RequestOf(record).exclusive_switches);
    plan.set_container(RequestOf(record).container);
  } else if (const Slice& slice = SliceOf(record)->plan; slice.kind == Slice::Kind::kMig) {
    plan.mutable_mig()->set_profile(slice.type);
  } else {
    plan.mutable_vgpu()->set_type(slice.type);
    if (slice.scheduler)
      *plan.mutable_vgpu()->mutable_scheduler() = DescribeScheduler(*slice.scheduler);
  }
  if (NetworkOf(record)) *plan.mutable_network() = DescribeNetwork(*NetworkOf(record));
  plan.set_gpu_ids(terms.gpu_ids);
  plan.set_driver_version(terms.driver_version);
  plan.set_vgpu_metadata(terms.vgpu_metadata);
  plan.set_source_device(terms.source_device);
  plan.set_live(terms.cold_reason.empty());
  plan.set_cold_reason(terms.cold_reason);
  return plan;
}

}  // namespace gpupart
