#include "gpupart/core/pollers.h"

#include <random>

namespace gpupart {
namespace {

// So that a flood of announcements is taken in batches.
constexpr Milliseconds kPauseAfterListening(5);

}  // namespace

void Pollers::Add(std::function<void()> pass, Pace pace, std::function<bool()> has_more) {
  MutexLock adding(mutex_);
  Paced& paced = paced_.emplace_back();
  paced.pace = pace;
  paced.began = intervals_;
  adding.Unlock();

  if (!timekeeper_.joinable()) timekeeper_ = std::jthread([this] { KeepTime(); });
  Start(std::move(pass), [this, &paced, has_more = std::move(has_more)] {
    const bool more = has_more && has_more();
    MutexLock lock(mutex_);
    paced.has_more = more;
    paced.running = false;
    while (!stopping_ && !paced.running) lock.Wait(paced.due);
    return !stopping_;
  });
}

void Pollers::KeepTime() {
  uint64_t changes = count_changes_();
  for (int64_t last_change = 0; Sleep(interval_);) {
    const uint64_t before = std::exchange(changes, count_changes_());
    const MutexLock lock(mutex_);
    ++intervals_;
    if (changes != before) last_change = intervals_;
    for (Paced& each : paced_) {
      if (each.running ||
          !(each.has_more || IsDue(each.pace, intervals_ - each.began, intervals_ - last_change)))
        continue;
      each.began = intervals_;
      each.running = true;
      each.due.notify_one();
    }
  }
}

void Pollers::AddWithJitter(std::function<void()> pass, Milliseconds pause) {
  Start(std::move(pass), [this, pause, random = std::mt19937(std::random_device()())]() mutable {
    return Sleep(pause * std::uniform_int_distribution(750, 1250)(random) / 1000);
  });
}

void Pollers::AddListener(std::function<void()> pass, const Announcements& announcements) {
  Start(std::move(pass), [this, &announcements] {
    if (!announcements.listening()) return Sleep(interval_);
    if (!Sleep(kPauseAfterListening)) return false;
    announcements.Wait(stop_);
    announcements.Count();
    const MutexLock lock(mutex_);
    return !stopping_;
  });
}

void Pollers::Start(std::function<void()> pass, std::function<bool()> await_next) {
  threads_.emplace_back([this, pass = std::move(pass), await_next = std::move(await_next)] {
    pass();
    {
      const MutexLock lock(mutex_);
      ++first_passes_;
      first_pass_ended_.notify_all();
    }
    while (await_next()) pass();
  });
}

bool Pollers::Sleep(Milliseconds time) {
  MutexLock lock(mutex_);
  const Instant end = Clock::now() + time;
  while (!stopping_ && lock.WaitUntil(stopped_, end)) continue;
  return !stopping_;
}

void Pollers::WaitForFirstPasses(Instant deadline) {
  MutexLock lock(mutex_);
  while (first_passes_ < threads_.size() && lock.WaitUntil(first_pass_ended_, deadline)) continue;
}

void Pollers::Stop() {
  const MutexLock lock(mutex_);
  stopping_ = true;
  stopped_.notify_all();
  for (Paced& each : paced_) each.due.notify_one();
  eventfd_write(stop_.get(), 1);
}

}  // namespace gpupart
