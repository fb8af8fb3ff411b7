#include "gpupart/core/resource.h"

#include "gpupart/base/parallel.h"
#include "gpupart/core/reports.h"

namespace gpupart {

void Work::ForEachUnit(const std::function<bool(const UnitRecord&)>& wanted,
                       const std::function<absl::Status(UnitRecord&)>& action) {
  std::vector<size_t> due;
  for (size_t index = 0; index < record.units.size(); ++index) {
    if (unit_results[index].ok() && wanted(record.units[index])) due.push_back(index);
  }
  InParallel(due.size(), [&](size_t task) {
    UnitRecord& unit = record.units[due[task]];
    const absl::Status result = action(unit);
    unit_results[due[task]] = WithDetails(result, MentionOf(unit.Lead().address).details);
  });
}

absl::Status Work::FirstError() const {
  const auto fault = std::ranges::find_if(unit_results, IsHardwareFault);
  if (fault != unit_results.end()) return *fault;
  absl::Status first = record_result;
  for (const absl::Status& status : unit_results) first.Update(status);
  return first;
}

Registry::~Registry() {
  steps_.clear();
  while (!resources_.empty()) resources_.pop_back();
}

std::vector<Step*> Registry::ApplyOrder() const {
  std::vector<Step*> order;
  std::ranges::transform(steps_, std::back_inserter(order), &std::unique_ptr<Step>::get);
  std::ranges::stable_sort(order, {}, [](const Step* step) { return step->traits().stage; });
  return order;
}

std::vector<Step*> Registry::UndoOrder() const {
  std::vector<Step*> order = ApplyOrder();
  std::ranges::stable_sort(order, {}, [](const Step* step) {
    return step->traits().undo_stage.value_or(step->traits().stage);
  });
  std::ranges::reverse(order);
  return order;
}

const Step* Registry::Find(absl::string_view name) const {
  for (const std::unique_ptr<Step>& step : steps_) {
    if (step->traits().name == name) return step.get();
  }
  return nullptr;
}

bool Registry::AnyStep(const UnitRecord& unit, bool StepTraits::*trait) const {
  return std::ranges::any_of(steps_, [&](const std::unique_ptr<Step>& step) {
    return step->traits().*trait && unit.Has(step->traits().name);
  });
}

}  // namespace gpupart
