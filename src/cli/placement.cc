// `allocate --hosts`: picks one daemon of many.

#include <absl/strings/str_join.h>
#include <absl/time/clock.h>
#include <absl/time/time.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <functional>
#include <future>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "gpupart/base/install_paths.h"
#include "gpupart/base/parallel.h"
#include "gpupart/base/text.h"
#include "gpupart/cli/allocation_view.h"
#include "gpupart/cli/commands.h"
#include "gpupart/cli/console.h"
#include "gpupart/cli/hosts_file.h"
#include "gpupart/cli/json.h"
#include "gpupart/cli/requests.h"
#include "gpupart/cli/session.h"
#include "gpupart/client/endpoint.h"
#include "gpupart/client/errors.h"
#include "gpupart/v1/host_service.pb.h"

namespace gpupart::cli {
namespace {

constexpr auto kPlacementTick = std::chrono::milliseconds(200);
constexpr size_t kMaxHostsNamed = 5;

// One line of the hosts file, and what its daemon has said.
struct Candidate {
  Connection connection;
  // Why it could not say whether it has the id.
  absl::Status silence;
  v1::Host host;
  // Its preview of the request, or else its latest refusal.
  absl::StatusOr<v1::AllocateResponse> offer = absl::UnknownError("it has not been asked");
  std::optional<v1::Allocation> existing;

  std::string address() const { return connection.endpoint().ToString(); }
};

using Candidates = std::vector<Candidate*>;

// Such an error would be as true on any other host.
bool IsAboutTheId(const absl::Status& status) { return ExitCodeOf(status) == ExitCode::kConflict; }

// `cause` with another message, as an error of `host`.
absl::Status Blame(const Candidate& host, const absl::Status& cause, absl::string_view message) {
  return WithHost(NamedError(cause.code(), ReasonText(cause), message), host.address());
}

absl::Status Blame(const Candidate& host, const absl::Status& cause) {
  return Blame(host, cause, absl::StrCat(host.address(), ": ", cause.message()));
}

std::string ListAddresses(const Candidates& hosts) {
  std::vector<std::string> words;
  for (const Candidate* host : hosts) {
    if (words.size() < kMaxHostsNamed) words.push_back(host->address());
  }
  const size_t more = hosts.size() - words.size();
  return absl::StrJoin(words, ", ") + (more > 0 ? absl::StrCat(" and ", more, " more") : "");
}

// Two lines can be one daemon, by two names or by a socket and a port. Only one record has the
// same caller and the same millisecond.
bool HaveOneRecord(const Candidate& left, const Candidate& right) {
  return left.existing && right.existing && left.host.name() == right.host.name() &&
         left.existing->requested_by() == right.existing->requested_by() &&
         left.existing->create_time().seconds() == right.existing->create_time().seconds() &&
         left.existing->create_time().nanos() == right.existing->create_time().nanos();
}

// Lower for a refusal that is likelier to pass by itself.
int Permanence(const Candidate* host) {
  const absl::Status& refusal = host->offer.status();
  return absl::IsResourceExhausted(refusal) ? 0 : IsTransient(refusal) ? 1 : 2;
}

class Placer {
 public:
  Placer(const v1::AllocateRequest& request, const std::vector<Endpoint>& endpoints,
         std::optional<absl::Duration> timeout, bool skip_unreachable, Console& console)
      : request_(request),
        timeout_(timeout),
        skip_unreachable_(skip_unreachable),
        console_(console) {
    all_.reserve(endpoints.size());
    for (const Endpoint& endpoint : endpoints) {
      hosts_.push_back(&all_.emplace_back(Candidate{.connection = Connection(endpoint)}));
    }
  }

  Outcome Run() {
    AskAll([this](Candidate& host, absl::Time deadline) { host.silence = Survey(host, deadline); });
    RETURN_IF_ERROR(DropSilentHosts());
    ASSIGN_OR_RETURN(Candidate* const holder, FindHolder());
    if (holder != nullptr) return Repeat(*holder);
    for (const Candidate* host : hosts_) {
      if (IsAboutTheId(host->offer.status())) return Blame(*host, host->offer.status());
    }
    return TakeBest();
  }

 private:
  const std::string& id() const { return request_.allocation_id(); }

  std::optional<absl::Duration> TimeLeft() const {
    if (!timeout_) return std::nullopt;
    return start_ + *timeout_ - absl::Now();
  }

