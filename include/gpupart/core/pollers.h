#pragma once

#include <sys/eventfd.h>

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <list>
#include <thread>
#include <utility>
#include <vector>

#include "gpupart/base/announcements.h"
#include "gpupart/base/clock.h"
#include "gpupart/base/mutex.h"
#include "gpupart/base/unique_fd.h"

namespace gpupart {

// How many intervals lie between the beginnings of two passes.
struct Pace {
  // While the host is changing.
  int64_t changing = 1;
  // While it is not.
  int64_t quiet = 1;
};

// Whether a pass is due, given how many intervals ago the last one began and the host last changed.
// A change still counts a little later, since one poller may act on what another has just seen.
constexpr bool IsDue(Pace pace, int64_t since_pass, int64_t since_change) {
  constexpr int64_t kIntervalsToSettle = 2;
  const bool missed_a_change = since_change < since_pass + kIntervalsToSettle;
  return since_pass >= (missed_a_change ? pace.changing : pace.quiet);
}

// Repeats functions, each in a thread of its own, so that one that blocks delays no other. On a
// quiet host only one thread wakes at each interval, to see whether anything has changed.
class Pollers {
 public:
  // `count_changes` must not block, and must give another number whenever the host has changed.
  Pollers(Milliseconds interval, std::function<uint64_t()> count_changes)
      : interval_(interval), count_changes_(std::move(count_changes)) {}
  Pollers(const Pollers&) = delete;
  Pollers& operator=(const Pollers&) = delete;
  // Waits for the passes under way.
  ~Pollers() { Stop(); }

  // Runs `pass` now, and then at its pace. `has_more` is asked after each pass, and can call for
  // another at the very next interval.
  void Add(std::function<void()> pass, Pace pace, std::function<bool()> has_more = nullptr);
  // Runs it now, and after pauses of about `pause`, each up to a quarter longer or shorter, so that
  // hosts which started together do not stay in step.
  void AddWithJitter(std::function<void()> pass, Milliseconds pause);
  // Runs it now, and as soon as something is announced. Nothing else may count those announcements.
  void AddListener(std::function<void()> pass, const Announcements& announcements);
  // Returns when each has ended its first pass, or at the deadline.
  void WaitForFirstPasses(Instant deadline);
  // Starts no more passes.
  void Stop();

 private:
  struct Paced {
    Pace pace;
    // The number of the interval in which its last pass began.
    int64_t began = 0;
    bool running = true;
    bool has_more = false;
    std::condition_variable due;
  };

  // `await_next` returns when the next pass is due, and is false if there is to be none.
  void Start(std::function<void()> pass, std::function<bool()> await_next);
  // False if the pollers were stopped meanwhile.
  bool Sleep(Milliseconds time);
  void KeepTime();

  const Milliseconds interval_;
  const std::function<uint64_t()> count_changes_;
  const UniqueFd stop_{eventfd(0, EFD_CLOEXEC)};
  Mutex mutex_;
  std::condition_variable stopped_;
  std::condition_variable first_pass_ended_;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  size_t first_passes_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t intervals_ ABSL_GUARDED_BY(mutex_) = 0;
  std::list<Paced> paced_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::jthread> threads_;
  std::jthread timekeeper_;
};

}  // namespace gpupart
