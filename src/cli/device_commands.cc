// The commands that take devices out of service and put them back.

#include "gpupart/base/text.h"
#include "gpupart/cli/allocation_view.h"
#include "gpupart/cli/json.h"
#include "gpupart/cli/session.h"
#include "gpupart/cli/wording.h"

namespace gpupart::cli {
namespace {

template <typename Request>
absl::StatusOr<Request> RequestForTarget(const Arguments& arguments) {
  if (arguments.whole_host != arguments.device.empty()) {
    return UsageError("give either a device's address or --host");
  }
  Request request;
  if (arguments.whole_host) {
    request.set_host(true);
  } else {
    request.set_address(arguments.device);
  }
  return request;
}

std::string TargetWords(const Arguments& arguments) {
  return arguments.whole_host ? "the host" : arguments.device;
}

}  // namespace

Outcome RunCordon(const Arguments& arguments, Session& session) {
  ASSIGN_OR_RETURN(auto request, RequestForTarget<v1::CordonRequest>(arguments));
  request.set_reason(arguments.reason);
  const std::string target = TargetWords(arguments);
  ASSIGN_OR_RETURN(const auto response, session.Change(request, "Cordoning " + target));
  return session.Reply(response,
                       absl::StrCat("Cordoned ", target, ": it gets no new allocations.\n"));
}

Outcome RunUncordon(const Arguments& arguments, Session& session) {
  ASSIGN_OR_RETURN(const auto request, RequestForTarget<v1::UncordonRequest>(arguments));
  const std::string target = TargetWords(arguments);
  ASSIGN_OR_RETURN(const auto response, session.Change(request, "Uncordoning " + target));
  return session.Reply(response, absl::StrCat("Uncordoned ", target, ".\n"));
}

Outcome RunReset(const Arguments& arguments, Session& session) {
  v1::ResetDeviceRequest request;
  request.set_address(arguments.device);
  ASSIGN_OR_RETURN(const auto response, session.Change(request, "Resetting " + arguments.device));
  return session.Reply(response, absl::StrCat("Reset ", arguments.device, ".\n\n",
                                              RenderDevices(response.devices())));
}

Outcome RunAcceptBaseline(const Arguments& arguments, Session& session) {
  ASSIGN_OR_RETURN(const auto request, RequestForTarget<v1::AcceptBaselineRequest>(arguments));
  ASSIGN_OR_RETURN(const auto response,
                   session.Change(request, "Reading " + TargetWords(arguments)));
  std::string text;
  for (const std::string& address : response.accepted_addresses())
    absl::StrAppend(&text, "Accepted a new baseline for ", Printable(address), ".\n");
  for (const auto& skipped : response.skipped())
    absl::StrAppend(&text, "Skipped ", Printable(skipped.address() + ": " + skipped.why()), "\n");
  return session.Reply(
      response, text,
      response.accepted_addresses().empty() ? ExitCode::kFailedPrecondition : ExitCode::kOk);
}

Outcome RunReportHealth(const Arguments& arguments, Session& session) {
  auto request = About<v1::ReportHealthRequest>(arguments.allocation_id);
  request.set_gpu(arguments.gpu);
  request.set_xid(arguments.xid.value_or(0));
  request.set_message(arguments.message);
  ASSIGN_OR_RETURN(const auto response, session.Change(request, "Reporting the Xid"));
  return session.Reply(
      response, Printable(absl::StrCat("Noted Xid ", request.xid(), " on ", response.address(),
                                       ". Its health is ", HealthWords(response.health()))) +
                    "\n");
}

}  // namespace gpupart::cli
