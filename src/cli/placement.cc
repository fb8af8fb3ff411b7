// `allocate --hosts`: picks one daemon of many.

#include <absl/time/clock.h>
#include <absl/time/time.h>

#include <algorithm>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "gpupart/base/text.h"
#include "gpupart/cli/allocation_view.h"
#include "gpupart/cli/commands.h"
#include "gpupart/cli/console.h"
#include "gpupart/cli/json.h"
#include "gpupart/cli/requests.h"
#include "gpupart/cli/session.h"
#include "gpupart/cli/wording.h"
#include "gpupart/client/endpoint.h"
#include "gpupart/client/errors.h"
#include "gpupart/v1/host_service.pb.h"
#include "survey.h"

namespace gpupart::cli {
namespace {

// An older daemon gives no instance id, but only one record has the same caller and millisecond.
bool HaveOneRecord(const Candidate& left, const Candidate& right) {
  return left.existing && right.existing && left.host.name() == right.host.name() &&
         left.existing->requested_by() == right.existing->requested_by() &&
         left.existing->create_time().seconds() == right.existing->create_time().seconds() &&
         left.existing->create_time().nanos() == right.existing->create_time().nanos();
}

class Placer {
 public:
  Placer(const Survey& survey, Console& console) : survey_(survey), console_(console) {}

  Outcome Run() {
    ASSIGN_OR_RETURN(Candidate* const holder, FindHolder());
    if (holder != nullptr) return Repeat(*holder);
    for (const Candidate* host : survey_.hosts()) {
      if (IsAboutTheId(host->offer.status())) return Blame(*host, host->offer.status());
    }
    return TakeBest();
  }

 private:
  const std::string& id() const { return survey_.id(); }

  // Null if no host has the id. Neither of two is released, since a VM may be using either.
  absl::StatusOr<Candidate*> FindHolder() const {
    Candidates holders;
    for (Candidate* host : survey_.hosts()) {
      const auto same = [host](const Candidate* other) { return HaveOneRecord(*host, *other); };
      if (host->existing && std::ranges::none_of(holders, same)) holders.push_back(host);
    }
    if (holders.size() <= 1) return holders.empty() ? nullptr : holders.front();
    return OnTooManyHosts(id(), holders, 1);
  }

  absl::StatusOr<v1::AllocateResponse> Send(const Candidate& host) {
    if (survey_.request().validate_only()) {
      if (host.host.simulated()) console_.Note(SimulatedNote(host.host));
      return host.offer;
    }
    if (survey_.Expired()) {
      return TimedOutError("the time limit passed before it could be asked");
    }
    Session session(host.connection.endpoint(), survey_.TimeLeft(), console_);
    return session.Change(survey_.request(),
                          absl::StrCat("Allocating ", id(), " on ", host.address()));
  }

  Outcome Report(const Candidate& host, const std::string& why,
                 const v1::AllocateResponse& response) const {
    if (console_.json()) {
      ASSIGN_OR_RETURN(OrderedJson value, ToJson(response));
      value["host"] = {{"address", host.address()}, {"name", host.host.name()}};
      value["skippedHosts"] = survey_.skipped();
      console_.Print(Dump(value));
    } else {
      console_.Print(HostHeading(host.host, host.address()) + ", " + Printable(why) + ".\n" +
                     RenderAllocated(response, survey_.request().validate_only()));
    }
    return ExitCode::kOk;
  }

  absl::Status Stop(const Candidate& host, const absl::Status& error) const {
    if (ExitCodeOf(error) != ExitCode::kOutcomeUnknown) return Blame(host, error);
    return Blame(host, error,
                 absl::StrCat(error.message(), ", unless --skip-unreachable skips that host"));
  }

  // In whatever state the allocation is there, only that daemon can say what a repeat means.
  Outcome Repeat(const Candidate& holder) {
    const auto response = Send(holder);
    if (!response.ok()) return Stop(holder, response.status());
    return Report(holder, "which has it already", *response);
  }

  // OK if, after `error`, the host is known to be without the id; otherwise what ends the command.
  absl::Status ConfirmRefusal(Candidate& host, const absl::Status& error) const {
    if (ExitCodeOf(error) == ExitCode::kOutcomeUnknown || IsAboutTheId(error)) return error;
    // With these the request was never sent, or never let in.
    if (IsUnanswered(error) || HasReason(error, Reason::kShuttingDown) ||
        HasReason(error, Reason::kTooManyCalls)) {
      return absl::OkStatus();
    }
    // A failure can leave a record, as when the disk is too full to note the rollback.
    const absl::Status looked = survey_.LookUp(host, survey_.QuestionDeadline());
    if (looked.ok()) return host.existing ? error : absl::OkStatus();
    return OutcomeUnknownError(
        looked.code(),
        absl::StrCat("the outcome is unknown: gpupartd at ", host.address(), " failed (",
                     error.message(), "), and then did not say whether it kept the id. Repeating ",
                     "the command is safe"));
  }

  // Nothing keeps two runs with one id apart, but the later of them finds the other's record here.
  absl::Status RefuseIfAlsoElsewhere(Candidate& chosen, const v1::Allocation& allocation) {
    if (survey_.request().validate_only()) return absl::OkStatus();
    chosen.existing = allocation;
    survey_.AskAll([&](Candidate& host, absl::Time deadline) {
      if (&host != &chosen) host.silence = survey_.LookUp(host, deadline);
    });
    for (const Candidate* host : survey_.hosts()) {
      if (host->silence.ok()) continue;
      console_.Note(absl::StrCat("note: ", host->address(),
                                 " did not say whether a concurrent run put the id there too"));
    }
    return FindHolder().status();
  }

  Outcome TakeBest() {
    const Candidates able = survey_.Able();
    size_t left = able.size();
    for (Candidate* host : able) {
      RETURN_IF_ERROR(survey_.RefuseIfKeyIsTaken(host->offer->allocation().network()));
      const auto response = Send(*host);
      if (response.ok()) {
        RETURN_IF_ERROR(RefuseIfAlsoElsewhere(*host, response->allocation()));
        return Report(*host, WhyBest(left), *response);
      }
      const absl::Status& error = response.status();
      if (absl::IsDeadlineExceeded(error)) return Stop(*host, error);
      const absl::Status confirmed = ConfirmRefusal(*host, error);
      if (!confirmed.ok()) return Stop(*host, confirmed);
      console_.Note(absl::StrCat("note: passed over ", host->address(), ": ", error.message()));
      host->offer = error;
      --left;
    }
    return survey_.ExplainRefusals("no host can take " + Quote(id()));
  }

  static std::string WhyBest(size_t able) {
    if (able == 1) return "the only host that can take it";
    return absl::StrCat("the best fit of ", able, " hosts that can take it");
  }

  const Survey& survey_;
  Console& console_;
};

}  // namespace

Outcome RunAllocateOnBestHost(const Arguments& arguments, const GlobalOptions& global,
                              Console& console) {
  ASSIGN_OR_RETURN(const auto hosts, ReadFleet(arguments, global));
  // What may be asked over TCP is the stricter.
  ASSIGN_OR_RETURN(const auto request,
                   MakeAllocateRequest(arguments, std::ranges::max(hosts, {}, &Endpoint::is_tcp)));
  Survey survey(request, hosts, global.timeout, console);
  RETURN_IF_ERROR(survey.Take(arguments.skip_unreachable));
  return Placer(survey, console).Run();
}

}  // namespace gpupart::cli
