#include "gpupart/store/store.h"

#include "gpupart/base/files.h"
#include "gpupart/store/schema.h"
#include "support/status_matchers.h"
#include "support/test_files.h"

namespace gpupart::testing {
namespace {

TEST(Schema, MigrationsRunInOrderOnceAndKeepTheData) {
  const TempDir dir;
  std::vector<std::string> migrations = {"CREATE TABLE t (a)"};
  ASSERT_OK(OpenStateFile(dir / "db", migrations)->Run("INSERT INTO t VALUES (1)"));
  migrations.emplace_back("UPDATE t SET a = a + 1");
  migrations.emplace_back("UPDATE t SET a = a * 10");
  for (int opening = 0; opening < 2; ++opening) {
    EXPECT_EQ(OpenStateFile(dir / "db", migrations)->Number("SELECT a FROM t").value(), 20);
  }
}

TEST(Schema, AFailedMigrationChangesNothing) {
  const TempDir dir;
  const std::string create = "CREATE TABLE t (a); INSERT INTO t VALUES (1)";
  ASSERT_OK(OpenStateFile(dir / "db", {create}));
  EXPECT_FALSE(OpenStateFile(dir / "db", {create, "DELETE FROM t", "nonsense"}).ok());
  EXPECT_EQ(OpenStateFile(dir / "db", {create})->Number("SELECT a FROM t").value(), 1);
}

TEST(Schema, CommitsAreSyncedToAWriteAheadLog) {
  const TempDir dir;
  Database database = OpenStateFile(dir / "db", SchemaMigrations()).value();
  EXPECT_EQ(database.Query("PRAGMA journal_mode")->at(0).at(0), "wal");
  EXPECT_EQ(database.Number("PRAGMA synchronous").value(), 2);
}

TEST(Schema, ALogWithoutItsDatabaseIsNotAFirstStart) {
  const TempDir dir;
  dir.Write("db-wal", "frames");
  EXPECT_THAT(OpenStateFile(dir / "db", SchemaMigrations()),
              Fails(Reason::kStateUnreadable, "missing"));
  EXPECT_FALSE(PathExists(dir / "db"));
}

TEST(Store, TextStaysText) {
  const TempDir dir;
  const std::string nasty = "'); DROP TABLE records; --\"\\ Zoë";
  ASSERT_OK(Store::Open(dir.path(), "a host")
                .value()
                ->Commit({.put = {{.id = nasty, .request = {.tenant = nasty}}}}));
  const StoredState state = Store::Open(dir.path(), "a host").value()->Load().value();
  ASSERT_EQ(state.records.size(), 1);
  EXPECT_EQ(state.records[0].request.tenant, nasty);
}

TEST(Store, TombstonesOnlyRiseAndTheOldestAreDropped) {
  const TempDir dir;
  const auto store = Store::Open(dir.path(), "a host").value();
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
