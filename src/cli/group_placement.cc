// `allocate --hosts --host-count`: one allocation on each of several hosts, or on none.
//
// Each part is first only held, with a label and a short ttl, and is confirmed once all are there.
// The work runs in a process of its own, which gives the parts back if the command is killed. If
// that one dies too, the ttl does. A repeat can overlap with that process, so each run writes its
// own name into the label, and confirms or gives back only what still has it.

#include <absl/strings/str_join.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <deque>
#include <map>
#include <nlohmann/json.hpp>
#include <random>

#include "gpupart/base/parallel.h"
#include "gpupart/base/text.h"
#include "gpupart/base/unique_fd.h"
#include "gpupart/cli/allocation_view.h"
#include "gpupart/cli/commands.h"
#include "gpupart/cli/json.h"
#include "gpupart/cli/requests.h"
#include "gpupart/cli/session.h"
#include "gpupart/cli/wording.h"
#include "survey.h"

namespace gpupart::cli {
namespace {

constexpr char kPendingLabel[] = "gpupart/pending";
// The value in every run's request, which must equal the last.
constexpr char kUnclaimed[] = "true";
constexpr absl::Duration kHold = absl::Minutes(1);
constexpr absl::Duration kRenewalInterval = absl::Seconds(10);
constexpr absl::Duration kRetryPause = absl::Milliseconds(250);

// Repeats a call through a restart of its daemon.
template <typename Request>
absl::StatusOr<ResponseTo<Request>> Insist(Candidate& host, const Request& request,
                                           absl::Duration limit) {
  for (const absl::Time give_up = absl::Now() + kReadLimit;; absl::SleepFor(kRetryPause)) {
    auto answer = host.connection.Call(request, absl::Now() + limit);
    if (!IsTransient(answer.status()) || absl::Now() >= give_up) return answer;
  }
}

// Empty once it is confirmed.
std::string HolderOf(const v1::Allocation& allocation) {
  return allocation.labels().contains(kPendingLabel) ? allocation.labels().at(kPendingLabel) : "";
}

// A host that has the id, or has been asked to take it.
struct GroupPart {
  explicit GroupPart(Candidate& on) : host(on) {}

  Candidate& host;
  // An earlier run has confirmed it, so a VM may be using it.
  bool was_confirmed = false;
  std::atomic<bool> held = false;
  // Whether this run may have confirmed it.
  bool confirming = false;
};

class GroupPlacer {
 public:
  // `lifeline` becomes readable when the command has been killed.
  GroupPlacer(const Survey& survey, const Arguments& arguments, int lifeline, Console& console)
      : survey_(survey), arguments_(arguments), lifeline_(lifeline), console_(console) {}

  Outcome Run() {
    RETURN_IF_ERROR(Plan());
    if (arguments_.dry_run) return Report();
    absl::Status status = Hold();
    // Another tenant may have taken the key meanwhile.
    if (status.ok()) status = survey_.RefuseIfKeyIsTaken(network_);
    if (status.ok()) status = StillWanted();
    if (status.ok()) status = Confirm();
    return status.ok() ? Report() : RollBack(status);
  }

 private:
  size_t wanted() const { return arguments_.host_count.value_or(1); }

  absl::Status StillWanted() const {
    pollfd hang_up{lifeline_, POLLIN, 0};
    if (poll(&hang_up, 1, 0) > 0)
      return NamedError(absl::StatusCode::kCancelled, "INTERRUPTED", "the command was ended");
    return survey_.Expired() ? TimedOutError("the time limit passed") : absl::OkStatus();
  }

  absl::Status Plan() {
    Candidates holders;
    for (Candidate* host : survey_.hosts()) {
      const absl::Status verdict = host->offer.status();
      if (IsAboutTheId(verdict) || (host->existing && !verdict.ok())) return Blame(*host, verdict);
      if (host->existing) holders.push_back(host);
      if (verdict.ok() && host->host.instance_id().empty())
        host->offer = Error(Reason::kUnsupported, "its daemon is too old to take part; upgrade it");
    }
    if (holders.size() > wanted()) return OnTooManyHosts(survey_.id(), holders, wanted());
    spare_ = survey_.Able();
    network_ = holders.empty() ? CommonestNetwork() : holders.front()->existing->network();
    if (survey_.request().has_network()) network_ = survey_.request().network();
    RETURN_IF_ERROR(survey_.RefuseIfKeyIsTaken(network_));
    for (Candidate* host : spare_) RefuseIfInAnotherNetwork(*host);
    std::erase_if(spare_, [](const Candidate* host) { return !host->offer.ok(); });
    for (Candidate* host : holders) parts_.emplace_back(*host);
    return ChooseMore();
  }

