#include <absl/strings/str_join.h>
#include <absl/time/clock.h>

#include "gpupart/cli/allocation_view.h"
#include "gpupart/cli/reply.h"
#include "gpupart/cli/wording.h"

namespace gpupart::cli {
namespace {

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

Outcome RunWait(const Arguments& arguments, Session& session) {
  const std::string& id = arguments.allocation_id;
  v1::GetAllocationRequest request;
  request.set_allocation_id(id);
  const absl::Time start = absl::Now();
  std::string obstacle;
  do {
    const auto response = session.Read<v1::GetAllocationResponse>(request);
    if (response.ok()) {
      const v1::Allocation& allocation = response->allocation();
      if (allocation.state() == v1::ALLOCATION_STATE_READY) {
        return Reply(session, *response, id + " is ready.\n" + RenderConditions(allocation));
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

}  // namespace gpupart::cli
