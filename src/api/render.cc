#include <absl/strings/str_join.h>

#include "gpupart/base/status.h"
#include "gpupart/base/text.h"
#include "gpupart/core/reports.h"
#include "gpupart/guest/domain_use.h"
#include "gpupart/guest/guest.h"
#include "gpupart/guest/placement.h"
#include "gpupart/host/domains.h"
#include "gpupart/host/host_status.h"
#include "host_service.h"
#include "requests.h"

namespace gpupart {
namespace {

constexpr uint64_t kMostVmMemoryMib = uint64_t{1} << 30;
constexpr int kMostCells = 128;

absl::StatusOr<VmShape> ParseShape(const v1::VmShape& shape) {
  if (shape.vcpus() > kMaxVcpus || shape.sockets() > kMaxVcpus) {
    return Invalid("a VM has at most ", kMaxVcpus, " vCPUs and sockets; give fewer");
  }
  if (shape.threads_per_core() > 2) {
    return Invalid("threads_per_core is ", shape.threads_per_core(), "; give 1 or 2");
  }
  if (shape.memory_mib() > kMostVmMemoryMib || shape.memory_mib() % 2 != 0) {
    return Invalid("the memory is ", shape.memory_mib(), " MiB; give an even number, up to 1 PiB");
  }
  if (const uint64_t page = shape.huge_page_mib(); page != 0 && page != 2 && page != 1024) {
    return Invalid("the huge page size is ", page, " MiB; give 2 MiB or 1 GiB");
  }
  const bool sized = shape.vcpus() != 0 || shape.sockets() != 0 || shape.threads_per_core() != 0 ||
                     shape.memory_mib() != 0 || shape.huge_page_mib() != 0;
  if (shape.devices_only() && sized) {
    return Invalid(
        "with the devices alone, the CPUs and memory are your own; leave their sizes out");
  }
  if (shape.host_nodes_size() > (shape.devices_only() ? kMostCells : 0)) {
    return Invalid("host nodes go only with the devices alone, and are at most ", kMostCells,
                   "; leave them out, or ask for the devices alone");
  }
  return VmShape{static_cast<int>(shape.vcpus()),
                 static_cast<int>(shape.sockets()),
                 static_cast<int>(shape.threads_per_core()),
                 shape.memory_mib() << 20,
                 shape.huge_page_mib() << 20,
                 shape.devices_only(),
                 {shape.host_nodes().begin(), shape.host_nodes().end()}};
}

bool IsArguments(v1::GuestFormat format) {
  return format == v1::GUEST_FORMAT_QEMU || format == v1::GUEST_FORMAT_CLOUD_HYPERVISOR;
}

absl::Status RefuseWhatWouldBeIgnored(const v1::RenderGuestRequest& request,
                                      const Topology& topology) {
  const bool has_domain = !request.domain_xml().empty();
  if (has_domain && IsArguments(request.format())) {
    return Invalid("this format takes no domain; leave domain_xml out");
  }
  if (has_domain && (request.shape().ByteSizeLong() > 0 || request.for_cloud_hypervisor())) {
    return Invalid("a domain has its own CPUs, memory and hypervisor; set them there");
  }
  const bool is_libvirt = request.format() == v1::GUEST_FORMAT_LIBVIRT;
  if (is_libvirt && request.shape().devices_only()) {
    return Invalid("libvirt cannot take the devices alone; give the domain to add them to");
  }
  if (request.for_cloud_hypervisor() && (is_libvirt || request.format() == v1::GUEST_FORMAT_QEMU)) {
    return Invalid(
        "this format is not for Cloud Hypervisor; choose its own, or leave that option out");
  }
  for (const uint32_t node : request.shape().host_nodes()) {
    if (std::ranges::count(topology.numa_nodes(), static_cast<int>(node), &NumaNode::id) > 0)
      continue;
    return Invalid("this host has no NUMA node ", node, "; see \"gpupartctl topology\"");
  }
  return absl::OkStatus();
}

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
      return RenderQemu(guest);
    case v1::GUEST_FORMAT_CLOUD_HYPERVISOR:
      return RenderCloudHypervisor(guest);
    case v1::GUEST_FORMAT_CDI:
      return RenderCdi(guest);
    default:
      return Invalid("format is missing; use, for instance, GUEST_FORMAT_LIBVIRT");
  }
}

absl::Status RequireHugePages(const Domains& domains, const Guest& guest) {
  ASSIGN_OR_RETURN(const std::vector<HugePageNeed> needs, HugePagesFor(guest));
  const std::vector<std::string> lacks = FindLackOfHugePages(needs, domains.ReadFreeHugePages());
  if (lacks.empty()) return absl::OkStatus();
  return Error(Reason::kTooFewHugePages,
               "the VM could not start: ", absl::StrJoin(lacks, ". And "));
}

absl::Status WarnOfDomain(const Domains& domains, const Allocation& record, const Guest& guest,
                          v1::RenderGuestResponse& response) {
  ASSIGN_OR_RETURN(const DomainUse use, ReadDomainUse(response.content()));
  const bool runs =
      domains.DomainOf(record).value_or(DomainStatus()).state == DomainStatus::State::kRunning;
  for (const std::string& warning :
       domains.WarningsOn(use.placement, runs, record, guest.topology)) {
    response.add_warnings(warning);
  }
  return absl::OkStatus();
}

}  // namespace

PassOptions ParseOptions(const v1::PassOptions& options) {
  return {options.iommufd(), options.peer_to_peer_clique(), !options.no_agent()};
}

absl::Status Render(const Services& to, const Allocation& record, const GuestOptions& options,
                    const v1::RenderGuestRequest& request, v1::RenderGuestResponse& response) {
  const Observation observed = to.observer.Latest();
  ASSIGN_OR_RETURN(const VmShape shape, ParseShape(request.shape()));
  RETURN_IF_ERROR(RefuseWhatWouldBeIgnored(request, *observed.topology));
  ASSIGN_OR_RETURN(Guest guest,
                   to.domains.GuestFor(record, observed, ParseOptions(request.options())));
  guest.shape = shape;
  guest.under_cloud_hypervisor = request.for_cloud_hypervisor();
  guest.packages = options.packages;
  guest.client_program = options.client_program;
  guest.daemon_socket = options.daemon_socket;
  guest.driver_version = options.driver_version;
  if (guest.driver_version.empty())
    guest.driver_version = to.observer.CurrentVersions().drivers["nvidia"];
  if (IsArguments(request.format()) && guest.HasAgent()) {
    const absl::StatusOr<std::string> folder = to.agents.FolderOf(record);
    guest.agent_folder = folder.value_or("");
    if (!folder.ok())
      response.add_warnings(
          absl::StrCat("it has no channel for the agent, since ", folder.status().message()));
  }

  ASSIGN_OR_RETURN(*response.mutable_content(), RenderAs(guest, request));
  const bool is_libvirt = request.format() == v1::GUEST_FORMAT_LIBVIRT;
  if (shape.huge_page != 0 && (is_libvirt || IsArguments(request.format()))) {
    RETURN_IF_ERROR(RequireHugePages(to.domains, guest));
  }
  return is_libvirt ? WarnOfDomain(to.domains, record, guest, response) : absl::OkStatus();
}

}  // namespace gpupart
