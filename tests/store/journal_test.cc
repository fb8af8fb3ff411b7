#include "gpupart/store/journal.h"

#include <random>

#include "gpupart/store/schema.h"
#include "gpupart/store/store.h"
#include "support/status_matchers.h"
#include "support/test_files.h"

namespace gpupart::testing {
namespace {

class Journal : public ::testing::Test {
 protected:
  std::unique_ptr<Store> Open() {
    return Store::Open(dir_.path(), "a host",
                       SchemaMigrations([](Database&) { return absl::OkStatus(); }))
        .value();
  }

  TempDir dir_;
  std::unique_ptr<Store> store_ = Open();
};

TEST_F(Journal, ItsPagesAgreeWithAPlainSearch) {
  std::mt19937_64 random(1);
  const auto below = [&](int64_t limit) { return static_cast<int64_t>(random() % limit); };
  const auto any_length = [&] { return below(int64_t{1} << below(33)); };
  std::map<std::string, JournalEntry> latest;
  Writes writes;
  for (int count = 0; count < 1500; ++count) {
    const int64_t start = below(1000) * 4'000'000;
    const JournalEntry entry{{absl::StrCat(below(3)), absl::StrCat(below(3))},
                             start,
                             below(20) == 0 ? kOpenEnded : start + any_length(),
                             absl::StrCat(count),
                             absl::StrCat(below(1000))};
    writes.journal.push_back(latest[entry.name] = entry);
  }
  ASSERT_OK(store_->Commit(writes));

  for (int round = 0; round < 60; ++round) {
    JournalQuery query{{absl::StrCat(below(3)), absl::StrCat(below(3))}, below(1000) * 4'000'000};
    query.to_ms = query.from_ms + any_length();
    query.limit = static_cast<int>(1 + below(40));
    std::multiset<std::string> wanted;
    for (const auto& [name, entry] : latest) {
      if (entry.start_ms < query.to_ms && entry.end_ms >= query.from_ms &&
          std::ranges::find_first_of(entry.keys, query.keys) != entry.keys.end())
        wanted.insert(entry.body);
    }
    std::multiset<std::string> found;
    for (auto page = store_->Read(query).value(); !page.empty();
         page = store_->Read(query).value()) {
      for (const JournalEntry& entry : page) {
        ASSERT_GT(std::pair(entry.start_ms, entry.id), query.after);
        query.after = {entry.start_ms, entry.id};
        found.insert(entry.body);
      }
    }
    ASSERT_EQ(found, wanted);
  }
}

TEST_F(Journal, TheOldestMakeRoomAndWhatIsOpenStays) {
  const int64_t now = UnixMilliseconds();
  Writes writes{.journal = {{{"key"}, 1, kOpenEnded, "open"}}};
  for (int age = 3000; age > 0; --age)
    writes.journal.push_back({{"key"}, now - age, now - age, std::string(1000, 'x')});
  ASSERT_OK(store_->Commit(writes));
  EXPECT_EQ(store_->Trim({}).value().entries, 0);
  EXPECT_EQ(store_->journal_since_ms(), 0);

  const JournalLimits limits{.bytes = 2 << 20};
  EXPECT_TRUE(store_->Trim(limits).value().for_room);
  while (store_->Trim(limits).value().entries > 0) continue;
  store_.reset();
  store_ = Open();
  const std::vector<JournalEntry> left = store_->Read({.keys = {"key"}, .limit = 5000}).value();
  ASSERT_GT(left.size(), 500);
  EXPECT_LT(left.size(), 2000);
  EXPECT_EQ(left.front().body, "open");
  EXPECT_EQ(left[1].end_ms, store_->journal_since_ms() + 1);
  EXPECT_EQ(left.back().end_ms, now - 1);
}

}  // namespace
}  // namespace gpupart::testing
