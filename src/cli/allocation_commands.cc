// The commands that make, show, await and end allocations.

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/time/clock.h>

#include "gpupart/base/text.h"
#include "gpupart/cli/allocation_view.h"
#include "gpupart/cli/arguments.h"
#include "gpupart/cli/commands.h"
#include "gpupart/cli/json.h"
#include "gpupart/cli/requests.h"
#include "gpupart/cli/session.h"
#include "gpupart/cli/wording.h"

namespace gpupart::cli {
namespace {

using DeviceList = google::protobuf::RepeatedPtrField<v1::Device>;

Outcome ReplyReleased(Session& session, const google::protobuf::Message& response,
                      const std::string& headline, const DeviceList& quarantined) {
  if (quarantined.empty()) return session.Reply(response, headline + ".\n");
  std::string text =
      absl::StrCat(headline, ", but left ", Count(quarantined.size(), "device"), " quarantined:\n");
  for (const v1::Device& device : quarantined) {
    absl::StrAppend(&text, "  ", Printable(device.address() + "  " + device.state_detail()), "\n");
  }
  text += "Once the cause is fixed, `gpupartctl reset ADDR` lifts a quarantine.\n";
  return session.Reply(response, text, ExitCode::kQuarantined);
}

constexpr absl::Duration kPollInterval = absl::Milliseconds(250);

// Why an allocation that is not ready is not, or an error if waiting will not help.
absl::StatusOr<std::string> Obstacle(const v1::Allocation& allocation) {
  if (allocation.state() == v1::ALLOCATION_STATE_RELEASING) {
    return Error(Reason::kAllocationReleasing, allocation.allocation_id(), " is being released");
  }
  std::vector<std::string> messages;
  for (const v1::Condition& condition : allocation.conditions()) {
    if (condition.type() == v1::CONDITION_TYPE_DEGRADED) {
      return Error(Reason::kAllocationDegraded, allocation.allocation_id(), " is ",
                   ConditionWords(condition));
    }
    messages.push_back(condition.message());
  }
  return messages.empty() ? "its state is " + Words(allocation.state())
                          : absl::StrJoin(messages, "; ");
}

}  // namespace

Outcome RunAllocate(const Arguments& arguments, Session& session) {
  ASSIGN_OR_RETURN(const auto request, MakeAllocateRequest(arguments, session.endpoint()));
  ASSIGN_OR_RETURN(const auto response,
                   arguments.dry_run
                       ? session.Read(request)
                       : session.Change(request, "Allocating " + arguments.allocation_id));
  return session.Reply(response, RenderAllocated(response, arguments.dry_run));
}

Outcome RunRelease(const Arguments& arguments, Session& session) {
  const std::string& id = arguments.allocation_id;
  auto request = About<v1::ReleaseRequest>(id);
  request.set_detach_domains(arguments.detach);
  if (arguments.generation) request.set_generation(*arguments.generation);
  ASSIGN_OR_RETURN(const auto response, session.Change(request, "Releasing " + id));
  std::string headline = "Released " + id;
  if (!response.released()) {
    headline = "Nothing to release: there is no allocation " + id;
    if (arguments.generation) {
      absl::StrAppend(&headline, " of generation ", *arguments.generation, " or older");
    }
  }
  if (!response.cleaning_devices().empty())
    absl::StrAppend(&headline, "; checks are still running on ",
                    Count(response.cleaning_devices().size(), "device"));
  return ReplyReleased(session, response, headline, response.quarantined_devices());
}

Outcome RunResize(const Arguments& arguments, Session& session) {
  ASSIGN_OR_RETURN(const auto request, MakeResizeRequest(arguments));
  ASSIGN_OR_RETURN(const auto response,
                   arguments.dry_run
                       ? session.Read(request)
                       : session.Change(request, "Resizing " + arguments.allocation_id));
  return session.Reply(response, RenderResult(arguments.dry_run ? "Would resize" : "Resized",
                                              response.allocation(), response.explanation()));
}

Outcome RunUpdate(const Arguments& arguments, Session& session) {
  ASSIGN_OR_RETURN(const auto request, MakeUpdateRequest(arguments));
  ASSIGN_OR_RETURN(const auto response,
                   session.Change(request, "Updating " + arguments.allocation_id));
  return session.Reply(response, RenderAllocation(response.allocation()));
}

Outcome RunList(const Arguments& arguments, Session& session) {
  v1::ListAllocationsRequest request;
  request.set_tenant(arguments.tenant);
  request.mutable_labels()->insert(arguments.labels.begin(), arguments.labels.end());
  ASSIGN_OR_RETURN(auto response, session.Read(request));
  // An older daemon ignores the filters, and a script may release all that is listed.
  auto& all = *response.mutable_allocations();
  all.erase(
      std::remove_if(all.begin(), all.end(),
                     [&](const v1::Allocation& each) {
                       return (!arguments.tenant.empty() && each.tenant() != arguments.tenant) ||
                              (!arguments.labels.empty() && each.labels().empty());
                     }),
      all.end());
  return session.Reply(response, RenderAllocationList(response));
}

Outcome RunShow(const Arguments& arguments, Session& session) {
  const auto request = About<v1::GetAllocationRequest>(arguments.allocation_id);
  ASSIGN_OR_RETURN(const auto response, session.Read(request));
  return session.Reply(response, RenderAllocation(response.allocation()));
}

Outcome RunActivate(const Arguments& arguments, Session& session) {
  auto request = About<v1::ActivatePartitionRequest>(arguments.allocation_id);
  request.set_tenant(arguments.tenant);
  request.mutable_labels()->insert(arguments.labels.begin(), arguments.labels.end());
  if (arguments.partition_id) request.set_partition_id(*arguments.partition_id);
  ASSIGN_OR_RETURN(const auto response,
                   session.Change(request, "Activating " + arguments.allocation_id));
  return session.Reply(response, RenderResult("Activated", response.allocation()));
}

Outcome RunDeactivate(const Arguments& arguments, Session& session) {
  const std::string& id = arguments.allocation_id;
  const auto request = About<v1::DeactivatePartitionRequest>(id);
  ASSIGN_OR_RETURN(const auto response, session.Change(request, "Deactivating " + id));
  return ReplyReleased(session, response,
                       response.released() ? "Deactivated " + id
                                           : "Nothing to deactivate: there is no allocation " + id,
                       response.quarantined_devices());
}

Outcome RunAdopt(const Arguments& arguments, Session& session) {
  ASSIGN_OR_RETURN(const auto request, MakeAdoptRequest(arguments));
  ASSIGN_OR_RETURN(const auto response,
                   session.Change(request, "Adopting " + arguments.allocation_id));
  return session.Reply(response, RenderResult("Adopted", response.allocation()));
}

Outcome RunRepair(const Arguments& arguments, Session& session) {
  auto request = About<v1::RepairRequest>(arguments.allocation_id);
  request.mutable_addresses()->Assign(arguments.devices.begin(), arguments.devices.end());
  ASSIGN_OR_RETURN(const auto response,
                   session.Change(request, "Repairing " + arguments.allocation_id));
  return session.Reply(response, RenderResult("Repaired", response.allocation()));
}

Outcome RunWait(const Arguments& arguments, Session& session) {
  const std::string& id = arguments.allocation_id;
  const auto request = About<v1::GetAllocationRequest>(id);
  const absl::Time start = absl::Now();
  std::string obstacle;
  do {
    const auto response = session.Read(request);
    if (response.ok()) {
      const v1::Allocation& allocation = response->allocation();
      if (allocation.state() == v1::ALLOCATION_STATE_READY) {
        return session.Reply(*response, id + " is ready.\n" + RenderConditions(allocation));
      }
      ASSIGN_OR_RETURN(obstacle, Obstacle(allocation));
    } else if (!IsTransient(response.status())) {
      return response.status();
    } else if (obstacle.empty() || !absl::IsDeadlineExceeded(response.status())) {
      // A poll that the time limit cuts short must not hide what the wait was for.
      obstacle = std::string(response.status().message());
    }
    session.console().Progress(absl::StrCat("Waiting for ", id, ": ", obstacle),
                               absl::Now() - start);
    absl::SleepFor(kPollInterval);
  } while (!session.Expired());
  return TimedOutError(absl::StrCat(id, " was not ready in time: ", obstacle));
}

Outcome RunRender(const Arguments& arguments, Session& session) {
  ASSIGN_OR_RETURN(const auto request, MakeRenderRequest(arguments));
  ASSIGN_OR_RETURN(const auto response, session.Read(request));
  for (const std::string& warning : response.warnings()) {
    session.console().Note("warning about the VM: " + warning);
  }
  return session.Reply(response, response.content());
}

}  // namespace gpupart::cli
