#include "gpupart/core/resource.h"

#include "gpupart/base/parallel.h"
#include "gpupart/core/reports.h"

namespace gpupart {

std::vector<UnitRecord*> Work::Units(const UnitFilter& wanted) const {
  std::vector<UnitRecord*> units;
  for (UnitRecord& unit : record.units) {
    if (unit_results[IndexOf(unit)].ok() && wanted(unit)) units.push_back(&unit);
  }
  return units;
}

void Work::Note(const UnitRecord& unit, const absl::Status& result) {
  unit_results[IndexOf(unit)].Update(WithDetails(result, MentionOf(unit.Lead().address).details));
}

void Work::ForEachUnit(const UnitFilter& wanted,
                       const std::function<absl::Status(UnitRecord&)>& action) {
  const std::vector<UnitRecord*> due = Units(wanted);
  InParallel(due.size(), [&](size_t index) { Note(*due[index], action(*due[index])); });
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
