#include "gpupart/kube/offer.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "gpupart/base/json.h"
#include "gpupart/kube/claim.h"
#include "gpupart/kube/names.h"
#include "host_layout.h"
#include "slice_counters.h"

namespace gpupart::kube {
namespace {

// The API server's limit.
constexpr size_t kLongestAttribute = 64;

Hindrance Unavailable() { return {"unavailable"}; }

bool IsFree(const v1::Device* device) { return device->state() == v1::DEVICE_STATE_FREE; }

// A guest's word must not take a GPU off offer.
Hindrance FaultOrCordon(const v1::Device& device) {
  if (device.health().state() == v1::HEALTH_STATE_FAULTY && !device.health().reported_by_guest())
    return {"faulty", device.health().recommended_action()};
  return device.cordoned() ? Hindrance{"cordoned"} : Hindrance();
}

// The scheduler knows which devices its claims have, so those can stay, ready for the next claim.
Hindrance HindranceOf(const v1::Device& device) {
  if (Hindrance own = FaultOrCordon(device); !own.key.empty()) return own;
  const auto& slices = device.slice_allocation_ids();
  const bool is_ours = slices.empty() ? IsClaimAllocation(device.allocation_id())
                                      : std::ranges::all_of(slices, IsClaimAllocation);
  return IsFree(&device) || is_ours ? Hindrance() : Unavailable();
}

Json Text(const std::string& text) { return {{"string", text.substr(0, kLongestAttribute)}}; }
Json Number(int64_t number) { return {{"int", number}}; }

// A request that names its member leaves the scheduler no permutations to try before it gives up.
Json Membership(const GpuGroup& group, int64_t member) {
  if (group.kind == GpuGroup::kWholeBoard) {
    return {{"board", Number(group.id)}, {"boardMember", Number(member)}};
  }
  return {{absl::StrCat("partition", group.gpus.size()), Number(group.id)},
          {absl::StrCat("member", group.gpus.size()), Number(member)}};
}

// For a NIC or a slice, `device` is the GPU.
OfferedDevice Describe(DeviceName name, const v1::Device& device, Json attributes,
                       Hindrance hindrance) {
  constexpr const char* kKinds[] = {"gpu", "nic", "switch", "nicPort", "mig", "vgpu"};
  attributes["kind"] = Text(kKinds[name.kind]);
  if (name.kind != DeviceName::kNic && name.kind != DeviceName::kNicPort) {
    attributes["model"] = Text(device.model());
    attributes["numaNode"] = Number(device.numa_node());
    attributes[name.IsSlice() ? "gpuAddress" : kPciAddressAttribute] = Text(device.address());
    attributes["resource.kubernetes.io/pcieRoot"] = Text("pci" + device.pci().root_bus());
    if (!device.uuid().empty() && !name.IsSlice()) attributes["uuid"] = Text(device.uuid());
    if (device.has_module_id()) attributes["moduleId"] = Number(device.module_id());
  }
  name.address = PciAddress::Parse(device.address()).value_or(PciAddress());
  return {std::move(name),
          {{"attributes", std::move(attributes)}},
          std::move(hindrance),
          device.health().state()};
}

struct ListedGpu {
  const v1::Device* device;
  Hindrance hindrance;
  Json memberships = Json::object();
  // The size of the largest free group that it is in, or 0.
  size_t room = 0;
  // Its groups, largest first. Sorting by these keeps each group together.
  std::vector<size_t> path;
};

std::vector<ListedGpu> ListGpus(const HostState& state, const std::vector<GpuGroup>& groups) {
  const bool fabric_ready = state.host.host().fabric().state() == v1::FABRIC_STATE_READY;
  std::map<const v1::Device*, ListedGpu> listed;
  for (size_t index = 0; index < groups.size(); ++index) {
    const GpuGroup& group = groups[index];
    const bool all_free = std::ranges::all_of(group.gpus, IsFree);
    for (int64_t member = 0; member < std::ssize(group.gpus); ++member) {
      const v1::Device* device = group.gpus[member];
      ListedGpu& gpu =
          listed.try_emplace(device, ListedGpu{device, HindranceOf(*device)}).first->second;
      if (group.kind == GpuGroup::kPartition && !fabric_ready && gpu.hindrance.key.empty())
        gpu.hindrance = Unavailable();
      gpu.memberships.update(Membership(group, member));
      gpu.path.push_back(index);
      if (all_free) gpu.room = std::max(gpu.room, group.gpus.size());
    }
  }
  std::vector<ListedGpu> gpus;
  gpus.reserve(listed.size());
  for (auto& [device, gpu] : listed) gpus.push_back(std::move(gpu));
  std::ranges::sort(gpus, {}, [](const ListedGpu& gpu) {
    return std::tuple(gpu.room == 0, gpu.room, gpu.path, gpu.device->address());
  });
  return gpus;
}

void AddSwitches(const HostState& state, const GpuGroup& board, Offer& offer) {
  int64_t member = 0;
  for (const v1::Device& device : state.topology.devices()) {
    if (!IsBoardSwitch(device)) continue;
    offer.devices.push_back(
        Describe({DeviceName::kSwitch}, device, Membership(board, member++), HindranceOf(device)));
  }
}

bool HasSecondPort(const HostState& state, const v1::Device& nic) {
  return nic.pci().physical_function().empty() &&
         std::ranges::any_of(state.topology.devices(), [&](const v1::Device& other) {
           return other.address() == SecondPortOf(nic.address()) &&
                  other.kind() == v1::DEVICE_KIND_NIC && other.pci().physical_function().empty();
         });
}

// Every GPU's first place comes before any second one, so that first fit spreads a claim's NICs.
void AddNicPlaces(const HostState& state, const std::vector<ListedGpu>& gpus, Offer& offer) {
  std::map<std::string, Devices> nics = NicsByGpu(state);
  // The daemon may choose any of them.
  const bool two_ports = std::ranges::all_of(nics, [&](const auto& entry) {
    return std::ranges::all_of(entry.second,
                               [&](const auto* nic) { return HasSecondPort(state, *nic); });
  });
  size_t listed = 0;
  for (uint32_t index = 0; listed < offer.devices.size(); ++index) {
    listed = offer.devices.size();
    for (const ListedGpu& gpu : gpus) {
      const Devices& own = nics[gpu.device->address()];
      if (own.size() <= index) continue;
      const auto usable = std::ranges::count_if(
          own, [](const v1::Device* nic) { return HindranceOf(*nic).key.empty(); });
      const Hindrance hindrance =
          usable <= index && gpu.hindrance.key.empty() ? Unavailable() : gpu.hindrance;
      for (const DeviceName::Kind kind : {DeviceName::kNic, DeviceName::kNicPort}) {
        if (kind == DeviceName::kNicPort && !two_ports) continue;
        offer.devices
            .emplace_back(Describe({kind, {}, index}, *gpu.device, gpu.memberships, hindrance))
            .health = own[index]->health().state();
      }
    }
  }
}

// The scheduler counts only what it can see of a GPU, so a GPU's slices and the whole of it stay or
// go together wherever a claim may have one of them.
void AddSlices(const v1::Device& gpu, const v1::SliceMenu* menu, uint32_t most_slices,
               Offer& offer) {
  const PciAddress address = PciAddress::Parse(gpu.address()).value_or(PciAddress());
  const CountedGpu counted = menu != nullptr ? CountSlices(*menu, most_slices) : CountedGpu();
  Hindrance hindrance = HindranceOf(gpu);
  const bool takes_slices = !counted.slices.empty() && menu->obstacle().empty();
  for (OfferedDevice& device : offer.devices) {
    if (device.name.address != address) continue;
    if (!takes_slices && !gpu.slice_allocation_ids().empty() && device.hindrance.key.empty())
      device.hindrance = Unavailable();
    if (device.name.kind != DeviceName::kGpu) continue;
    device.takes = counted.whole;
    hindrance = device.hindrance;
  }
  if (counted.slices.empty()) return;
  if (!takes_slices && hindrance.key.empty()) hindrance = Unavailable();

  offer.counters[address] = counted.counters;
  for (const CountedSlice& slice : counted.slices) {
    OfferedDevice& device = offer.devices.emplace_back(
        Describe(slice.name, gpu, {{"type", Text(slice.place->type())}}, hindrance));
    if (slice.place->has_mig_start())
      device.description["attributes"]["migStart"] = Number(slice.place->mig_start());
    if (slice.place->memory_mib() > 0)
      device.description["capacity"]["memory"]["value"] =
          absl::StrCat(slice.place->memory_mib(), "Mi");
    device.takes = slice.takes;
  }
}

}  // namespace

Offer OfferOf(const HostState& state, uint32_t most_slices) {
  const std::vector<GpuGroup> groups = GroupsOf(state);
  const std::vector<ListedGpu> gpus = ListGpus(state, groups);
  Offer offer;
  for (const ListedGpu& gpu : gpus)
    offer.devices.push_back(
        Describe({DeviceName::kGpu}, *gpu.device, gpu.memberships, gpu.hindrance));
  for (const GpuGroup& group : groups) {
    if (group.kind == GpuGroup::kWholeBoard) AddSwitches(state, group, offer);
  }
  AddNicPlaces(state, gpus, offer);
  const auto& menus = state.topology.slice_menus();
  for (const v1::Device& device : state.topology.devices()) {
    if (device.kind() != v1::DEVICE_KIND_GPU) continue;
    const auto menu = std::ranges::find(menus, device.address(), &v1::SliceMenu::gpu_address);
    AddSlices(device, menu != menus.end() ? &*menu : nullptr, most_slices, offer);
  }
  return offer;
}

}  // namespace gpupart::kube