  // Each host's config gives the tenant a key, and they need not agree.
  v1::Network CommonestNetwork() const {
    std::map<std::string, size_t> counts;
    for (const Candidate* host : spare_)
      ++counts[NetworkWords(host->offer->allocation().network())];
    const auto best = std::ranges::max_element(spare_, {}, [&](const Candidate* host) {
      return counts[NetworkWords(host->offer->allocation().network())];
    });
    return best == spare_.end() ? v1::Network() : (*best)->offer->allocation().network();
  }

  void RefuseIfInAnotherNetwork(Candidate& host) const {
    const std::string own = NetworkWords(host.offer->allocation().network());
    if (own == NetworkWords(network_)) return;
    host.offer = Error(Reason::kNetworkNotAllowed, "it puts the tenant in ",
                       own.empty() ? "no network" : own,
                       ", unlike the other hosts; give the tenant the same key in every config");
  }

  // Those that have an offer, or the allocation.
  std::vector<GroupPart*> Members() {
    std::vector<GroupPart*> members;
    for (GroupPart& part : parts_) {
      if (part.host.offer.ok()) members.push_back(&part);
    }
    return members;
  }

  absl::Status ChooseMore() {
    const size_t chosen = Members().size();
    if (chosen + spare_.size() < wanted()) {
      return survey_.ExplainRefusals(absl::StrCat(Quote(survey_.id()), " needs ",
                                                  Count(wanted(), "host"), ", but only ",
                                                  chosen + spare_.size(), " can take it"));
    }
    for (size_t count = chosen; count < wanted(); ++count) {
      parts_.emplace_back(*spare_.front());
      spare_.erase(spare_.begin());
    }
    return absl::OkStatus();
  }

  template <typename Request>
  Request IfHeldBy(const std::string& run) const {
    auto request = About<Request>(survey_.id());
    (*request.mutable_if_labels())[kPendingLabel] = run;
    return request;
  }

  v1::UpdateAllocationRequest TakeOverFrom(const std::string& run) const {
    auto request = IfHeldBy<v1::UpdateAllocationRequest>(run);
    (*request.mutable_set_labels())[kPendingLabel] = run_;
    SetDuration(kHold, *request.mutable_ttl());
    return request;
  }

  // So that a quick host does not give its part up while a slow one is still at work.
  void RenewHolds() {
    if (absl::Now() < renewed_ + kRenewalInterval) return;
    renewed_ = absl::Now();
    InParallel(parts_.size(), [&](size_t index) {
      GroupPart& part = parts_[index];
      if (part.held && !part.was_confirmed)
        part.host.connection.Call(TakeOverFrom(run_), renewed_ + kRenewalInterval).IgnoreError();
    });
  }

  absl::StatusOr<v1::AllocateResponse> TryToHold(GroupPart& part, absl::Time deadline) const {
    Connection& connection = part.host.connection;
    ASSIGN_OR_RETURN(v1::AllocateResponse made, connection.Call(survey_.request(), deadline));
    const std::string holder = HolderOf(made.allocation());
    part.was_confirmed = holder.empty();
    if (part.was_confirmed || !StillWanted().ok()) return made;
    v1::UpdateAllocationRequest claim = TakeOverFrom(holder);
    // A restart of its daemon has ended it.
    if (!made.allocation().has_expire_time()) claim.clear_ttl();
    RETURN_IF_ERROR(connection.Call(claim, deadline).status());
    return made;
  }

  void HoldPart(GroupPart& part, absl::Time deadline) const {
    // An earlier run may be giving the part back just now.
    for (bool again = true; again;) {
      const absl::Status error = (part.host.offer = TryToHold(part, deadline)).status();
      again = (HasReason(error, Reason::kAllocationReleasing) ||
               HasReason(error, Reason::kAllocationNotFound) ||
               HasReason(error, Reason::kLabelsDiffer)) &&
              StillWanted().ok();
      if (again) absl::SleepFor(kRetryPause);
    }
    part.held = part.host.offer.ok();
  }