  // A host that hangs must leave time for the allocation.
  absl::Time QuestionDeadline() const {
    return absl::Now() + std::min(kReadLimit, TimeLeft().value_or(absl::InfiniteDuration()) / 3);
  }

  void AskAll(const std::function<void(Candidate&, absl::Time)>& ask) {
    const absl::Time begun = absl::Now();
    const absl::Time deadline = QuestionDeadline();
    const std::future<void> done = std::async(std::launch::async, [&] {
      InParallel(hosts_.size(), [&](size_t index) { ask(*hosts_[index], deadline); });
    });
    while (done.wait_for(kPlacementTick) == std::future_status::timeout) {
      const absl::Duration elapsed = absl::Now() - begun;
      if (elapsed >= kProgressDelay) console_.Progress("Waiting for the hosts to answer", elapsed);
    }
  }

  absl::Status LookUp(Candidate& host, absl::Time deadline) const {
    const auto answer = host.connection.Call(About<v1::GetAllocationRequest>(id()), deadline);
    host.existing.reset();
    if (answer.ok()) host.existing = answer->allocation();
    const bool absent = HasReason(answer.status(), Reason::kAllocationNotFound);
    return absent ? absl::OkStatus() : answer.status();
  }

  // An earlier run's call may still be looking at the hardware, and has no record until it is done.
  // A preview says so, which is why it goes before the look-up, and must be answered too.
  absl::Status Survey(Candidate& host, absl::Time deadline) const {
    ASSIGN_OR_RETURN(const auto about, host.connection.Call(v1::GetHostRequest(), deadline));
    host.host = about.host();
    v1::AllocateRequest preview = request_;
    preview.set_validate_only(true);
    host.offer = host.connection.Call(preview, deadline);
    const absl::Status verdict = host.offer.status();
    if (IsUnanswered(verdict) || HasReason(verdict, Reason::kTooManyCalls) ||
        HasReason(verdict, Reason::kAllocationWaiting)) {
      return verdict;
    }
    return LookUp(host, deadline);
  }

  absl::Status DropSilentHosts() {
    Candidates silent;
    for (Candidate* host : hosts_) {
      if (HasReason(host->silence, Reason::kInvalidRequest)) return host->silence;
      if (!host->silence.ok()) silent.push_back(host);
    }
    if (silent.empty()) return absl::OkStatus();
    std::erase_if(hosts_, [](const Candidate* host) { return !host->silence.ok(); });
    if (!skip_unreachable_ || hosts_.empty()) {
      const Candidate& first = *silent.front();
      return Blame(first, first.silence,
                   absl::StrCat("cannot tell whether ", Quote(id()), " is on ",
                                ListAddresses(silent), ": ", first.silence.message(),
                                hosts_.empty() ? ""
                                               : ". If it cannot be there, --skip-unreachable goes "
                                                 "on with the other hosts"));
    }
    for (const Candidate* host : silent) {
      skipped_.push_back(host->address());
      console_.Note(absl::StrCat("note: skipped ", host->address(), ": ", host->silence.message()));
    }
    return absl::OkStatus();
  }

  // Null if no host has the id. Neither of two is released, since a VM may be using either.
  absl::StatusOr<Candidate*> FindHolder() const {
    Candidates holders;
    for (Candidate* host : hosts_) {
      const auto same = [host](const Candidate* other) { return HaveOneRecord(*host, *other); };
      if (host->existing && std::ranges::none_of(holders, same)) holders.push_back(host);
    }
    if (holders.size() <= 1) return holders.empty() ? nullptr : holders.front();
    return NamedError(absl::StatusCode::kAlreadyExists, "ON_SEVERAL_HOSTS",
                      absl::StrCat("the allocation ", Quote(id()),
                                   " is on more than one host: ", ListAddresses(holders),
                                   "; release it where it is not wanted, with --address"));
  }

  absl::StatusOr<v1::AllocateResponse> Send(const Candidate& host) {
    if (request_.validate_only()) {
      if (host.host.simulated()) console_.Note(SimulatedNote(host.host));
      return host.offer;
    }
    if (TimeLeft().value_or(absl::InfiniteDuration()) <= absl::ZeroDuration()) {
      return TimedOutError("the time limit passed before it could be asked");
    }
    Session session(host.connection.endpoint(), TimeLeft(), console_);
    return session.Change(request_, absl::StrCat("Allocating ", id(), " on ", host.address()));
  }

