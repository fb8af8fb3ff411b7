#include "gpupart/host/pending_calls.h"

#include <algorithm>

namespace gpupart {

PendingCalls::Call::Call(PendingCalls& all, std::string id, bool has_generation)
    : all_(all), id_(std::move(id)), has_generation_(has_generation) {
  const MutexLock lock(all_.mutex_);
  all_.calls_.insert(this);
}

PendingCalls::Call::~Call() {
  const MutexLock lock(all_.mutex_);
  all_.calls_.erase(this);
}

bool PendingCalls::Has(const std::string& id) {
  const MutexLock lock(mutex_);
  return std::ranges::any_of(calls_, [&](const Call* call) { return call->id_ == id; });
}

void PendingCalls::Cancel(const std::string& id, bool has_generation) {
  const MutexLock lock(mutex_);
  for (Call* call : calls_) {
    if (call->id_ == id && !(has_generation && call->has_generation_)) call->cancelled_ = true;
  }
}

}  // namespace gpupart
