#pragma once

#include <algorithm>
#include <functional>
#include <list>
#include <mutex>
#include <string>
#include <vector>

#include "device.h"
#include "gpu_models.h"
#include "gpu_state.h"
#include "gpupart/base/unique_fd.h"

// What the parts of the stand-in for NVML share.
namespace gpupart::nvml {

struct OpaqueDevice {
  std::string address;
  // For a MIG device, the serial of its compute instance.
  uint32_t serial = 0;
  // A session keeps every GPU open that was on the driver at its start.
  UniqueFd node;
  UniqueFd attachment;
  // Until it is looked up again.
  bool expired = false;
  std::vector<PciAddress> nvlink_peers;
  uint32_t active_nvlinks = 0;
};

struct OpaqueGpuInstance {
  Device gpu;
  uint32_t serial;
};

struct OpaqueComputeInstance {
  Device gpu;
  uint32_t serial;
};

struct VgpuHandle {
  Device gpu;
  std::string name;
};

// The order of the locks is `session_mutex`, a transaction's, and then `mutex`.
struct Library {
  // Held while a session starts or ends.
  std::mutex session_mutex;
  std::mutex mutex;
  int sessions = 0;
  std::string dir;
  UniqueFd control;
  // Handles last until the last session ends.
  std::list<OpaqueDevice> devices;
  std::list<OpaqueGpuInstance> instances;
  std::list<OpaqueComputeInstance> computes;
  // A vGPU's number is its place here, from 1.
  std::vector<VgpuHandle> vgpus;
};
extern Library library;

inline constexpr char kQuery[] = "nvml_query";

using sim::GpuState;

// The GPU that a call acts on.
struct Target {
  sim::Transaction& files;
  const sim::Device& gpu;
  GpuState& state;

  const sim::GpuModel& model() const { return sim::ModelOf(gpu.spec); }
  // Null if it has been destroyed.
  const GpuState::Compute* FindCompute(uint32_t serial) const {
    const auto found = std::ranges::find(state.computes, serial, &GpuState::Compute::serial);
    return found != state.computes.end() ? &*found : nullptr;
  }
};
using Action = std::function<Code(const Target&)>;

// Runs `action` on the device's GPU as one operation of the machine. A state that it changed is
// committed.
Code OnDevice(Device device, const char* operation, bool arguments_valid, const Action& action);

// For a call that names no device.
Code CheckSession(bool arguments_valid);

template <typename Handle>
Handle* Keep(std::list<Handle>& handles, Handle handle) {
  const std::scoped_lock lock(library.mutex);
  return &handles.emplace_back(std::move(handle));
}

template <typename Handle>
bool IsKept(const std::list<Handle>& handles, const Handle* handle) {
  const std::scoped_lock lock(library.mutex);
  return std::ranges::any_of(handles, [&](const Handle& each) { return &each == handle; });
}

Code CopyText(const std::string& text, char* buffer, uint32_t size);

// For the calls whose `count` is the room on the way in and the number on the way out.
template <typename Item>
Code CopyList(const std::vector<Item>& items, Item* buffer, uint32_t* count) {
  if (std::exchange(*count, items.size()) < items.size()) return kInsufficientSize;
  if (buffer == nullptr && !items.empty()) return kInvalidArgument;
  std::copy(items.begin(), items.end(), buffer);
  return kSuccess;
}

}  // namespace gpupart::nvml
