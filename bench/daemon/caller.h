#pragma once

#include <functional>
#include <memory>
#include <string>

#include "gpupart/base/status.h"

namespace gpupart::bench {

// Calls a daemon over one connection that stays open, as a control plane does. A call that fails
// throws. Thread-safe.
class Caller {
 public:
  // Returns once the daemon says that it is ready, and can hand out all of its GPUs.
  explicit Caller(const std::string& address);
  Caller(const Caller&) = delete;
  Caller& operator=(const Caller&) = delete;
  ~Caller();

  // The standard health check, which does next to nothing.
  void Echo() const;
  void GetHost() const;
  void Plan(uint32_t gpus) const;
  void Allocate(const std::string& id, uint32_t gpus) const;
  // With a ttl of an hour.
  void AllocateMig(const std::string& id, const std::string& profile) const;
  // Passes the type of each new event to `take`, until that returns false. Calls `watching` first.
  void Watch(const std::function<void()>& watching,
             const std::function<bool(const std::string&)>& take) const;
  // Also throws if a device was left quarantined.
  void Release(const std::string& id) const;
  // Each reads one page of the last 30 days, and returns the number of records on it.
  int ReadHistory(const std::string& device) const;
  int ReadUsage(const std::string& tenant) const;
  // Resets every warm GPU, which returns it to its driver.
  void Cool() const;

 private:
  struct Parts;
  const std::unique_ptr<Parts> parts_;
};

void Must(const absl::Status& status);

}  // namespace gpupart::bench
