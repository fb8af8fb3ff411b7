#pragma once

#include <absl/status/status.h>

#include <atomic>
#include <functional>
#include <future>
#include <map>
#include <string>
#include <vector>

#include "gpupart/base/clock.h"
#include "gpupart/core/ledger.h"
#include "gpupart/core/lifecycle.h"
#include "gpupart/core/quarantines.h"
#include "gpupart/core/records.h"

namespace gpupart {

// Keeps the hardware and the ledger in agreement, by handing each record that needs work to
// Lifecycle or Quarantines. Each is worked on in a thread of its own, so a hung device delays no
// other.
class Reconciler {
 public:
  // More work on ready or waiting allocations, such as ending those that nobody uses.
  struct Duty {
    // Must not block.
    std::function<bool(const Allocation&)> is_due;
    std::function<absl::Status(Lease<Allocation>&)> work;
  };
  struct Times {
    // How often Poll is called.
    Milliseconds interval;
    // How long after start-up the host may go on reporting that it is not ready.
    Milliseconds ready_wait;
  };

  // `restore` puts an allocation back on the very parts that it had.
  Reconciler(Ledger& ledger, Lifecycle& lifecycle, Quarantines& quarantines, Placer restore,
             std::vector<Duty> duties, Times times);

  // Starts the work that is due, and waits for none. For one thread. The destructor waits for it
  // all.
  void Poll();
  // Ends every pause after a failure, since something that was down has come back. Thread-safe.
  void RetryNow() { retry_now_ = true; }
  // True once the stored allocations are ready or degraded, or the wait for that has ended.
  // Thread-safe.
  bool Ready() const { return settled_ || Clock::now() >= ready_deadline_; }

 private:
  struct Attempt {
    std::future<absl::Status> running;
    Instant next;
    Milliseconds pause{0};
  };

  void CollectAttempts(const LedgerSnapshot& ledger);
  template <typename T>
  void Start(const std::string& id, std::function<absl::Status(Lease<T>&)> work);
  absl::Status WorkOn(Lease<Allocation>& lease);

  Ledger& ledger_;
  Lifecycle& lifecycle_;
  Quarantines& quarantines_;
  const Placer restore_;
  const std::vector<Duty> duties_;
  const Milliseconds interval_;
  const Instant ready_deadline_;
  std::atomic<bool> settled_ = false;
  std::atomic<bool> retry_now_ = false;
  std::map<std::string, Attempt> attempts_;
};

}  // namespace gpupart
