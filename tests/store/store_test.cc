#include "gpupart/store/store.h"

#include "gpupart/base/files.h"
#include "gpupart/store/schema.h"
#include "store/store.pb.h"
#include "support/status_matchers.h"
#include "support/test_files.h"

namespace gpupart::testing {
namespace {

// A new file has no JSON to convert.
const auto kMigrations = SchemaMigrations([](Database&) { return absl::OkStatus(); });

TEST(Schema, MigrationsRunInOrderOnceAndKeepTheData) {
  const TempDir dir;
  std::vector<Migration> migrations = {{"CREATE TABLE t (a)"}};
  ASSERT_OK(OpenStateFile(dir / "db", migrations)->Run("INSERT INTO t VALUES (1)"));
  migrations.push_back({"UPDATE t SET a = a + 1",
                        [](Database& database) { return database.Run("UPDATE t SET a = a * 5"); }});
  migrations.push_back({"UPDATE t SET a = a * 2"});
  for (int opening = 0; opening < 2; ++opening) {
    EXPECT_EQ(OpenStateFile(dir / "db", migrations)->Number("SELECT a FROM t").value(), 20);
  }
}

TEST(Schema, AFailedMigrationChangesNothing) {
  const TempDir dir;
  const Migration create{"CREATE TABLE t (a); INSERT INTO t VALUES (1)"};
  ASSERT_OK(OpenStateFile(dir / "db", {create}));
  EXPECT_FALSE(OpenStateFile(dir / "db", {create, {"DELETE FROM t"}, {"nonsense"}}).ok());
  EXPECT_EQ(OpenStateFile(dir / "db", {create})->Number("SELECT a FROM t").value(), 1);
}

TEST(Schema, CommitsAreSyncedToAWriteAheadLog) {
  const TempDir dir;
  Database database = OpenStateFile(dir / "db", kMigrations).value();
  EXPECT_EQ(database.Query("PRAGMA journal_mode")->at(0).at(0), "wal");
  EXPECT_EQ(database.Number("PRAGMA synchronous").value(), 2);
}

TEST(Schema, ALogWithoutItsDatabaseIsNotAFirstStart) {
  const TempDir dir;
  dir.Write("db-wal", "frames");
  EXPECT_THAT(OpenStateFile(dir / "db", kMigrations), Fails(Reason::kStateUnreadable, "missing"));
  EXPECT_FALSE(PathExists(dir / "db"));
}

struct Named {
  std::string message;
  GPUPART_FIELDS(message)
  using Message = wire::Event;
};

TEST(Store, TextStaysTextAndAChangedByteIsNoticed) {
  const TempDir dir;
  const std::string nasty = "'); DROP TABLE records; --\"\\ Zoë";
  const auto open = [&] { return Store::Open(dir.path(), "a host", kMigrations).value(); };
  ASSERT_OK(open()->Commit({.put = {RowOf(Named{nasty}, nasty)}}));
  EXPECT_EQ(open()->LoadOne<Named>().value().message, nasty);

  ASSERT_OK(Database::Open(dir / "state.db")
                ->Run("UPDATE records SET body = ?", {Database::Blob{Encode(Named{"other"})}}));
  EXPECT_THAT(open()->Load<Named>(), Fails(Reason::kStateUnreadable, "is damaged"));
}

TEST(Store, TombstonesOnlyRiseAndTheOldestAreDropped) {
  const TempDir dir;
  const auto store = Store::Open(dir.path(), "a host", kMigrations).value();
  ASSERT_OK(store->Commit({.tombstone = Tombstone{"oldest", 1}}));
  ASSERT_OK(store->Commit({.tombstone = Tombstone{"a", UINT64_MAX}}));
  ASSERT_OK(store->Commit({.tombstone = Tombstone{"a", 9}}));
  ASSERT_OK(Database::Open(dir / "state.db")
                ->Run("WITH RECURSIVE n(i) AS (SELECT 3 UNION SELECT i + 1 FROM n WHERE i < ?) "
                      "INSERT INTO tombstones SELECT i, 'id' || i, '1' FROM n",
                      {kMaxTombstones}));
  EXPECT_EQ(store->ReleasedGeneration("oldest").value(), 1);
  ASSERT_OK(store->Commit({.tombstone = Tombstone{"newest", 1}}));
  EXPECT_EQ(store->ReleasedGeneration("oldest").value(), std::nullopt);
  EXPECT_EQ(store->ReleasedGeneration("a").value(), UINT64_MAX);
}

}  // namespace
}  // namespace gpupart::testing
