#include "gpupart/core/pollers.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <atomic>

#include "support/process.h"

namespace gpupart::testing {
namespace {

constexpr int64_t kNever = INT32_MAX;

TEST(Pace, APassIsDueSoonAfterAChangeAndOtherwiseRarely) {
  constexpr Pace kPace{.changing = 5, .quiet = 60};
  EXPECT_FALSE(IsDue(kPace, 4, 0));
  EXPECT_TRUE(IsDue(kPace, 5, 0));
  // The last pass began one interval after the change, when another poller had not seen it yet.
  EXPECT_TRUE(IsDue(kPace, 5, 6));
  EXPECT_FALSE(IsDue(kPace, 5, 7));
  EXPECT_FALSE(IsDue(kPace, 59, 1000));
  EXPECT_TRUE(IsDue(kPace, 60, 1000));
}

class PollersTest : public ::testing::Test {
 protected:
  // Returns after twenty more intervals.
  void LetTimePass() {
    const int until = ticks_ + 20;
    ASSERT_TRUE(Eventually([&] { return ticks_ >= until; }));
  }

  std::atomic<uint64_t> changes_ = 0;
  std::atomic<int> ticks_ = 0;
  std::atomic<int> passes_ = 0;
  std::atomic<bool> has_more_ = false;
  Announcements announcements_;
  Pollers pollers_{Milliseconds(1), [this] { return ++ticks_, changes_.load(); }};
};

TEST_F(PollersTest, AQuietHostGetsNoPassesUntilItChangesOrAPassHasMoreToDo) {
  pollers_.Add([&] { ++passes_; }, {.quiet = kNever}, [&] { return has_more_.load(); });
  pollers_.WaitForFirstPasses(Clock::now() + std::chrono::minutes(1));
  LetTimePass();
  EXPECT_LE(passes_, 3);

  has_more_ = true;
  ++changes_;
  EXPECT_TRUE(Eventually([&] { return passes_ > 20; }));
}

TEST_F(PollersTest, AnAnnouncementIsHeardOnceAndStoppingNeedsNone) {
  int ends[2];
  ASSERT_EQ(pipe2(ends, O_NONBLOCK | O_CLOEXEC), 0);
  const UniqueFd announcer(ends[1]);
  std::vector<UniqueFd> sources;
  sources.emplace_back(ends[0]);
  announcements_.Listen(std::move(sources));
  pollers_.AddListener([&] { ++passes_; }, announcements_);
  pollers_.Add([] {}, {});

  ASSERT_EQ(write(announcer.get(), "three", 5), 5);
  EXPECT_TRUE(Eventually([&] { return passes_ == 2; }));
  LetTimePass();
  EXPECT_EQ(passes_, 2);
  pollers_.Stop();
}

TEST(Announcements, WithNothingToListenToEverythingMayHaveChanged) {
  const Announcements deaf;
  const uint64_t first = deaf.Count();
  EXPECT_GT(deaf.Count(), first);
}

}  // namespace
}  // namespace gpupart::testing
