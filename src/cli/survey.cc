#include "survey.h"

#include <absl/strings/str_join.h>
#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <future>
#include <map>
#include <set>

#include "gpupart/base/parallel.h"
#include "gpupart/base/text.h"
#include "gpupart/cli/hosts_file.h"
#include "gpupart/cli/session.h"
#include "gpupart/cli/wording.h"
#include "gpupart/client/errors.h"

namespace gpupart::cli {
namespace {

constexpr auto kSurveyTick = std::chrono::milliseconds(200);

std::string ListAddresses(const Candidates& hosts) {
  std::vector<std::string> addresses;
  addresses.reserve(hosts.size());
  for (const Candidate* host : hosts) addresses.push_back(host->address());
  return FirstFew(std::move(addresses));
}

// Lower for a refusal that is likelier to pass by itself.
int Permanence(const Candidate* host) {
  const absl::Status& refusal = host->offer.status();
  return absl::IsResourceExhausted(refusal) ? 0 : IsTransient(refusal) ? 1 : 2;
}

}  // namespace

absl::StatusOr<std::vector<Endpoint>> ReadFleet(const Arguments& arguments,
                                                const GlobalOptions& global) {
  // The usual soft limit is 1,024.
  if (rlimit descriptors{}; getrlimit(RLIMIT_NOFILE, &descriptors) == 0) {
    descriptors.rlim_cur = descriptors.rlim_max;
    setrlimit(RLIMIT_NOFILE, &descriptors);
  }
  return ReadHostsFile(arguments.hosts_file, global.connection);
}

void InParallelShowing(Console& console, const std::string& activity, size_t count,
                       const std::function<void(size_t)>& task,
                       const std::function<void()>& while_waiting) {
  const absl::Time begun = absl::Now();
  const std::future<void> done = std::async(std::launch::async, [&] { InParallel(count, task); });
  while (done.wait_for(kSurveyTick) == std::future_status::timeout) {
    const absl::Duration elapsed = absl::Now() - begun;
    if (elapsed >= kProgressDelay) console.Progress(activity, elapsed);
    while_waiting();
  }
}

bool IsAboutTheId(const absl::Status& status) { return ExitCodeOf(status) == ExitCode::kConflict; }

absl::Status Blame(const Candidate& host, const absl::Status& cause, absl::string_view message) {
  return WithHost(Reworded(cause, message), host.address());
}

absl::Status Blame(const Candidate& host, const absl::Status& cause) {
  return Blame(host, cause, absl::StrCat(host.address(), ": ", cause.message()));
}

absl::Status OnTooManyHosts(const std::string& id, const Candidates& holders, size_t wanted) {
  return NamedError(
      absl::StatusCode::kAlreadyExists, "ON_SEVERAL_HOSTS",
      absl::StrCat("the allocation ", Quote(id), " is on more than ",
                   wanted == 1 ? "one host" : Count(wanted, "host"), ": ", ListAddresses(holders),
                   "; release it where it is not wanted, with --address"));
}

Survey::Survey(v1::AllocateRequest request, const std::vector<Endpoint>& endpoints,
               std::optional<absl::Duration> timeout, Console& console)
    : request_(std::move(request)), timeout_(timeout), console_(console) {
  all_.reserve(endpoints.size());
  for (const Endpoint& endpoint : endpoints)
    hosts_.push_back(&all_.emplace_back(Candidate{.connection = Connection(endpoint)}));
}

absl::Status Survey::Take(bool skip_unreachable) {
  AskAll([this](Candidate& host, absl::Time deadline) { host.silence = Question(host, deadline); });
  RETURN_IF_ERROR(DropSilentHosts(skip_unreachable));
  // Two lines can be one daemon, by two names or by a socket and a port.
  std::set<std::string> seen;
  std::erase_if(hosts_, [&](const Candidate* each) {
    return !each->host.instance_id().empty() && !seen.insert(each->host.instance_id()).second;
  });
  return absl::OkStatus();
}

Candidates Survey::Able() const {
  Candidates able = hosts_;
  std::erase_if(able, [](const Candidate* host) { return !host->offer.ok() || host->existing; });
  std::ranges::stable_sort(able, std::greater(),
                           [](const Candidate* host) { return host->offer->fit_score(); });
  return able;
}

std::optional<absl::Duration> Survey::TimeLeft() const {
  if (!timeout_) return std::nullopt;
  return start_ + *timeout_ - absl::Now();
}

bool Survey::Expired() const {
  return TimeLeft().value_or(absl::InfiniteDuration()) <= absl::ZeroDuration();
}

absl::Time Survey::QuestionDeadline() const {
  return absl::Now() + std::min(kReadLimit, TimeLeft().value_or(absl::InfiniteDuration()) / 3);
}

void Survey::AskAll(const std::function<void(Candidate&, absl::Time)>& ask) const {
  const absl::Time deadline = QuestionDeadline();
  InParallelShowing(console_, "Waiting for the hosts to answer", hosts_.size(),
                    [&](size_t index) { ask(*hosts_[index], deadline); });
}

absl::Status Survey::LookUp(Candidate& host, absl::Time deadline) const {
  const auto answer = host.connection.Call(About<v1::GetAllocationRequest>(id()), deadline);
  host.existing.reset();
  if (answer.ok()) host.existing = answer->allocation();
  const bool absent = HasReason(answer.status(), Reason::kAllocationNotFound);
  return absent ? absl::OkStatus() : answer.status();
}

// An earlier run's call may still be looking at the hardware, and has no record until it is done.
// A preview says so, which is why it goes before the look-up, and must be answered too.
absl::Status Survey::Question(Candidate& host, absl::Time deadline) const {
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

absl::Status Survey::DropSilentHosts(bool skip_unreachable) {
  Candidates silent;
  for (Candidate* host : hosts_) {
    if (HasReason(host->silence, Reason::kInvalidRequest)) return host->silence;
    if (!host->silence.ok()) silent.push_back(host);
  }
  if (silent.empty()) return absl::OkStatus();
  std::erase_if(hosts_, [](const Candidate* host) { return !host->silence.ok(); });
  if (!skip_unreachable || hosts_.empty()) {
    const Candidate& first = *silent.front();
    return Blame(
        first, first.silence,
        absl::StrCat(
            "cannot tell whether ", Quote(id()), " is on ", ListAddresses(silent), ": ",
            first.silence.message(),
            hosts_.empty()
                ? ""
                : ". If it cannot be there, --skip-unreachable goes on with the other hosts"));
  }
  for (const Candidate* host : silent) {
    skipped_.push_back(host->address());
    console_.Note(absl::StrCat("note: skipped ", host->address(), ": ", host->silence.message()));
  }
  return absl::OkStatus();
}

absl::Status Survey::RefuseIfKeyIsTaken(const v1::Network& network) const {
  const std::string key = NetworkWords(network);
  if (key.empty()) return absl::OkStatus();
  const auto verdict_of = [&](Candidate& host, absl::Time deadline) -> absl::Status {
    // Only a request that names the key learns whether the host's config gives it to another
    // tenant.
    v1::AllocateRequest preview = request_;
    preview.set_validate_only(true);
    *preview.mutable_network() = network;
    const absl::Status verdict = host.connection.Call(preview, deadline).status();
    if (HasReason(verdict, Reason::kNetworkInUse)) return verdict;
    ASSIGN_OR_RETURN(const auto list, host.connection.Call(v1::ListAllocationsRequest(), deadline));
    for (const v1::Allocation& other : list.allocations()) {
      const bool own = other.tenant() == request_.tenant() &&
                       (!other.tenant().empty() || other.allocation_id() == id());
      if (own || NetworkWords(other.network()) != key) continue;
      return Error(
          Reason::kNetworkInUse, "tenant ", Quote(other.tenant()), " has ", key,
          " in the allocation ",
          Mention{Quote(other.allocation_id()), {{"holder_allocation_id", other.allocation_id()}}},
          "; use another key, or release that first");
    }
    return absl::OkStatus();
  };
  std::vector<absl::Status> verdicts(all_.size());
  AskAll([&](Candidate& host, absl::Time deadline) {
    verdicts[&host - all_.data()] = verdict_of(host, deadline);
  });
  const auto refusal = std::ranges::find_if_not(verdicts, &absl::Status::ok);
  return refusal == verdicts.end() ? absl::OkStatus()
                                   : Blame(all_[refusal - verdicts.begin()], *refusal);
}

absl::Status Survey::ExplainRefusals(const std::string& lead) const {
  Candidates refusing = hosts_;
  std::erase_if(refusing, [](const Candidate* host) { return host->offer.ok(); });
  if (refusing.empty())
    return UsageError(lead + ", and the hosts file names no other; add some, or ask for fewer");
  std::map<std::string, size_t> reasons;
  for (const Candidate* host : refusing) ++reasons[ReasonText(host->offer.status())];
  const Candidate& example = **std::ranges::min_element(refusing, {}, Permanence);
  const absl::Status& refusal = example.offer.status();
  return Blame(example, refusal,
               absl::StrCat(lead, " (", absl::StrJoin(reasons, ", ", absl::PairFormatter(" on ")),
                            "); ", example.address(), " says: ", refusal.message()));
}

}  // namespace gpupart::cli
