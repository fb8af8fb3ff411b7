#include "gpupart/host/gpu_watch.h"

#include <algorithm>
#include <chrono>
#include <iterator>

#include "gpupart/base/log.h"
#include "gpupart/base/parallel.h"
#include "gpupart/base/status.h"
#include "gpupart/resources/gpu/vendor.h"
#include "gpupart/resources/nvidia/nvidia.h"
#include "gpupart/topology/device.h"
#include "gpupart/topology/slice.h"

namespace gpupart {
namespace {

constexpr Milliseconds kLongestIdentifyPause = std::chrono::minutes(1);
// Each call that hangs keeps its GPU busy for a whole time limit.
constexpr int kLimitsAfterAHang = 10;
constexpr int kIntervalsBetweenSlices = 10;

// Their steps ask the driver themselves, and each start of NVML would hold up their unbinds.
std::set<PciAddress> ChangingHands(const LedgerSnapshot& ledger) {
  std::set<PciAddress> gpus;
  for (const RecordPtr& record : ledger.Records()) {
    if (record->extent == Record::Extent::kWhole && ledger.leased.contains(record->id))
      std::ranges::copy(record->Gpus(), std::inserter(gpus, gpus.end()));
  }
  return gpus;
}

}  // namespace

GpuWatch::Question GpuWatch::DueFor(const Parts& parts, const PciAddress& gpu, Round round) {
  const State& state = states_[gpu];
  const Instant now = Clock::now();
  Question question{gpu};
  if (state.asking_since || now < state.hung_until) return question;

  const bool failed = state.pause.count() > 0;
  question.identity = !parts.reported.contains(gpu) &&
                      (round == Round::kAgain ? failed && now >= state.next_try : !failed);
  const std::optional<size_t> unit = parts.topology->UnitOf(gpu);
  if (!unit || parts.topology->units()[*unit].gpus != std::vector{gpu}) return question;
  if (round != Round::kAgain) {
    question.slices = round == Round::kAllSlices || !state.slices_asked;
    return question;
  }

  const Instant due = now - interval_ * kIntervalsBetweenSlices;
  if (!state.slices_asked || *state.slices_asked >= due) return question;
  const std::shared_ptr<const SliceObservations> known = slices_.Latest();
  const GpuSharing* last = known->contains(gpu) ? known->at(gpu).value.get() : nullptr;
  // A vGPU driver can register its types late. So idle GPUs are asked too, ever more rarely.
  question.slices = due - *state.slices_asked > *state.slices_asked - started_ || last == nullptr ||
                    last->setup.mig_mode || !last->used_vfs.empty() || !last->mdev_uuids.empty();
  return question;
}

void GpuWatch::Ask(Round round) {
  const std::shared_ptr<const Parts> parts = gpus_.Latest();
  const std::set<PciAddress> left_alone =
      round == Round::kAgain ? ChangingHands(ledger_.Snapshot()) : std::set<PciAddress>();
  MutexLock lock(mutex_);
  std::vector<Question> questions;
  for (const auto& [gpu, part] : parts->gpu_parts) {
    if (left_alone.contains(gpu)) continue;
    Question question = DueFor(*parts, gpu, round);
    question.identity = question.identity && gpus_.CanAsk(gpu);
    question.slices = question.slices && IsHostDriver(bus_.DriverOf(gpu));
    if ((question.identity || question.slices) && !bus_.IsBusy(gpu)) questions.push_back(question);
  }

  if (!questions.empty()) {
    if (std::ranges::none_of(states_, [](const auto& entry) { return entry.second.awaited; }))
      slowest_answer_.reset();
    for (const Question& question : questions) {
      states_[question.gpu].asking_since = Clock::now();
      states_[question.gpu].awaited = round != Round::kAgain;
    }
    std::erase_if(rounds_, [](const std::future<void>& each) {
      return each.wait_for(Milliseconds(0)) == std::future_status::ready;
    });
    rounds_.push_back(std::async(std::launch::async, [this, questions] { Run(questions); }));
  }

  while (round != Round::kAgain) {
    Instant deadline;
    for (const auto& [gpu, state] : states_) {
      if (state.awaited) deadline = std::max(deadline, *state.asking_since + Patience());
    }
    if (deadline <= Clock::now()) return;
    lock.WaitUntil(answered_, deadline);
  }
}

// The other GPUs set the pace, since a driver can take half a minute to start on a sound host.
Clock::duration GpuWatch::Patience() const {
  if (slowest_answer_)
    return std::max<Clock::duration>(GiveWayAfter(nvml_limit_), 2 * *slowest_answer_);
  const bool asking_all =
      std::ranges::all_of(states_, [](const auto& entry) { return entry.second.awaited; });
  return asking_all ? 2 * nvml_limit_ : nvml_limit_ / 6;
}

void GpuWatch::Run(const std::vector<Question>& questions) {
  std::vector<PciAddress> unknown;
  for (const Question& question : questions) {
    if (question.identity) unknown.push_back(question.gpu);
  }
  const GpuReports together = gpus_.AskTogether(unknown);
  // If one has just hung, it would only hang again.
  std::vector<PciAddress> to_survey;
  for (const Question& question : questions) {
    if (question.slices && (!question.identity || together.contains(question.gpu)))
      to_survey.push_back(question.gpu);
  }
  const std::set<PciAddress> surveyed = slices_.ObserveTogether(to_survey);

  InParallel(questions.size(), [&](size_t index) {
    const auto& [gpu, asks_identity, asks_slices] = questions[index];
    absl::Status identity;
    if (asks_identity)
      identity = together.contains(gpu) ? together.at(gpu).status() : gpus_.Ask(gpu).status();
    const bool hung = ReasonOf(identity) == Reason::kHardwareHung;
    const bool is_left = asks_slices && !hung && !surveyed.contains(gpu);
    Answered(questions[index], identity,
             is_left ? slices_.Observe(gpu).status() : absl::OkStatus());
  });
}

void GpuWatch::Answered(const Question& question, const absl::Status& identity,
                        const absl::Status& slices) {
  if (!slices.ok()) Log(LogLevel::kDebug, slices.message());
  const MutexLock lock(mutex_);
  State& state = states_[question.gpu];
  const Instant start = std::exchange(state.asking_since, std::nullopt).value();
  const Instant now = Clock::now();
  if (question.slices) state.slices_asked = start;

  if (ReasonOf(identity) == Reason::kHardwareHung || ReasonOf(slices) == Reason::kHardwareHung) {
    state.hung_until = now + nvml_limit_ * kLimitsAfterAHang;
  } else if (state.awaited) {
    slowest_answer_ = std::max(slowest_answer_.value_or(Clock::duration()), now - start);
  }
  if (!identity.ok()) {
    if (state.awaited && ReasonOf(identity) != Reason::kUnsupported)
      Log(LogLevel::kWarning, identity.message());
    state.pause = std::min(std::max(state.pause * 2, interval_), kLongestIdentifyPause);
    state.next_try = now + state.pause;
  } else if (question.identity) {
    state.pause = Milliseconds(0);
  }
  state.awaited = false;
  answered_.notify_all();
}

bool GpuWatch::HasFailures() const {
  const MutexLock lock(mutex_);
  return std::ranges::any_of(states_,
                             [](const auto& entry) { return entry.second.pause.count() > 0; });
}

std::set<PciAddress> GpuWatch::Silent() const {
  const MutexLock lock(mutex_);
  const Instant now = Clock::now();
  std::set<PciAddress> silent;
  for (const auto& [gpu, state] : states_) {
    if (now < state.hung_until || (state.asking_since && now >= *state.asking_since + Patience()))
      silent.insert(gpu);
  }
  return silent;
}

}  // namespace gpupart
