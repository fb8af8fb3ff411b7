#pragma once

#include "gpupart/allocator/slices.h"
#include "gpupart/core/records.h"
#include "gpupart/topology/slice.h"
#include "gpupart/v1/host_service.pb.h"

// The API's messages about parts of GPUs.
namespace gpupart {

v1::Isolation DescribeIsolation(Isolation isolation);
v1::Scheduler DescribeScheduler(const Scheduler& scheduler);
v1::Offer DescribeOffer(const SliceOffer& offer);

// The record must have a slice.
v1::Slice DescribeSlice(const Allocation& record);

}  // namespace gpupart
