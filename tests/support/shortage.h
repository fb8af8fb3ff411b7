#pragma once

#include <gtest/gtest.h>
#include <sys/resource.h>

namespace gpupart::testing {

// A lower limit on the daemon while it lasts.
class Shortage {
 public:
  Shortage(pid_t pid, __rlimit_resource resource, rlim_t most) : pid_(pid), resource_(resource) {
    prlimit(pid_, resource_, nullptr, &before_);
    const rlimit lower{most, before_.rlim_max};
    EXPECT_EQ(prlimit(pid_, resource_, &lower, nullptr), 0);
  }
  Shortage(const Shortage&) = delete;
  Shortage& operator=(const Shortage&) = delete;
  ~Shortage() { prlimit(pid_, resource_, &before_, nullptr); }

 private:
  pid_t pid_;
  __rlimit_resource resource_;
  rlimit before_{};
};

}  // namespace gpupart::testing
