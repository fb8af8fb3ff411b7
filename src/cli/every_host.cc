// `--hosts` for the commands that ask each daemon the same.

#include <absl/strings/str_cat.h>

#include <deque>
#include <nlohmann/json.hpp>
#include <set>

#include "gpupart/base/mutex.h"
#include "gpupart/cli/commands.h"
#include "gpupart/cli/json.h"
#include "gpupart/cli/session.h"
#include "gpupart/cli/wording.h"
#include "survey.h"

namespace gpupart::cli {
namespace {

// One daemon's part of the command.
struct Visit {
  Visit(const Endpoint& endpoint, const GlobalOptions& global)
      : console(global.json, &transcript), session(endpoint, global.timeout, console) {}

  std::string address() const { return session.endpoint().ToString(); }

  Console::Transcript transcript;
  Console console;
  Session session;
  v1::Host host;
  Outcome outcome = ExitCode::kOk;
  // An earlier line names the same daemon.
  bool repeats = false;
};

OrderedJson JsonOf(const Visit& visit) {
  OrderedJson entry = {{"address", visit.address()}, {"name", visit.host.name()}};
  if (visit.outcome.ok()) {
    entry.update(OrderedJson::parse(visit.transcript.output));
  } else {
    entry["error"] = DescribeError(visit.outcome.status());
  }
  return entry;
}

// `first` is whether nothing has been printed yet.
std::string TextOf(const Visit& visit, bool csv, bool first) {
  const std::string& output = visit.transcript.output;
  if (csv) return first ? output : output.substr(output.find('\n') + 1);
  return absl::StrCat(first ? "" : "\n", HostHeading(visit.host, visit.address()), "\n", output);
}

ExitCode Report(const std::deque<Visit>& visits, const Arguments& arguments, Console& console) {
  const bool any_answered =
      std::ranges::any_of(visits, [](const Visit& each) { return each.outcome.ok(); });
  OrderedJson all = OrderedJson::array();
  std::optional<ExitCode> first_failure;
  ExitCode worst = ExitCode::kOk;
  bool first = true;
  for (const Visit& visit : visits) {
    if (visit.repeats) continue;
    for (const std::string& note : visit.transcript.notes)
      console.Note(visit.address() + ": " + note);
    if (console.json()) all.push_back(JsonOf(visit));
    if (visit.outcome.ok()) {
      worst = std::max(worst, *visit.outcome);
      if (!console.json()) console.Print(TextOf(visit, arguments.csv, std::exchange(first, false)));
      continue;
    }
    const absl::Status& error = visit.outcome.status();
    const bool skipped = arguments.skip_unreachable && any_answered && IsUnanswered(error);
    if (!skipped && !first_failure) first_failure = ExitCodeOf(error);
    if (!console.json())
      console.Note(absl::StrCat(skipped ? "note: skipped " : "error: ", visit.address(), ": ",
                                InCommandWords(error), " [", ReasonText(error), "]"));
  }
  if (console.json()) console.Print(Dump({{"hosts", all}}));
  return first_failure.value_or(worst);
}

}  // namespace

Outcome RunOnEveryHost(Command* command, const Arguments& arguments, const GlobalOptions& global,
                       Console& console) {
  ASSIGN_OR_RETURN(const std::vector<Endpoint> endpoints, ReadFleet(arguments, global));
  std::deque<Visit> visits;
  for (const Endpoint& endpoint : endpoints) visits.emplace_back(endpoint, global);
  Mutex mutex;
  std::set<std::string> seen;
  // One host that hangs must not use up the others' time, so none waits for another.
  InParallelShowing(console, "Waiting for the hosts to answer", visits.size(), [&](size_t index) {
    Visit& visit = visits[index];
    visit.outcome = [&]() -> Outcome {
      ASSIGN_OR_RETURN(visit.host, visit.session.GetHost());
      {
        const MutexLock lock(mutex);
        visit.repeats =
            !visit.host.instance_id().empty() && !seen.insert(visit.host.instance_id()).second;
      }
      return visit.repeats ? ExitCode::kOk : command(arguments, visit.session);
    }();
  });
  return Report(visits, arguments, console);
}

}  // namespace gpupart::cli