  absl::Status Hold() {
    while (true) {
      std::vector<GroupPart*> due = Members();
      std::erase_if(due, [](const GroupPart* part) { return part->held.load(); });
      if (due.empty()) return absl::OkStatus();
      RETURN_IF_ERROR(StillWanted());
      const absl::Time deadline = absl::Now() + survey_.TimeLeft().value_or(kChangeLimit);
      InParallelShowing(
          console_, absl::StrCat("Allocating ", survey_.id(), " on ", Count(due.size(), "host")),
          due.size(), [&](size_t index) { HoldPart(*due[index], deadline); },
          [this] { RenewHolds(); });
      for (const GroupPart* part : due) {
        Candidate& host = part->host;
        const absl::Status error = host.offer.status();
        // Its config may have been reloaded since its preview.
        if (error.ok()) RefuseIfInAnotherNetwork(host);
        if (host.offer.ok()) continue;
        // No other host may take the place of one that could be left with the id.
        if (error.ok() || IsUnanswered(error) ||
            !survey_.LookUp(host, survey_.QuestionDeadline()).ok() || host.existing ||
            IsAboutTheId(error))
          return Blame(host, host.offer.status());
        console_.Note(absl::StrCat("note: passed over ", host.address(), ": ", error.message()));
      }
      RETURN_IF_ERROR(ChooseMore());
    }
  }

  absl::Status Confirm() {
    auto request = IfHeldBy<v1::UpdateAllocationRequest>(run_);
    request.add_remove_labels(kPendingLabel);
    request.set_remove_ttl(!arguments_.ttl);
    if (arguments_.ttl) SetDuration(*arguments_.ttl, *request.mutable_ttl());
    const std::vector<GroupPart*> members = Members();
    std::vector<absl::Status> results(members.size());
    InParallelShowing(console_, "Confirming " + survey_.id(), members.size(), [&](size_t index) {
      GroupPart& part = *members[index];
      if (part.was_confirmed) return;
      part.confirming = true;
      const auto answer = Insist(part.host, request, kReadLimit);
      // The answer to a first try may have been lost.
      const bool done = answer.ok() || HasReason(answer.status(), Reason::kLabelsDiffer);
      if (done && survey_.LookUp(part.host, absl::Now() + kReadLimit).ok() && part.host.existing &&
          HolderOf(*part.host.existing).empty()) {
        *part.host.offer->mutable_allocation() = *part.host.existing;
      } else if (!answer.ok()) {
        results[index] = Blame(part.host, answer.status());
      }
    });
    const auto failure = std::ranges::find_if_not(results, &absl::Status::ok);
    return failure == results.end() ? absl::OkStatus() : *failure;
  }

  absl::Status GiveBack(GroupPart& part) const {
    if (part.was_confirmed) return absl::OkStatus();
    const auto found = Insist(part.host, About<v1::GetAllocationRequest>(survey_.id()), kReadLimit);
    if (HasReason(found.status(), Reason::kAllocationNotFound)) return absl::OkStatus();
    RETURN_IF_ERROR(found.status());
    const std::string holder = HolderOf(found->allocation());
    if (holder == run_ || holder == kUnclaimed)
      return Insist(part.host, IfHeldBy<v1::ReleaseRequest>(holder), kChangeLimit).status();
    if (!holder.empty() || !part.confirming) return absl::OkStatus();
    return Insist(part.host, About<v1::ReleaseRequest>(survey_.id()), kChangeLimit).status();
  }

  absl::Status RollBack(const absl::Status& cause) {
    std::vector<absl::Status> results(parts_.size());
    InParallelShowing(console_, "Giving " + survey_.id() + " back", parts_.size(),
                      [&](size_t index) { results[index] = GiveBack(parts_[index]); });
    for (size_t index = 0; index < parts_.size(); ++index) {
      if (results[index].ok()) continue;
      const Candidate& host = parts_[index].host;
      return WithHost(OutcomeUnknownError(
                          results[index].code(),
                          absl::StrCat(cause.message(), ". Then ", host.address(),
                                       " did not give its part back (", results[index].message(),
                                       "); repeat the command, or run \"gpupartctl release ",
                                       survey_.id(), "\" with the same --hosts")),
                      host.address());
    }
    return Reworded(
        cause, absl::StrCat(cause.message(), ". All that this command had taken was given back"));
  }

