#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <functional>
#include <optional>
#include <vector>

#include "gpupart/core/records.h"
#include "gpupart/core/step.h"

namespace gpupart {

// A Step whose methods are given as functions, so that a resource's MakeSteps can define it. Those
// after `apply` may be left out.
struct PlainStep final : Step {
  explicit PlainStep(const StepTraits& traits) : fixed_traits(traits) {}

  const StepTraits& traits() const override { return fixed_traits; }
  bool IsNeeded(const Subject& subject) const override { return is_needed(subject); }
  absl::Status Apply(const Target& target) override { return apply(target); }
  absl::Status Undo(const Target& target) override {
    return undo ? undo(target) : absl::OkStatus();
  }
  void BeforeUndo(const Allocation* allocation, const std::vector<UnitRecord*>& units) override {
    if (before_undo) before_undo(allocation, units);
  }
  absl::StatusOr<bool> Observe(const Subject& subject) const override {
    return !holds || holds(subject);
  }
  std::optional<Condition> IfLost(const Subject& subject) const override {
    return if_lost ? if_lost(subject) : Step::IfLost(subject);
  }
  bool IsDoneWhenWarm(const Subject& subject) const override {
    return is_done_when_warm ? is_done_when_warm(subject) : Step::IsDoneWhenWarm(subject);
  }
  std::optional<Condition> IfLeftBehind(const UnitRecord& former,
                                        const Record& now) const override {
    return if_left_behind ? if_left_behind(former, now) : Step::IfLeftBehind(former, now);
  }

  StepTraits fixed_traits;
  std::function<bool(const Subject&)> is_needed;
  std::function<absl::Status(const Target&)> apply;
  std::function<absl::Status(const Target&)> undo;
  std::function<void(const Allocation*, const std::vector<UnitRecord*>&)> before_undo;
  std::function<bool(const Subject&)> holds;
  std::function<Condition(const Subject&)> if_lost;
  std::function<bool(const Subject&)> is_done_when_warm;
  std::function<std::optional<Condition>(const UnitRecord&, const Record&)> if_left_behind;
};

}  // namespace gpupart
