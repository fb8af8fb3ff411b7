#pragma once

#include <string>

#include "device.h"
#include "gpu_state.h"

// What NVIDIA's driver does with MIG. Each call changes `state` and the files that show it; the
// caller then commits it with UpdateGpu.
namespace gpupart::sim {

// `has_other_clients`: whether another process has the GPU open.
nvml::Code SetMigMode(Transaction& files, const Device& gpu, GpuState& state, bool on,
                      bool has_other_clients, nvml::Code& activation);

// A new instance is the last of its list.
nvml::Code CreateInstance(Transaction& files, const Device& gpu, GpuState& state,
                          uint32_t profile_id, const nvml::Placement& placement);
nvml::Code DestroyInstance(Transaction& files, const Device& gpu, GpuState& state, uint32_t id);
nvml::Code CreateCompute(Transaction& files, const Device& gpu, GpuState& state,
                         const GpuState::Instance& instance, uint32_t slices);
nvml::Code DestroyCompute(Transaction& files, const Device& gpu, GpuState& state,
                          GpuState::Compute compute);

// All of them, whether or not they are in use.
void EraseInstances(Transaction& files, const Device& gpu, GpuState& state);

std::string MigUuid(const Device& gpu, const GpuState::Compute& compute);
// The device file that a process which uses it has open.
std::string ComputeNode(const Device& gpu, const GpuState::Compute& compute);

// The file that names the control group of the last container that was given that node.
std::string ContainerMark(const Device& gpu, const GpuState::Compute& compute);

}  // namespace gpupart::sim
