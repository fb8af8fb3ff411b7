#pragma once

#include <absl/time/clock.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "gpupart/cli/arguments.h"
#include "gpupart/cli/console.h"
#include "gpupart/client/connection.h"

// What the commands that take a hosts file have in common.
namespace gpupart::cli {

// ReadHostsFile, with enough descriptors for a connection to each.
absl::StatusOr<std::vector<Endpoint>> ReadFleet(const Arguments& arguments,
                                                const GlobalOptions& global);

// As InParallel. Meanwhile it shows `activity`, and calls `while_waiting` a few times a second.
void InParallelShowing(
    Console& console, const std::string& activity, size_t count,
    const std::function<void(size_t)>& task, const std::function<void()>& while_waiting = [] {});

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
bool IsAboutTheId(const absl::Status& status);

// `cause` as an error of `host`, with another message or with the host's address before its own.
absl::Status Blame(const Candidate& host, const absl::Status& cause, absl::string_view message);
absl::Status Blame(const Candidate& host, const absl::Status& cause);

// The error for an id that is on more hosts than it should be.
absl::Status OnTooManyHosts(const std::string& id, const Candidates& holders, size_t wanted);

// What many daemons say to one Allocate request. Changes nothing.
class Survey {
 public:
  Survey(v1::AllocateRequest request, const std::vector<Endpoint>& endpoints,
         std::optional<absl::Duration> timeout, Console& console);

  // Asks each for a preview, and whether it has the id. One that cannot say is an error, unless it
  // is to be skipped.
  absl::Status Take(bool skip_unreachable);

  const v1::AllocateRequest& request() const { return request_; }
  const std::string& id() const { return request_.allocation_id(); }
  // Each daemon once, and without those that were skipped.
  const Candidates& hosts() const { return hosts_; }
  const std::vector<std::string>& skipped() const { return skipped_; }
  // Those that have an offer and not the id, the best fit first.
  Candidates Able() const;

  // Nothing if there is no limit.
  std::optional<absl::Duration> TimeLeft() const;
  bool Expired() const;
  // A host that hangs must leave time for the allocation.
  absl::Time QuestionDeadline() const;
  void AskAll(const std::function<void(Candidate&, absl::Time)>& ask) const;
  // Renews `existing`.
  absl::Status LookUp(Candidate& host, absl::Time deadline) const;

  // Each daemon knows only its own keys, but the hosts share one fabric.
  absl::Status RefuseIfKeyIsTaken(const v1::Network& network) const;
  // `lead`, the reasons of the hosts without an offer, and the one that is likeliest to pass.
  absl::Status ExplainRefusals(const std::string& lead) const;

 private:
  absl::Status Question(Candidate& host, absl::Time deadline) const;
  absl::Status DropSilentHosts(bool skip_unreachable);

  const v1::AllocateRequest request_;
  const std::optional<absl::Duration> timeout_;
  Console& console_;
  const absl::Time start_ = absl::Now();
  std::vector<Candidate> all_;
  Candidates hosts_;
  std::vector<std::string> skipped_;
};

}  // namespace gpupart::cli
