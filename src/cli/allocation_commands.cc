// The commands that make, show and end allocations.

#include "gpupart/base/text.h"
#include "gpupart/cli/allocation_view.h"
#include "gpupart/cli/reply.h"
#include "gpupart/cli/requests.h"

namespace gpupart::cli {
namespace {

using DeviceList = google::protobuf::RepeatedPtrField<v1::Device>;

Outcome ReplyReleased(Session& session, const google::protobuf::Message& response,
                      const std::string& headline, const DeviceList& quarantined) {
  if (quarantined.empty()) return Reply(session, response, headline + ".\n");
  std::string text =
      absl::StrCat(headline, ", but left ", Count(quarantined.size(), "device"), " quarantined:\n");
  for (const v1::Device& device : quarantined) {
    absl::StrAppend(&text, "  ", Printable(device.address() + "  " + device.state_detail()), "\n");
  }
  text += "Once the cause is fixed, `gpupartctl reset ADDR` lifts a quarantine.\n";
  return Reply(session, response, text, ExitCode::kQuarantined);
}

}  // namespace

Outcome RunAllocate(const Arguments& arguments, Session& session) {
  ASSIGN_OR_RETURN(const auto request, MakeAllocateRequest(arguments, session.endpoint()));
  ASSIGN_OR_RETURN(const auto response,
                   arguments.dry_run ? session.Read<v1::AllocateResponse>(request)
                                     : session.Change<v1::AllocateResponse>(
                                           request, "Allocating " + arguments.allocation_id));
  return Reply(session, response, RenderAllocated(response, arguments.dry_run));
}

Outcome RunRelease(const Arguments& arguments, Session& session) {
  const std::string& id = arguments.allocation_id;
  v1::ReleaseRequest request;
  request.set_allocation_id(id);
  request.set_detach_domains(arguments.detach);
  if (arguments.generation) request.set_generation(*arguments.generation);
  ASSIGN_OR_RETURN(const auto response,
                   session.Change<v1::ReleaseResponse>(request, "Releasing " + id));
  std::string headline = "Released " + id;
  if (!response.released()) {
    headline = "Nothing to release: there is no allocation " + id;
    if (arguments.generation) {
      absl::StrAppend(&headline, " of generation ", *arguments.generation, " or older");
    }
  }
  return ReplyReleased(session, response, headline, response.quarantined_devices());
}

Outcome RunList(const Arguments& /*arguments*/, Session& session) {
  ASSIGN_OR_RETURN(const auto response,
                   session.Read<v1::ListAllocationsResponse>(v1::ListAllocationsRequest()));
  return Reply(session, response, RenderAllocationList(response));
}

Outcome RunShow(const Arguments& arguments, Session& session) {
  v1::GetAllocationRequest request;
  request.set_allocation_id(arguments.allocation_id);
  ASSIGN_OR_RETURN(const auto response, session.Read<v1::GetAllocationResponse>(request));
  return Reply(session, response, RenderAllocation(response.allocation()));
}

Outcome RunActivate(const Arguments& arguments, Session& session) {
  v1::ActivatePartitionRequest request;
  request.set_allocation_id(arguments.allocation_id);
  request.set_tenant(arguments.tenant);
  if (arguments.partition_id) request.set_partition_id(*arguments.partition_id);
  ASSIGN_OR_RETURN(const auto response, session.Change<v1::ActivatePartitionResponse>(
                                            request, "Activating " + arguments.allocation_id));
  return Reply(session, response, RenderResult("Activated", response.allocation()));
}

Outcome RunDeactivate(const Arguments& arguments, Session& session) {
  v1::DeactivatePartitionRequest request;
  request.set_allocation_id(arguments.allocation_id);
  ASSIGN_OR_RETURN(const auto response, session.Change<v1::DeactivatePartitionResponse>(
                                            request, "Deactivating " + arguments.allocation_id));
  const std::string& id = arguments.allocation_id;
  return ReplyReleased(session, response,
                       response.released() ? "Deactivated " + id
                                           : "Nothing to deactivate: there is no allocation " + id,
                       response.quarantined_devices());
}

Outcome RunAdopt(const Arguments& arguments, Session& session) {
  ASSIGN_OR_RETURN(const auto request, MakeAdoptRequest(arguments));
  ASSIGN_OR_RETURN(const auto response, session.Change<v1::AdoptResponse>(
                                            request, "Adopting " + arguments.allocation_id));
  return Reply(session, response, RenderResult("Adopted", response.allocation()));
}

Outcome RunRepair(const Arguments& arguments, Session& session) {
  v1::RepairRequest request;
  request.set_allocation_id(arguments.allocation_id);
  request.mutable_addresses()->Assign(arguments.devices.begin(), arguments.devices.end());
  ASSIGN_OR_RETURN(const auto response, session.Change<v1::RepairResponse>(
                                            request, "Repairing " + arguments.allocation_id));
  return Reply(session, response, RenderResult("Repaired", response.allocation()));
}

}  // namespace gpupart::cli
