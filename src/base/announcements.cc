#include "gpupart/base/announcements.h"

#include <poll.h>
#include <unistd.h>

#include <array>
#include <cerrno>

namespace gpupart {
namespace {

// A source that never falls silent must not keep its reader for ever.
constexpr int kMostReadsAtOnce = 10000;

// An error, such as an overrun, means that something was announced and lost.
bool Drain(const UniqueFd& source) {
  // The kernel's log refuses a read that its longest record would not fit.
  std::array<char, 8192> ignored;
  for (int reads = 0; reads < kMostReadsAtOnce; ++reads) {
    if (read(source.get(), ignored.data(), ignored.size()) < 0 && errno == EAGAIN) return reads > 0;
  }
  return true;
}

}  // namespace

uint64_t Announcements::Count() const {
  const MutexLock lock(mutex_);
  bool heard = !listening();
  for (const UniqueFd& source : sources_) heard |= Drain(source);
  return heard ? ++count_ : count_;
}

void Announcements::Wait(const UniqueFd& stop) const {
  std::vector<pollfd> all = {{stop.get(), POLLIN, 0}};
  for (const UniqueFd& source : sources_) all.push_back({source.get(), POLLIN, 0});
  poll(all.data(), all.size(), -1);
}

}  // namespace gpupart
