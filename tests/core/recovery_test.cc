#include "gpupart/core/recovery.h"

#include <gmock/gmock.h>
#include <rapidcheck.h>

#include "gpupart/core/reports.h"

namespace gpupart::testing {
namespace {

using Phase = Allocation::Phase;
using enum Action;

const std::string kBoot = "this boot";

bool Outlasts(const std::string& step) { return step == "lasting"; }

struct Stored {
  Phase phase = Phase::kReady;
  bool acknowledged = true;
  std::vector<std::string> steps;
  bool earlier_boot = false;
  bool fault = false;
  bool former = false;

  Allocation Make() const {
    Allocation allocation;
    allocation.boot_id = earlier_boot ? "an earlier boot" : kBoot;
    allocation.units = {{.functions = {{}}}};
    if (former) allocation.former = static_cast<const Record&>(allocation);
    allocation.units[0].steps = steps;
    if (fault) allocation.units[0].fault = Degraded("BROKEN", "");
    allocation.phase = phase;
    allocation.acknowledged = acknowledged;
    return allocation;
  }
};

TEST(NextAction, OfAnAllocation) {
  const std::vector<std::string> steps = {"take"};
  const struct {
    const char* name;
    Stored stored;
    Situation situation;
    Action expected;
  } rows[] = {
      {"just reserved", {Phase::kPreparing, false}, {.requested = true}, kPrepare},
      {"refused by an inspection",
       {Phase::kPreparing, false},
       {.requested = true, .exhausted = true},
       kGiveUp},
      {"a step failed",
       {Phase::kPreparing, false, steps},
       {.requested = true, .exhausted = true},
       kGiveUp},
      {"killed while preparing", {Phase::kPreparing, false, steps}, {}, kGiveUp},
      {"given up", {Phase::kRollingBack, false, steps}, {}, kEnd},
      {"killed while releasing", {Phase::kReleasing, true, steps}, {}, kEnd},
      {"rebooted while releasing", {Phase::kReleasing, true, steps, true}, {}, kForgetBoot},
      {"ready", {Phase::kReady, true, steps}, {}, kNothing},
      {"ready, then rebooted", {Phase::kReady, true, steps, true}, {}, kForgetBoot},
      {"drifted",
       {Phase::kReady, true, steps},
       {.conditions_changed = true, .safe_step_lost = true},
       kReport},
      {"drifted and reported", {Phase::kReady, true, steps}, {.safe_step_lost = true}, kReapply},
      {"could not be mended",
       {Phase::kReady, true, steps},
       {.exhausted = true, .safe_step_lost = true},
       kNothing},
      {"a repair has begun", {Phase::kPreparing, true, steps}, {}, kUndo},
      {"a repair has undone it", {Phase::kPreparing, true}, {}, kPrepareAgain},
      {"its new units were broken",
       {.phase = Phase::kPreparing, .fault = true},
       {.exhausted = true},
       kUndo},
      {"its new units were refused",
       {.phase = Phase::kPreparing, .former = true},
       {.exhausted = true},
       kUndo},
      {"it has nowhere to go", {Phase::kPreparing, true}, {.exhausted = true}, kNothing},
  };
  for (const auto& row : rows)
    EXPECT_EQ(NextAction(row.stored.Make(), row.situation, kBoot), row.expected) << row.name;
}

TEST(NextAction, OfAQuarantine) {
  const auto quarantine = [](bool waiting, std::vector<std::string> steps,
                             const std::string& boot = kBoot) {
    return NewQuarantine(boot, {{.functions = {{}}, .steps = std::move(steps)}},
                         (waiting ? Waiting : Degraded)("WHY", ""));
  };
  EXPECT_EQ(NextAction(quarantine(true, {"take"}), {}, kBoot), kUndo);
  EXPECT_EQ(NextAction(quarantine(true, {"take"}), {.dependency_down = true}, kBoot), kNothing);
  EXPECT_EQ(NextAction(quarantine(true, {}), {}, kBoot), kEnd);
  EXPECT_EQ(NextAction(quarantine(false, {"take"}), {}, kBoot), kNothing);
  EXPECT_EQ(NextAction(quarantine(false, {}), {}, kBoot), kNothing);

  Quarantine broken = quarantine(false, {"take", "lasting"}, "an earlier boot");
  ASSERT_EQ(NextAction(broken, {}, kBoot), kForgetBoot);
  ForgetBoot(broken, Outlasts);
  EXPECT_THAT(broken.units[0].steps, ::testing::ElementsAre("lasting"));
  EXPECT_EQ(NextAction(broken, {}, kBoot), kNothing);
}

TEST(Gate, LetsOnlyAUnitThroughThatIsUndoneResetAndSound) {
  EXPECT_TRUE(WhyNotFree({.functions = {{}}}).ok());
  EXPECT_FALSE(WhyNotFree({.functions = {{}}, .steps = {"take"}}).ok());
  EXPECT_FALSE(WhyNotFree({.functions = {{}}, .dirty = true}).ok());
  EXPECT_FALSE(WhyNotFree({.functions = {{}}, .fault = Degraded("BROKEN", "")}).ok());
}

bool Coin() { return *rc::gen::resize(100, rc::gen::inRange(0, 2)) == 1; }

// Follows NextAction from any stored state, with any action failing that can.
void FollowToTheEnd() {
  Stored stored{
      *rc::gen::element(Phase::kPreparing, Phase::kReady, Phase::kReleasing, Phase::kRollingBack),
      Coin(),
      {},
      Coin(),
      Coin(),
      Coin()};
  stored.acknowledged =
      stored.phase == Phase::kReady || (stored.acknowledged && stored.phase != Phase::kRollingBack);
  for (const char* step : {"take", "lasting"}) {
    if (Coin()) stored.steps.emplace_back(step);
  }
  Allocation allocation = stored.Make();
  Situation situation{Coin(), false, Coin(), Coin()};
  const bool vm_may_run = stored.phase == Phase::kReady && !stored.earlier_boot;

  for (int turn = 0; turn < 8; ++turn) {
    const Action action = NextAction(allocation, situation, kBoot);
    if (vm_may_run) RC_ASSERT(action == kNothing || action == kReport || action == kReapply);
    switch (action) {
      case kNothing:
        // No unit is left half-way, and no caller's failed attempt stays.
        RC_ASSERT(allocation.acknowledged && !allocation.IsEnding());
        RC_ASSERT(allocation.phase == Phase::kReady || !allocation.HasSteps());
        return;
      case kEnd:
        RC_ASSERT(!stored.acknowledged || stored.phase == Phase::kReleasing);
        // What a reboot does not undo must still be there to be undone.
        if (std::ranges::count(stored.steps, "lasting") > 0 && !stored.former)
          RC_ASSERT(allocation.units[0].Has("lasting"));
        return;
      case kForgetBoot:
        ForgetBoot(allocation, Outlasts);
        RC_ASSERT(!allocation.units[0].Has("take"));
        break;
      case kGiveUp:
        allocation.phase = Phase::kRollingBack;
        break;
      case kPrepare:
      case kPrepareAgain:
        RC_ASSERT(!allocation.HasSteps());
        if (Coin()) return;
        allocation.units[0].steps = stored.steps = {"take"};
        situation.exhausted = true;
        break;
      case kUndo:
        allocation.GoBack();
        allocation.units[0] = {.functions = {{}}};
        break;
      case kReport:
        situation.conditions_changed = false;
        break;
      case kReapply:
        situation.exhausted = true;
        break;
    }
  }
  RC_FAIL("it does not come to an end");
}

TEST(NextAction, AlwaysEndsNeverTakesAnAllocationAwayAndNeverTouchesARunningVm) {
  setenv("RC_PARAMS", "seed=1 max_success=5000", /*overwrite=*/0);
  EXPECT_TRUE(rc::check(FollowToTheEnd));
}

}  // namespace
}  // namespace gpupart::testing