  Outcome Report(const Candidate& host, const std::string& why,
                 const v1::AllocateResponse& response) const {
    if (console_.json()) {
      ASSIGN_OR_RETURN(OrderedJson value, ToJson(response));
      value["host"] = {{"address", host.address()}, {"name", host.host.name()}};
      value["skippedHosts"] = skipped_;
      console_.Print(Dump(value));
    } else {
      console_.Print(
          Printable(absl::StrCat("Host: ", host.host.name(), " at ", host.address(), ", ", why)) +
          ".\n" + RenderAllocated(response, request_.validate_only()));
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
    const absl::Status looked = LookUp(host, QuestionDeadline());
    if (looked.ok()) return host.existing ? error : absl::OkStatus();
    return OutcomeUnknownError(
        looked.code(),
        absl::StrCat("the outcome is unknown: gpupartd at ", host.address(), " failed (",
                     error.message(), "), and then did not say whether it kept the id. Repeating ",
                     "the command is safe"));
  }

  // Nothing keeps two runs with one id apart, but the later of them finds the other's record here.
  absl::Status RefuseIfAlsoElsewhere(Candidate& chosen, const v1::Allocation& allocation) {
    if (request_.validate_only()) return absl::OkStatus();
    chosen.existing = allocation;
    AskAll([&](Candidate& host, absl::Time deadline) {
      if (&host != &chosen) host.silence = LookUp(host, deadline);
    });
    for (const Candidate* host : hosts_) {
      if (host->silence.ok()) continue;
      console_.Note(absl::StrCat("note: ", host->address(),
                                 " did not say whether a concurrent run put the id there too"));
    }
    return FindHolder().status();
  }

  Outcome TakeBest() {
    Candidates able = hosts_;
    std::erase_if(able, [](const Candidate* host) { return !host->offer.ok(); });
    std::ranges::stable_sort(able, std::greater(),
                             [](const Candidate* host) { return host->offer->fit_score(); });
    size_t left = able.size();
    for (Candidate* host : able) {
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
    return ExplainRefusals();
  }

  static std::string WhyBest(size_t able) {
    if (able == 1) return "the only host that can take it";
    return absl::StrCat("the best fit of ", able, " hosts that can take it");
  }

  absl::Status ExplainRefusals() const {
    std::map<std::string, size_t> reasons;
    for (const Candidate* host : hosts_) ++reasons[ReasonText(host->offer.status())];
    const Candidate& example = **std::ranges::min_element(hosts_, {}, Permanence);
    const absl::Status& refusal = example.offer.status();
    return Blame(example, refusal,
                 absl::StrCat("no host can take ", Quote(id()), " (",
                              absl::StrJoin(reasons, ", ", absl::PairFormatter(" on ")), "); ",
                              example.address(), " says: ", refusal.message()));
  }

  const v1::AllocateRequest& request_;
  const std::optional<absl::Duration> timeout_;
  // Goes on without the hosts that cannot say whether they have the id.
  const bool skip_unreachable_;
  Console& console_;
  const absl::Time start_ = absl::Now();
  std::vector<Candidate> all_;
  // Those of `all_` that were not skipped.
  Candidates hosts_;
  std::vector<std::string> skipped_;
};

}  // namespace

Outcome RunAllocateOnBestHost(const Arguments& arguments, const GlobalOptions& global,
                              Console& console) {
  // Each host takes a descriptor, and the usual soft limit is 1,024.
  if (rlimit descriptors{}; getrlimit(RLIMIT_NOFILE, &descriptors) == 0) {
    descriptors.rlim_cur = descriptors.rlim_max;
    setrlimit(RLIMIT_NOFILE, &descriptors);
  }
  ASSIGN_OR_RETURN(const auto hosts, ReadHostsFile(arguments.hosts_file, global.connection));
  // What may be asked over TCP is the stricter.
  ASSIGN_OR_RETURN(const auto request,
                   MakeAllocateRequest(arguments, std::ranges::max(hosts, {}, &Endpoint::is_tcp)));
  return Placer(request, hosts, global.timeout, arguments.skip_unreachable, console).Run();
}

}  // namespace gpupart::cli
