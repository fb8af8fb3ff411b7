#pragma once

#include <string>

#include "device.h"
#include "gpu_state.h"

// NVIDIA's vGPU Manager. An int result is 0 or the kernel's errno.
namespace gpupart::sim {

// Saves the state, and shows in sysfs which vGPUs fit now.
void UpdateGpu(Transaction& files, const Device& gpu, const GpuState& state);
// Puts up the vGPU attributes of a GPU or a VF that has just come to the nvidia driver.
void OfferVgpus(Transaction& files, const Device& gpu, const Device& function);

// As CreateMdev and RemoveMdev, under the vGPU Manager's rules where there is one.
int CreateMediatedVgpu(Transaction& files, const Device& parent, const std::string& type,
                       const std::string& uuid);
int RemoveMediatedVgpu(Transaction& files, const Device& parent, const std::string& uuid);
int SetVgpuType(Transaction& files, const Device& vf, const std::string& value);

// EBUSY if it cannot take the unbind lock; ENOTSUP without a vGPU driver.
int SriovManage(Transaction& files, const Device& gpu, bool enable);

// Whether a VM or a container uses a slice of this GPU, or the vGPU on this VF.
bool HasSliceInUse(const Transaction& files, const Device& device);
// Removes the instances and vGPUs of a GPU, or the vGPU of a VF.
void EraseSlices(Transaction& files, const Device& device);
// What a reset or an unbind does: as EraseSlices, and a GPU loses its settings too.
void ForgetSharing(Transaction& files, const Device& device);

}  // namespace gpupart::sim
