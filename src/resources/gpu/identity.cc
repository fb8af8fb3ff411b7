#include "gpupart/resources/gpu/identity.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

namespace gpupart {
namespace {

using Source = GpuNote::Source;

bool OnBoard(const Topology& topology, const PciAddress& gpu) {
  return std::ranges::binary_search(topology.board_gpus(), gpu);
}

// A serial number that several GPUs share identifies none of them.
std::vector<GpuNote> BlankNotes(const Topology& topology) {
  const std::vector<PciAddress> gpus = topology.AddressesOf(DeviceKind::kGpu);
  std::map<std::string, int> uses;
  for (const PciAddress& gpu : gpus) ++uses[topology.At(gpu).capabilities.serial];
  std::vector<GpuNote> notes;
  for (const PciAddress& gpu : gpus) {
    const std::string& serial = topology.At(gpu).capabilities.serial;
    notes.push_back({gpu, {topology.At(gpu).Ids(), uses[serial] == 1 ? serial : ""}});
  }
  return notes;
}

// The same addresses with no part known to have moved between them: each address is still its slot.
bool SameLayout(const std::vector<GpuNote>& before, const std::vector<GpuNote>& now) {
  if (before.size() != now.size()) return false;
  for (size_t index = 0; index < now.size(); ++index) {
    if (before[index].address != now[index].address) return false;
    for (const GpuNote& old : before) {
      const bool same_part = ComparePart(old.part, now[index].part) == PartMatch::kSame;
      if (same_part && old.address != now[index].address) return false;
    }
  }
  return true;
}

std::string ConfigProblem(const std::map<PciAddress, uint32_t>& configured,
                          const std::map<PciAddress, uint32_t>& learnt, const Topology& topology) {
  const bool covers_board = std::ranges::all_of(
      topology.board_gpus(), [&](const PciAddress& gpu) { return configured.contains(gpu); });
  for (const auto& [gpu, id] : configured) {
    // An entry for a GPU that has merely gone missing leaves the others right.
    if (!OnBoard(topology, gpu) && !covers_board) {
      return gpu.ToString() + " is not a GPU of the board";
    }
    if (learnt.contains(gpu) && learnt.at(gpu) != id) {
      return absl::StrCat("the driver says that ", gpu.ToString(), " is module ", learnt.at(gpu),
                          ", not ", id);
    }
  }
  return "";
}

}  // namespace

PartMatch ComparePart(const PartIdentity& recorded, const PartIdentity& present) {
  if (recorded.ids != present.ids) return PartMatch::kDifferent;
  bool confirmed = false;
  for (const auto name : {&PartIdentity::serial, &PartIdentity::uuid}) {
    if ((recorded.*name).empty() || (present.*name).empty()) continue;
    if (recorded.*name != present.*name) return PartMatch::kDifferent;
    confirmed = true;
  }
  if (confirmed) return PartMatch::kSame;
  return recorded.serial.empty() && recorded.uuid.empty() ? PartMatch::kAnonymous
                                                          : PartMatch::kUnconfirmed;
}

GpuNotes AlignNotes(const GpuNotes& known, const Topology& topology, const std::string& boot_id) {
  GpuNotes notes{boot_id, BlankNotes(topology)};
  const bool same_layout = SameLayout(known.gpus, notes.gpus);
  for (GpuNote& note : notes.gpus) {
    const auto old = std::ranges::find(known.gpus, note.address, &GpuNote::address);
    if (old == known.gpus.end()) continue;
    const PartMatch match = ComparePart(old->part, note.part);
    if (known.boot_id == boot_id && match != PartMatch::kDifferent) {
      const std::string serial = note.part.serial;
      note = *old;
      if (!serial.empty()) note.part.serial = serial;
      continue;
    }
    if (match == PartMatch::kSame) note.part.uuid = old->part.uuid;
    if (same_layout) {
      note.nvlink_peers = old->nvlink_peers;
      note.hive = old->hive;
    }
    if (old->module_id && (match == PartMatch::kSame || same_layout)) {
      note.module_id = old->module_id;
      note.module_source = Source::kEarlierBoot;
    }
  }
  return notes;
}

void LearnFromFabric(GpuNotes& notes, const Topology& topology,
                     const std::map<PciAddress, BoardSlot>& slots) {
  if (!std::ranges::all_of(slots, [&](const auto& slot) { return OnBoard(topology, slot.first); }))
    return;
  for (GpuNote& note : notes.gpus) {
    const auto slot = slots.find(note.address);
    if (slot == slots.end()) continue;
    note.module_id = slot->second.module_id;
    note.module_source = Source::kFabricManager;
    if (note.part.uuid.empty()) note.part.uuid = slot->second.uuid;
  }
}

ModuleMap ResolveModules(const GpuNotes& notes, const Topology& topology,
                         const std::map<PciAddress, uint32_t>& configured) {
  ModuleMap map;
  std::map<PciAddress, uint32_t> remembered;
  for (const GpuNote& note : notes.gpus) {
    if (!note.module_id || !OnBoard(topology, note.address)) continue;
    (note.module_source == Source::kEarlierBoot ? remembered : map.ids)[note.address] =
        *note.module_id;
  }

  const std::string problem = ConfigProblem(configured, map.ids, topology);
  if (!problem.empty()) map.problems.push_back("fabric.module_map is ignored: " + problem);
  for (const auto& entry : configured) {
    if (problem.empty() && OnBoard(topology, entry.first)) map.ids.insert(entry);
  }
  map.ids.merge(remembered);

  std::map<uint32_t, std::vector<PciAddress>> gpus_by_id;
  for (const auto& [gpu, id] : map.ids) gpus_by_id[id].push_back(gpu);
  for (const auto& [id, gpus] : gpus_by_id) {
    if (gpus.size() == 1) continue;
    map.problems.push_back(absl::StrCat(JoinAddresses(gpus), " all claim module id ", id));
    for (const PciAddress& gpu : gpus) map.ids.erase(gpu);
  }
  return map;
}

}  // namespace gpupart
