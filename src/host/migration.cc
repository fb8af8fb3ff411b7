#include "gpupart/host/migration.h"

#include <algorithm>

#include "gpupart/base/pci_address.h"
#include "gpupart/base/status.h"
#include "gpupart/base/text.h"
#include "gpupart/core/reports.h"
#include "gpupart/guest/domain_use.h"
#include "gpupart/guest/guest.h"
#include "gpupart/host/domains.h"
#include "gpupart/resources/gpu/identity.h"
#include "gpupart/resources/slice/slice_kinds.h"
#include "gpupart/resources/slice/slices.h"
#include "gpupart/topology/device.h"
#include "gpupart/topology/slice.h"
#include "gpupart/topology/topology.h"

namespace gpupart {
namespace {

constexpr char kMoveCold[] = "; stop the VM and import with cold set, or use another host";

absl::Status CheckBoard(const Topology& topology, const std::string& ids) {
  const std::vector<PciAddress> gpus = topology.AddressesOf(DeviceKind::kGpu);
  if (std::ranges::any_of(gpus,
                          [&](const PciAddress& gpu) { return topology.At(gpu).Ids() == ids; })) {
    return absl::OkStatus();
  }
  return Error(Reason::kIncompatibleHost, "the source's GPU is ", Quote(ids),
               ", and this host has none of that model; use another host");
}

absl::Status CheckLive(SliceDriver& slices, const Allocation& planned,
                       const MigrationTerms& terms) {
  const PciAddress gpu = planned.Gpus().front();
  if (const std::string why = ColdReason(planned); !why.empty()) {
    return Error(Reason::kNotLiveMigratable, why, "; stop the VM and import with cold set");
  }
  const std::string version = slices.DriverVersionOf(gpu);
  if (version != terms.driver_version) {
    return Error(Reason::kIncompatibleHost, "the source's vGPU driver is ",
                 Quote(terms.driver_version), " and this host's is ", Quote(version), kMoveCold);
  }
  if (terms.vgpu_metadata.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const VgpuCompatibility verdict,
                   slices.CheckVgpuMetadata(gpu, terms.vgpu_metadata));
  if (verdict.live) return absl::OkStatus();
  return Error(Reason::kIncompatibleHost, "NVML says that the vGPU cannot move live to ", gpu,
               verdict.limit.empty() ? "" : " because of " + verdict.limit, kMoveCold);
}

absl::StatusOr<std::string> DomainFor(const Domains& domains, const Allocation& record,
                                      const Import& import) {
  const std::shared_ptr<const Parts> parts = domains.gpus.Latest();
  const PassOptions options = ReadDomainUse(import.domain_xml).value_or(DomainUse()).options();
  ASSIGN_OR_RETURN(const Guest guest, domains.GuestFor(record, *parts, options));
  return import.cold ? RenderLibvirt(guest, import.domain_xml)
                     : RetargetDomain(guest, import.domain_xml, import.terms.source_device);
}

// As far as that can be told before the slice exists.
absl::Status CheckImportedDomain(const Domains& domains, Allocation planned, const Import& import) {
  if (!import.cold) {
    ASSIGN_OR_RETURN(const DomainUse use, ReadDomainUse(import.domain_xml));
    if (use.devices.contains(import.terms.source_device)) return absl::OkStatus();
    return Error(Reason::kInvalidRequest, "the domain lacks the plan's device ",
                 Quote(import.terms.source_device), "; give the domain as the source has it");
  }
  if (SliceOf(planned) != nullptr) {
    planned.phase = Allocation::Phase::kReady;
    planned.units.front().notes.Edit<SliceRecord>().access = {.mediated = true};
  }
  return DomainFor(domains, planned, import).status();
}

}  // namespace

std::string ColdReason(const Allocation& record) {
  if (record.extent == Record::Extent::kReservation) return "it is only a partition";
  if (RequestOf(record).container) return "a container's GPUs have no state that can be saved";
  if (SliceOf(record) == nullptr) return "vfio-pci cannot save the state of a whole GPU";
  switch (SliceOf(record)->plan.kind) {
    case Slice::Kind::kMig:
      return "a container's MIG slice has no state that can be saved";
    case Slice::Kind::kVirtualFunction:
      return "vfio-pci cannot save the state of a plain VF";
    default:
      return record.phase == Allocation::Phase::kReady || !record.acknowledged
                 ? ""
                 : "its vGPU does not exist at present";
  }
}

absl::StatusOr<MigrationTerms> Migrations::ExportTerms(const Allocation& record) {
  if (record.IsEnding()) return BeingReleased(record.id);
  if (record.extent == Record::Extent::kReservation) {
    return Error(Reason::kWrongAllocationKind, "the allocation ", Quote(record.id),
                 " is only a partition; activate one on the other host");
  }
  const FunctionRecord& gpu = record.units.front().Lead();
  MigrationTerms terms{.gpu_ids = gpu.part.ids, .cold_reason = ColdReason(record)};
  if (terms.cold_reason.empty() && !record.acknowledged)
    terms.cold_reason = "its vGPU does not exist yet";
  if (!terms.cold_reason.empty()) return terms;
  const auto& [slice, setup, access] = *SliceOf(record);
  terms.driver_version = slices.DriverVersionOf(gpu.address);
  terms.source_device = access.mediated ? slice.mdev_uuid : access.vf.value().ToString();
  ASSIGN_OR_RETURN(terms.vgpu_metadata, slices.ExportVgpu(gpu.address, slice));
  return terms;
}

absl::StatusOr<Imported> Migrations::ImportAllocation(Import import, const std::string& caller,
                                                      const std::function<bool()>& caller_gone) {
  if (!import.cold && !import.terms.cold_reason.empty()) {
    return Error(Reason::kNotLiveMigratable, import.terms.cold_reason,
                 "; stop the VM and import with cold set");
  }
  RETURN_IF_ERROR(CheckBoard(*gpus.Latest()->topology, import.terms.gpu_ids));
  (import.request.slice ? import.request.slice->model : import.request.gpus.model) =
      import.terms.gpu_ids;
  const bool existed = ledger.Find(import.id) != nullptr;
  ASSIGN_OR_RETURN(const Previewed preview, allocations.Preview(import.id, import.request));
  const Allocation& planned = preview.allocation;
  if (!import.cold) RETURN_IF_ERROR(CheckLive(slices, planned, import.terms));
  if (!import.domain_xml.empty()) RETURN_IF_ERROR(CheckImportedDomain(domains, planned, import));
  if (import.validate_only) return Imported{planned};

  ASSIGN_OR_RETURN(const Allocation record,
                   allocations.Allocate(import.id, import.request, caller, caller_gone));
  if (import.domain_xml.empty()) return Imported{record};
  absl::StatusOr<std::string> domain = DomainFor(domains, record, import);
  if (domain.ok()) return Imported{record, *std::move(domain)};
  if (!existed)
    RETURN_IF_ERROR(allocations.Release(import.id, {.leave_tombstone = false}, caller).status());
  return domain.status();
}

}  // namespace gpupart