  Outcome Report() {
    OrderedJson all = OrderedJson::array();
    std::vector<std::string> sections;
    for (const GroupPart* part : Members()) {
      const Candidate& host = part->host;
      v1::AllocateResponse response = *host.offer;
      response.mutable_allocation()->mutable_labels()->erase(kPendingLabel);
      if (host.host.simulated()) console_.Note(SimulatedNote(host.host));
      ASSIGN_OR_RETURN(const OrderedJson fields, ToJson(response));
      all.emplace_back(OrderedJson{{"address", host.address()}, {"name", host.host.name()}})
          .update(fields);
      sections.push_back(HostHeading(host.host, host.address()) + "\n" +
                         RenderAllocated(response, arguments_.dry_run));
    }
    console_.Print(console_.json() ? Dump({{"hosts", all}, {"skippedHosts", survey_.skipped()}})
                                   : absl::StrJoin(sections, "\n"));
    return ExitCode::kOk;
  }

  const Survey& survey_;
  const Arguments& arguments_;
  const int lifeline_;
  Console& console_;
  const std::string run_ = absl::StrCat(absl::Hex(std::random_device()()), "-", getpid());
  v1::Network network_;
  std::deque<GroupPart> parts_;
  // Able hosts that have not been chosen, the best first.
  Candidates spare_;
  absl::Time renewed_ = absl::InfinitePast();
};

Outcome OutcomeOfWorker(pid_t worker) {
  int status = 0;
  while (waitpid(worker, &status, 0) < 0 && errno == EINTR) continue;
  if (WIFEXITED(status)) return static_cast<ExitCode>(WEXITSTATUS(status));
  return OutcomeUnknownError(absl::StatusCode::kUnknown,
                             "the outcome is unknown: the process that did the work was killed. "
                             "Repeating the command is safe, and gives the result");
}

}  // namespace

Outcome RunAllocateOnSeveralHosts(const Arguments& arguments, const GlobalOptions& global,
                                  Console& console) {
  ASSIGN_OR_RETURN(const auto hosts, ReadFleet(arguments, global));
  // What may be asked over TCP is the stricter.
  ASSIGN_OR_RETURN(auto request,
                   MakeAllocateRequest(arguments, std::ranges::max(hosts, {}, &Endpoint::is_tcp)));
  (*request.mutable_labels())[kPendingLabel] = kUnclaimed;
  SetDuration(kHold, *request.mutable_ttl());

  // A caller that ignores this signal would leave no exit status to collect.
  signal(SIGCHLD, SIG_DFL);
  int ends[2] = {-1, -1};
  const pid_t worker = pipe2(ends, O_CLOEXEC) == 0 ? fork() : -1;
  if (worker < 0) return FileError(ErrnoError(errno, "cannot start a process").message());
  const UniqueFd lifeline(ends[0]);
  UniqueFd held_by_the_command(ends[1]);
  if (worker > 0) return OutcomeOfWorker(worker);

  held_by_the_command.reset();
  setsid();
  // Whoever ends every process of that name, or a whole service, ends the command too.
  for (const int ignored : {SIGPIPE, SIGTERM, SIGINT, SIGHUP}) signal(ignored, SIG_IGN);
  // An earlier run may still be taking its parts, or giving them back.
  for (const absl::Time give_up =
           absl::Now() + std::min(kReadLimit, global.timeout.value_or(kReadLimit) / 3);
       ; absl::SleepFor(kRetryPause)) {
    Survey survey(request, hosts, global.timeout, console);
    const absl::Status taken = survey.Take(arguments.skip_unreachable);
    const bool unsettled = HasReason(taken, Reason::kAllocationWaiting) ||
                           std::ranges::any_of(survey.hosts(), [](const Candidate* host) {
                             return HasReason(host->offer.status(), Reason::kAllocationReleasing);
                           });
    if (unsettled && absl::Now() < give_up) continue;
    RETURN_IF_ERROR(taken);
    return GroupPlacer(survey, arguments, lifeline.get(), console).Run();
  }
}

}  // namespace gpupart::cli
