#pragma once

#include <absl/status/statusor.h>

#include <functional>
#include <string>

#include "gpupart/core/ledger.h"
#include "gpupart/core/records.h"
#include "gpupart/host/allocations.h"
#include "gpupart/host/domains.h"
#include "gpupart/host/terms.h"
#include "gpupart/resources/gpu/gpus.h"
#include "gpupart/resources/slice/slice_driver.h"

namespace gpupart {

// What a destination must match, beyond having room.
struct MigrationTerms {
  // As "10de:26b9".
  std::string gpu_ids;
  std::string driver_version;
  std::string vgpu_metadata;
  // The slice's device in the source's domain.
  std::string source_device;
  // Why it cannot move while its VM runs; empty if it can.
  std::string cold_reason;
};

// Why the allocation cannot move while its VM runs; empty if it can.
std::string ColdReason(const Allocation& record);

struct Import {
  std::string id;
  AllocationRequest request;
  MigrationTerms terms;
  std::string domain_xml;
  bool cold = false;
  bool validate_only = false;
};

struct Imported {
  Allocation allocation;
  // Empty if none was given, and with `validate_only`.
  std::string domain_xml;
};

// Moves an allocation between hosts. The daemons never talk to each other: the caller carries the
// plan from one to the other, and libvirt moves the VM.
struct Migrations {
  // Changes nothing. A degraded allocation can be exported too, for a cold move off a broken host.
  absl::StatusOr<MigrationTerms> ExportTerms(const Allocation& record);
  // Checks the terms, then allocates as Allocate does. If the domain cannot be rewritten, an
  // allocation that this call made is released again.
  absl::StatusOr<Imported> ImportAllocation(Import import, const std::string& caller,
                                            const std::function<bool()>& caller_gone);

  Allocations& allocations;
  const Ledger& ledger;
  const Gpus& gpus;
  SliceDriver& slices;
  const Domains& domains;
};

}  // namespace gpupart
