// Says what is in the way.

#include <absl/strings/str_join.h>

#include <algorithm>

#include "placement.h"

namespace gpupart {

std::string ListSome(std::vector<std::string> items) {
  constexpr size_t kMaxListed = 8;
  if (items.size() > kMaxListed) {
    const size_t more = items.size() - kMaxListed;
    items.resize(kMaxListed);
    items.push_back(absl::StrCat("and ", more, " more"));
  }
  return absl::StrJoin(items, "; ");
}

Mention DescribeObstacles(const Supply& supply, const std::vector<size_t>& units) {
  std::vector<PciAddress> affected;
  const Obstacle* gravest = nullptr;
  ErrorDetails details;
  std::map<std::string, std::vector<PciAddress>> subjects_by_detail;
  for (const size_t index : units) {
    const auto obstacle = supply.obstacles.find(index);
    if (obstacle == supply.obstacles.end()) continue;
    for (const PciAddress& subject : supply.topology->units()[index].subjects()) {
      subjects_by_detail[obstacle->second.detail].push_back(subject);
      affected.push_back(subject);
      // The one that RefuseIfInTheWay would go by.
      const auto rank = [](const Obstacle& each) {
        return std::pair(each.kind == Obstacle::kAllocated, each.kind == Obstacle::kHeld);
      };
      if (gravest != nullptr && rank(*gravest) >= rank(obstacle->second)) continue;
      gravest = &obstacle->second;
      details = gravest->holder;
      details["device"] = subject.ToString();
    }
  }
  std::vector<std::string> sentences;
  sentences.reserve(subjects_by_detail.size());
  for (const auto& [detail, subjects] : subjects_by_detail) {
    sentences.push_back(JoinAddresses(subjects) + (subjects.size() == 1 ? " is " : " are ") +
                        detail);
  }
  std::sort(sentences.begin(), sentences.end());
  details.merge(MentionOf(affected).details);
  return {ListSome(sentences), details};
}

absl::Status RefuseIfInTheWay(const Supply& supply, const std::vector<size_t>& units) {
  std::set<Obstacle::Kind> kinds;
  for (const size_t index : units) {
    if (supply.obstacles.contains(index)) kinds.insert(supply.obstacles.at(index).kind);
  }
  if (kinds.empty()) return absl::OkStatus();
  const Reason reason = kinds.contains(Obstacle::kAllocated) ? Reason::kDeviceAllocated
                        : kinds.contains(Obstacle::kHeld)    ? Reason::kDeviceHeld
                                                             : Reason::kDeviceUnavailable;
  return Error(reason, DescribeObstacles(supply, units));
}

std::vector<Blocker> LastingBlockers(const Supply& supply, size_t index) {
  std::vector<Blocker> blockers = supply.topology->units()[index].blockers;
  const auto obstacle = supply.obstacles.find(index);
  if (obstacle != supply.obstacles.end() && obstacle->second.kind <= Obstacle::kQuarantined) {
    std::erase_if(blockers, [](const Blocker& each) { return each.cause == Blocker::kHasVfs; });
  }
  return blockers;
}

}  // namespace gpupart
