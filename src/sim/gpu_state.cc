#include "gpu_state.h"

#include <sstream>

#include "description_keys.h"
#include "device.h"
#include "layout.h"

namespace gpupart::sim {
namespace {

template <typename... Fields>
void Write(std::ostream& out, const Fields&... fields) {
  ((out << fields << ' '), ...) << '\n';
}

std::string Format(const GpuState& state) {
  std::ostringstream out;
  Write(out, state.mig_mode, state.pending_mig_mode, state.mixed_sizes, state.policy,
        state.time_slice_ns);
  for (const auto& each : state.instances)
    Write(out, 'g', each.id, each.serial, each.profile_id, each.start, each.size);
  for (const auto& each : state.computes)
    Write(out, 'c', each.instance_id, each.id, each.serial, each.slices);
  for (const auto& each : state.vgpus)
    Write(out, 'v', each.type, each.instance_id, each.placement, each.parent, each.name);
  return out.str();
}

}  // namespace

GpuState LoadGpuState(const Transaction& files, const std::string& gpu) {
  GpuState state;
  const std::optional<std::string> text = files.Read(layout::kGpuStates + gpu);
  if (!text) return state;
  std::istringstream in(*text);
  in >> state.mig_mode >> state.pending_mig_mode >> state.mixed_sizes >> state.policy >>
      state.time_slice_ns;
  for (char kind = 0; in >> kind;) {
    if (kind == 'g') {
      auto& each = state.instances.emplace_back();
      in >> each.id >> each.serial >> each.profile_id >> each.start >> each.size;
    } else if (kind == 'c') {
      auto& each = state.computes.emplace_back();
      in >> each.instance_id >> each.id >> each.serial >> each.slices;
    } else {
      auto& each = state.vgpus.emplace_back();
      in >> each.type >> each.instance_id >> each.placement >> each.parent >> each.name;
    }
  }
  return state;
}

void SaveGpuState(Transaction& files, const std::string& gpu, const GpuState& state) {
  files.PutOrRemove(state != GpuState(), layout::kGpuStates + gpu, Format(state));
}

void CheckMemoryForSlice(Transaction& files, const std::string& gpu) {
  if (files.ReadNumber(layout::kRowRemaps + gpu) == 0) return;
  RecordViolation(files, "a slice was cut from " + gpu + ", which has bad memory");
}

uint32_t NextSerial(Transaction& files) {
  const uint32_t serial = files.ReadNumber(layout::kLastSerial) + 1;
  files.PutLine(layout::kLastSerial, serial);
  return serial;
}

}  // namespace gpupart::sim
