#pragma once

#include <absl/status/status.h>

#include <condition_variable>
#include <future>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "gpupart/base/clock.h"
#include "gpupart/base/mutex.h"
#include "gpupart/base/pci_address.h"
#include "gpupart/core/ledger.h"
#include "gpupart/resources/gpu/gpus.h"
#include "gpupart/resources/gpu/identity.h"
#include "gpupart/resources/pci/pci_bus.h"
#include "gpupart/resources/slice/slices.h"

namespace gpupart {

// Asks the drivers about the GPUs that are on the host: which part each is, and what it can be cut
// into. The asking happens in the background, so a GPU that hangs holds up nobody for long.
// Thread-safe.
class GpuWatch {
 public:
  GpuWatch(const PciBus& bus, Gpus& gpus, Slices& slices, const Ledger& ledger,
           Milliseconds interval, Milliseconds nvml_limit)
      : bus_(bus),
        gpus_(gpus),
        slices_(slices),
        ledger_(ledger),
        interval_(interval),
        nvml_limit_(nvml_limit) {}

  enum class Round {
    // Whatever this process has never asked.
    kNew,
    // What failed, backing off, and now and then the slices again. Nothing waits for these answers.
    kAgain,
    kAllSlices,
  };
  // Returns once every GPU has answered, other than those that have fallen silent.
  void Ask(Round round);
  // Whether a question has failed, and is to be asked again.
  bool HasFailures() const;
  // The GPUs that have hung, or are taking far longer than the others did.
  std::set<PciAddress> Silent() const;

 private:
  struct Question {
    PciAddress gpu;
    bool identity = false;
    bool slices = false;
  };
  struct State {
    std::optional<Instant> asking_since;
    bool awaited = false;
    std::optional<Instant> slices_asked;
    // Zero unless the last question about its identity failed.
    Milliseconds pause{0};
    Instant next_try;
    Instant hung_until;
  };

  Question DueFor(const Parts& parts, const PciAddress& gpu, Round round)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Run(const std::vector<Question>& questions);
  void Answered(const Question& question, const absl::Status& identity, const absl::Status& slices);
  Clock::duration Patience() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const PciBus& bus_;
  Gpus& gpus_;
  Slices& slices_;
  const Ledger& ledger_;
  const Milliseconds interval_;
  const Milliseconds nvml_limit_;
  const Instant started_ = Clock::now();
  mutable Mutex mutex_;
  std::condition_variable answered_;
  std::map<PciAddress, State> states_ ABSL_GUARDED_BY(mutex_);
  // Of the answers since nothing was last awaited.
  std::optional<Clock::duration> slowest_answer_ ABSL_GUARDED_BY(mutex_);
  // Last, so that the destructor waits for them while the rest still exists.
  std::vector<std::future<void>> rounds_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gpupart
