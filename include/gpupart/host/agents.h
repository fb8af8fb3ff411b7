#pragma once

#include <absl/status/statusor.h>

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "gpupart/base/mutex.h"
#include "gpupart/base/unique_fd.h"
#include "gpupart/core/ledger.h"
#include "gpupart/core/resource.h"
#include "gpupart/host/agent_report.h"
#include "gpupart/host/domain_index.h"
#include "gpupart/host/findings.h"
#include "gpupart/host/observer.h"

namespace gpupart {

namespace condition {
inline constexpr char kGuestReportsFault[] = "GUEST_REPORTS_FAULT";
}  // namespace condition

// Listens to the agents in the guests; see docs/health.md. The socket that it connects to decides
// whose a report is. A report changes only what is shown of that allocation and its GPUs: it
// quarantines nothing, and is forgotten with the allocation. As a resource it has no steps.
class Agents : public Resource {
 public:
  // Each allocation gets a folder in `folder`, where its hypervisor may make the socket.
  Agents(std::string folder, const Ledger& ledger, const DomainIndex& domains, Observer& observer)
      : folder_(std::move(folder)), ledger_(ledger), domains_(domains), observer_(observer) {}

  // Fails if the allocation has no folder that a hypervisor could use. Thread-safe.
  absl::StatusOr<std::string> FolderOf(const Allocation& allocation) const;

  // Reads a bounded amount from each agent, and never waits for one. For one thread.
  void Poll();
  // Whether the last Poll found an allocation whose guest may have an agent. For its thread.
  bool IsListening() const { return !listeners_.empty(); }

  void BeginUse(Allocation& allocation) override;
  void AddConditions(const Allocation& allocation,
                     std::vector<Condition>& conditions) const override;

 private:
  struct Channel {
    std::string path;
    UniqueFd socket;
    AgentReportReader reader;
    Instant reported = Instant::min();
  };
  struct Listener {
    std::optional<Channel> channel;
    std::optional<GuestWord> word;
    // Each change of the condition is written to the disk and is an event.
    Allowance changes{10, std::chrono::minutes(1)};
  };

  // The allocation's socket paths, of which at most one is being served.
  std::vector<std::string> SocketsOf(const Allocation& allocation,
                                     const DomainObservation& listed) const;
  void Listen(const Allocation& allocation, const DomainObservation& listed, Listener& listener);
  void UpdateCondition(const std::string& name, Listener& listener);
  void RemoveOldFolders();

  const std::string folder_;
  const Ledger& ledger_;
  const DomainIndex& domains_;
  Observer& observer_;
  // Both are by the name of the allocation's folder. The second has the message of its condition,
  // which is empty for none, once its agent has reported.
  std::map<std::string, Listener> listeners_;
  Published<std::map<std::string, std::string>> faults_;
};

}  // namespace gpupart
