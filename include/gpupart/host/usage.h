#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "gpupart/base/fields.h"
#include "gpupart/core/ledger.h"
#include "gpupart/core/records.h"
#include "gpupart/resources/gpu/gpus.h"
#include "gpupart/resources/slice/slices.h"
#include "gpupart/store/journal.h"
#include "host/host.pb.h"

namespace gpupart {

// What one allocation has had, and for how long. It is a term of the allocation, and each commit of
// that also puts it in the journal. So an interval is counted once, whatever crashes.
struct Usage {
  // In Unix milliseconds. The end is kOpenEnded while it lasts.
  struct Span {
    int64_t start_ms = 0;
    int64_t end_ms = kOpenEnded;
    GPUPART_FIELDS(start_ms, end_ms)
  };

  std::string allocation_id;
  std::string tenant;
  std::string model;
  std::string slice_type;
  // For a slice, its share of the GPU.
  double gpu_count = 0;
  // From when it was first ready until its release began.
  Span held;
  // The parts of that in which it was degraded, or was being prepared again.
  std::vector<Span> degraded;
  LabelMap labels;
  // Each resize ends one record and begins the next.
  uint32_t resizes = 0;

  GPUPART_FIELDS(allocation_id, tenant, model, slice_type, gpu_count, held, degraded, labels,
                 resizes)
  using Message = wire::Usage;
};

// The key of a tenant's usage in the journal, or with no tenant of everyone's.
inline std::string UsageKey(const std::string& tenant) { return "usage/" + tenant; }

// For Ledger::BeforeCommit.
void CountUsage(const Gpus& gpus, const Slices& slices, Allocation& allocation, Change& change);

// Stores the allocations again whose usage an earlier release did not count.
void CountEarlierUsage(Ledger& ledger);

struct GpuHours {
  double sound = 0;
  double degraded = 0;
};
// Within [from_ms, to_ms).
GpuHours HoursOf(const Usage& usage, int64_t from_ms, int64_t to_ms);

}  // namespace gpupart
