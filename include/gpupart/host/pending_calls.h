#pragma once

#include <atomic>
#include <set>
#include <string>

#include "gpupart/base/mutex.h"

namespace gpupart {

// The Allocate calls that are inside the daemon. One that has reserved nothing yet is invisible in
// the ledger, so a Release that overtakes it cancels it here. Thread-safe.
class PendingCalls {
 public:
  class Call {
   public:
    Call(PendingCalls& all, std::string id, bool has_generation);
    Call(const Call&) = delete;
    Call& operator=(const Call&) = delete;
    ~Call();

    bool cancelled() const { return cancelled_; }

   private:
    friend class PendingCalls;

    PendingCalls& all_;
    const std::string id_;
    const bool has_generation_;
    std::atomic<bool> cancelled_ = false;
  };

  // Where both calls have a generation, those decide instead.
  void Cancel(const std::string& id, bool has_generation);

  bool Has(const std::string& id);

 private:
  Mutex mutex_;
  std::set<Call*> calls_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gpupart
