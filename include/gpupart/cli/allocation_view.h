#pragma once

#include <string>

#include "gpupart/v1/host_service.pb.h"

// Allocations as printable text.
namespace gpupart::cli {

// Its fields and conditions, then its devices.
std::string RenderAllocation(const v1::Allocation& allocation);

// One row for each, then their conditions.
std::string RenderAllocationList(const v1::ListAllocationsResponse& list);

// "4 GPUs in partition 1"
std::string SummarizeGpus(const v1::Allocation& allocation);

std::string RenderDevices(const google::protobuf::RepeatedPtrField<v1::Device>& devices);

// One line for each condition.
std::string RenderConditions(const v1::Allocation& allocation);

}  // namespace gpupart::cli
