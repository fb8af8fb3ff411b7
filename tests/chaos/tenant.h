#pragma once

#include <random>
#include <string>
#include <vector>

#include "chaos/world.h"
#include "gpupart/base/unique_fd.h"
#include "support/client.h"

namespace gpupart::testing {

// Keeps one allocation at a time, and fails the test if the daemon goes back on what it has said.
class Tenant {
 public:
  Tenant(World& world, int number) : world_(world), client_(world.address), number_(number) {}

  // Makes random calls. It stops at one whose outcome it cannot know.
  void Play(int calls, std::mt19937& random);
  void StopWorkload() { workload_.clear(); }
  // With the host at peace again, finds out how its last call ended. False if it cannot tell yet.
  bool Recover();
  // Empty if it has no allocation.
  std::string id() const { return phase_ == Phase::kNone ? "" : id_; }
  void Leave();

 private:
  enum class Phase { kNone, kAllocating, kHas, kMoving, kReleasing };
  struct Kind {
    std::string name;
    std::string request;
    double gpus = 0;
  };

  Kind ChooseKind(std::mt19937& random) const;
  std::string IdField() const { return "allocation_id: '" + id_ + "' "; }
  void Count(const std::string& what, const absl::Status& status) const;
  void Take(const v1::Allocation& allocation);
  void ExpectUnchanged(const v1::Allocation& allocation) const;

  void Allocate(std::mt19937& random);
  void Act(std::mt19937& random);
  void DryRun(std::mt19937& random);
  void Relabel();
  void StartWorkload(std::mt19937& random);
  void Move(const std::string& method, const std::string& request);
  void Release();

  World& world_;
  Client client_;
  const int number_;
  Phase phase_ = Phase::kNone;
  std::string id_;
  std::string serial_;
  Kind kind_;
  std::string request_;
  // When it began the call that `phase_` is about.
  int64_t asked_ms_ = 0;
  v1::Allocation has_;
  std::vector<PciAddress> promised_;
  // It has not changed its GPUs' settings.
  bool pristine_ = true;
  // The label "note" is at least this, and at most that.
  int least_note_ = 0;
  int most_note_ = 0;
  Stay stay_;
  std::vector<UniqueFd> workload_;
};

}  // namespace gpupart::testing
