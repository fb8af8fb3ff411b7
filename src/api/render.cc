#include "gpupart/base/status.h"
#include "gpupart/core/reports.h"
#include "gpupart/guest/guest.h"
#include "gpupart/host/domains.h"
#include "gpupart/host/host_status.h"
#include "host_service.h"
#include "requests.h"

namespace gpupart {
namespace {

absl::StatusOr<std::string> RenderAs(const Guest& guest, const v1::RenderGuestRequest& request) {
  const std::string& domain = request.domain_xml();
  switch (request.format()) {
    case v1::GUEST_FORMAT_LIBVIRT:
      return RenderLibvirt(guest, domain);
    case v1::GUEST_FORMAT_NCCL:
      return RenderNcclTopology(guest, domain);
    case v1::GUEST_FORMAT_CLOUD_INIT:
      return RenderCloudInit(guest, domain);
    case v1::GUEST_FORMAT_QEMU:
    case v1::GUEST_FORMAT_CLOUD_HYPERVISOR:
      if (!domain.empty()) return Invalid("this format takes no domain; leave domain_xml out");
      return request.format() == v1::GUEST_FORMAT_QEMU ? RenderQemu(guest)
                                                       : RenderCloudHypervisor(guest);
    case v1::GUEST_FORMAT_CDI:
      return RenderCdi(guest);
    default:
      return Invalid("format is missing; use, for instance, GUEST_FORMAT_LIBVIRT");
  }
}

}  // namespace

absl::StatusOr<std::string> Render(const Allocation& record, const Observer& observer,
                                   const GuestOptions& options,
                                   const v1::RenderGuestRequest& request) {
  const Observation observed = observer.Latest();
  ASSIGN_OR_RETURN(Guest guest, GuestFor(record, observed));
  guest.packages = options.packages;
  guest.client_program = options.client_program;
  guest.daemon_socket = options.daemon_socket;
  guest.driver_version = options.driver_version;
  if (guest.driver_version.empty())
    guest.driver_version = observer.CurrentVersions().drivers["nvidia"];
  return RenderAs(guest, request);
}

}  // namespace gpupart
