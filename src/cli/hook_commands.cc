// The commands that libvirt and the container runtime run.

#include <absl/strings/match.h>
#include <absl/time/clock.h>

#include "gpupart/base/json.h"
#include "gpupart/cli/arguments.h"
#include "gpupart/cli/commands.h"
#include "gpupart/cli/session.h"
#include "gpupart/guest/guest.h"

namespace gpupart::cli {
namespace {

constexpr absl::Duration kDefaultLimit = absl::Minutes(5);
constexpr absl::Duration kHookPollInterval = absl::Milliseconds(250);

bool IsAboutToStart(const Arguments& arguments) {
  const std::string& operation = arguments.hook_operation;
  return arguments.hook_suboperation == "begin" &&
         (operation == "prepare" || operation == "migrate" || operation == "restore");
}

}  // namespace

Outcome RunLibvirtHook(const Arguments& arguments, Session& session) {
  if (!IsAboutToStart(arguments)) return ExitCode::kOk;
  v1::CheckDomainRequest request;
  ASSIGN_OR_RETURN(*request.mutable_domain_xml(), ReadInput("-"));
  // The bare word also finds <interface type='hostdev'>.
  if (!absl::StrContains(request.domain_xml(), "hostdev")) return ExitCode::kOk;
  const bool ours = absl::StrContains(request.domain_xml(), kDomainMetadataNamespace);

  std::string obstacle;
  bool told_to_wait = false;
  do {
    const absl::Status status = session.ReadQuietly(request).status();
    if (status.ok()) return ExitCode::kOk;
    if (!IsTransient(status)) return status;
    // An outage must not stop other VMs, unless the daemon has already told this one to wait.
    if (!ours && !told_to_wait && IsUnanswered(status)) return ExitCode::kOk;
    told_to_wait |= HasReason(status, Reason::kAllocationWaiting);
    // A poll that the time limit cuts short must not hide what the wait was for.
    if (obstacle.empty() || !absl::IsDeadlineExceeded(status)) {
      obstacle = std::string(status.message());
    }
    absl::SleepFor(kHookPollInterval);
  } while (!session.Expired(kDefaultLimit));
  return TimedOutError(absl::StrCat(arguments.domain, " may not start yet: ", obstacle));
}

Outcome RunContainerHook(const Arguments& arguments, Session& session) {
  ASSIGN_OR_RETURN(const std::string text, ReadInput("-"));
  // Only the top level is kept, so that no nesting costs anything.
  const auto top_level = [](int depth, Json::parse_event_t, const Json&) { return depth <= 1; };
  const Json state = Json::parse(text, top_level, /*allow_exceptions=*/false);
  if (!state.is_object() || !state.contains("pid") || !state["pid"].is_number_unsigned() ||
      state["pid"].get<uint64_t>() > UINT32_MAX) {
    return UsageError("standard input must be a container's OCI state, with its \"pid\"");
  }
  auto request = About<v1::TrackContainerRequest>(arguments.allocation_id);
  request.set_pid(state["pid"].get<uint32_t>());
  request.set_mig_uuid(arguments.mig_uuid);
  if (arguments.created_unix_ms) request.set_create_unix_ms(*arguments.created_unix_ms);
  if (arguments.prepared_unix_ms) request.set_prepare_unix_ms(*arguments.prepared_unix_ms);
  RETURN_IF_ERROR(session.Change(request, "Recording the container").status());
  return ExitCode::kOk;
}

}  // namespace gpupart::cli
