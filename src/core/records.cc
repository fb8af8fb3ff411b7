#include "gpupart/core/records.h"

#include <algorithm>
#include <iterator>

namespace gpupart {
namespace {

std::vector<PciAddress> SortedAddresses(const Record& record, bool gpus_only) {
  std::vector<PciAddress> addresses;
  for (const UnitRecord& unit : record.units) {
    for (const FunctionRecord& function : unit.functions) {
      if (!gpus_only || function.kind == DeviceKind::kGpu) addresses.push_back(function.address);
    }
  }
  std::ranges::sort(addresses);
  return addresses;
}

}  // namespace

const FunctionRecord& UnitRecord::Lead() const {
  return functions.at(std::ranges::min_element(functions, {}, &FunctionRecord::kind) -
                      functions.begin());
}

std::vector<PciAddress> UnitRecord::Addresses() const {
  std::vector<PciAddress> addresses;
  std::ranges::transform(functions, std::back_inserter(addresses), &FunctionRecord::address);
  return addresses;
}

bool UnitRecord::Has(absl::string_view step) const { return std::ranges::count(steps, step) > 0; }

bool Record::HasSteps() const {
  return !steps.empty() ||
         std::ranges::any_of(units, [](const UnitRecord& unit) { return !unit.steps.empty(); });
}

std::vector<PciAddress> Record::Functions() const {
  return SortedAddresses(*this, /*gpus_only=*/false);
}

std::vector<PciAddress> Record::Gpus() const { return SortedAddresses(*this, /*gpus_only=*/true); }

void Allocation::GoBack() {
  if (former) static_cast<Record&>(*this) = *std::exchange(former, std::nullopt);
}

const Condition* Allocation::FindCondition(Condition::Type type) const {
  const auto found = std::ranges::find(conditions, type, &Condition::type);
  return found == conditions.end() ? nullptr : &*found;
}

bool Allocation::HasCondition(absl::string_view reason) const {
  return std::ranges::count(conditions, reason, &Condition::reason) > 0;
}

}  // namespace gpupart
