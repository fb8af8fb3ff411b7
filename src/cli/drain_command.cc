#include <absl/time/clock.h>

#include "gpupart/base/text.h"
#include "gpupart/cli/arguments.h"
#include "gpupart/cli/commands.h"
#include "gpupart/cli/console.h"
#include "gpupart/cli/session.h"
#include "gpupart/cli/table.h"
#include "gpupart/cli/wording.h"

namespace gpupart::cli {
namespace {

constexpr absl::Duration kDrainPollInterval = absl::Seconds(1);

std::string RenderOccupants(const v1::DrainHostResponse& state) {
  const std::string cordon = state.cordoned() ? "The host is cordoned" : "The host is not cordoned";
  if (state.empty()) return cordon + ", and empty.\n";
  Table table({"ID", "TENANT", "DOMAIN", "CAN MOVE"});
  for (const auto& each : state.occupants())
    table.AddRow({each.allocation_id(), each.tenant(), each.domain(),
                  each.live() ? "live" : "cold: " + each.cold_reason()});
  std::string text = cordon + ". Still on it:\n" + table.RenderSection();
  for (const v1::Device& device : state.foreign_devices())
    text += Printable(device.address() + " is " + device.state_detail()) + "\n";
  return text;
}

std::string WhoIsLeft(const v1::DrainHostResponse& state) {
  std::vector<std::string> names;
  for (const auto& each : state.occupants()) names.push_back(each.allocation_id());
  for (const v1::Device& device : state.foreign_devices())
    names.push_back("the VM on " + device.address());
  return FirstFew(std::move(names));
}

}  // namespace

Outcome RunDrain(const Arguments& arguments, Session& session) {
  v1::DrainHostRequest request;
  request.set_reason(arguments.reason);
  request.set_validate_only(arguments.dry_run);
  ASSIGN_OR_RETURN(auto state, arguments.dry_run ? session.Read(request)
                                                 : session.Change(request, "Cordoning the host"));
  if (arguments.dry_run || arguments.no_wait || state.empty())
    return session.Reply(state, RenderOccupants(state));
  Console& console = session.console();
  if (!console.json()) console.Print(RenderOccupants(state));

  // Cordoning again would overrule an operator who has called the drain off.
  request.set_validate_only(true);
  for (const absl::Time start = absl::Now(); state.cordoned() && !state.empty();) {
    console.Progress("Waiting for " + WhoIsLeft(state), absl::Now() - start);
    absl::SleepFor(kDrainPollInterval);
    if (session.Expired())
      return TimedOutError("the host stays cordoned, and was not empty in time: it still has " +
                           WhoIsLeft(state));
    const auto now = session.Read(request);
    if (now.ok()) state = *now;
    if (!now.ok() && !IsTransient(now.status())) return now.status();
  }
  if (state.cordoned()) return session.Reply(state, RenderOccupants(state));
  return NamedError(
      absl::StatusCode::kFailedPrecondition, "CORDON_LIFTED",
      "someone has lifted the host's cordon; if it is still to be drained, run this again");
}

}  // namespace gpupart::cli
