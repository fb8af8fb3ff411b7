// Receipts, the history of parts, and usage.

#include <absl/strings/match.h>
#include <google/protobuf/util/time_util.h>

#include "gpupart/base/clock.h"
#include "gpupart/host/usage.h"
#include "gpupart/sim/health.h"
#include "hand_over/fixture.h"

namespace gpupart::testing {
namespace {

using google::protobuf::util::TimeUtil;
using ::testing::DoubleNear;
using ::testing::StartsWith;

constexpr double kMsPerHour = 3'600'000;

std::string TimeField(const char* name, int64_t unix_ms) {
  return absl::StrCat(" ", name, " {",
                      TimeUtil::MillisecondsToTimestamp(unix_ms).ShortDebugString(), "} ");
}

// A time that lies after all that has happened, and before all that will.
int64_t Moment() {
  const int64_t moment = UnixMilliseconds() + 1;
  while (UnixMilliseconds() <= moment) std::this_thread::yield();
  return moment;
}

class Records : public HandOverFixture {
 protected:
  v1::ListUsageResponse UsageOf(const std::string& request = "") const {
    return client().Ask<v1::ListUsageResponse>(request).value();
  }
  [[nodiscard]] bool HistoryGets(const std::string& device, const std::string& text) const {
    return Eventually(
        [&] { return ::testing::Value(HistoryOf(device), Contains(HasSubstr(text))); });
  }
};

TEST_F(Records, AReceiptOutlastsItsAllocationAndNamesNoOtherTenant) {
  Start(SmallPcieHost(), kWarmPool);
  for (const std::string name : {"earlier", "acme", "later"}) {
    ASSERT_OK(client().Allocate(name + "-vm", kFirstGpu + ("tenant: '" + name + "'")));
    ASSERT_OK(client().Release(name + "-vm"));
  }
  daemon_->Reboot();
  for (const Words& command :
       {Words{"receipt", "acme-vm"}, Words{"receipt", "acme-vm", "--json"}}) {
    const Finished receipt = Ctl(command);
    EXPECT_THAT(receipt,
                AllOf(Prints("GPU-one"), Prints("memory_clear"), Prints("back with the host")));
    EXPECT_THAT(receipt.out, AllOf(Not(HasSubstr("earlier")), Not(HasSubstr("later"))));
  }
  EXPECT_TRUE(ReceiptOf("acme-vm").verified());
  EXPECT_THAT(Ctl({"receipt", "nobody"}), Refuses(3, "no receipt"));
}

TEST_F(Records, AReusedIdGivesOneAllocationsReceipt) {
  Start(SmallPcieHost());
  ASSERT_OK(client().Allocate("vm", kFirstGpu));
  ASSERT_OK(client().Release("vm"));
  const int64_t between = Moment();
  ASSERT_OK(client().Allocate("vm", "gpus {addresses: '20:00.0'}"));
  for (const auto& [rest, uuid] : {std::pair<std::string, std::string>{"", "GPU-two"},
                                   {TimeField("created_before", between), "GPU-one"}}) {
    const auto response =
        client().Ask<v1::GetReceiptResponse>("allocation_id: 'vm'" + rest).value();
    ASSERT_EQ(response.receipts_size(), 1);
    EXPECT_EQ(response.receipts(0).uuid(), uuid);
    EXPECT_EQ(response.receipts(0).has_return_time(), !rest.empty());
  }
}

TEST_F(Records, EventsCarryTheTenantAndTheParts) {
  Start(SmallPcieHost());
  ASSERT_OK(client().Allocate("vm", absl::StrCat(kFirstGpu, "tenant: 'acme'")));
  ASSERT_OK(client().Release("vm"));
  const std::vector<v1::Event> events = client().Events();
  ASSERT_EQ(events.size(), 4);
  for (const v1::Event& event : events) {
    EXPECT_EQ(event.tenant(), "acme") << event.type();
    EXPECT_EQ(event.devices().at(0).uuid(), "GPU-one");
    EXPECT_EQ(event.devices().at(0).serial_number(), "00-00-00-00-00-00-00-01");
  }
}

TEST_F(Records, AHistoryFollowsItsPartThroughRebootsAndSlots) {
  Start(SmallPcieHost());
  ASSERT_OK(client().Allocate("vm", absl::StrCat(kFirstGpu, "tenant: 'acme'")));
  ASSERT_OK(client().Release("vm"));
  for (const int xid : {13, 13, 63}) ASSERT_OK(sim::InjectXid(machine(), Pci("10"), xid));
  ASSERT_TRUE(HistoryGets("GPU-one", "Xid 63"));
  ASSERT_OK(sim::InjectAer(machine(), Pci("10"), sim::AerSeverity::kCorrectable, 4));
  ASSERT_TRUE(HistoryGets("GPU-one", "AER correctable, 4 times"));

  daemon_->Reboot(Edited(Edited(SmallPcieHost(), "01 uuid=GPU-one", "04 uuid=GPU-four"),
                         "03 uuid=GPU-three", "01 uuid=GPU-one"));
  ASSERT_OK(client().Call("ResetDevice", "address: '30:00.0'"));
  const std::vector<std::string> history = HistoryOf("GPU-one");
  EXPECT_THAT(history,
              AllOf(Contains(StartsWith("READY acme")), Contains(StartsWith("RELEASED acme")),
                    Contains(HasSubstr("Xid 13, 2 times")),
                    Contains(AllOf(StartsWith("DEVICE_ARRIVED : 0000:30:00.0"),
                                   HasSubstr("last at 0000:10:00.0")))));
  EXPECT_THAT(history.back(), StartsWith("DEVICE_RESET"));
  for (const char* name : {"gpu-ONE", "00:00:00:00:00:00:00:01", "30:00.0"})
    EXPECT_EQ(HistoryOf(name), history);
  EXPECT_THAT(HistoryOf("10:00.0"), ElementsAre(StartsWith("DEVICE_ARRIVED")));
  EXPECT_THAT(HistoryOf("GPU-three").back(), StartsWith("DEVICE_REMOVED"));
  EXPECT_THAT(Ctl({"history", "GPU-one", "--since", "7d"}), Prints("Xid 63"));
  EXPECT_THAT(Ctl({"history", "GPU-one", "--until", "2020-01-01"}), Prints("No events"));
  EXPECT_THAT(Ctl({"history", "GPU-five"}), Refuses(2, "has not had"));
  EXPECT_THAT(Ctl({"history", "GPU-one", "--since", "01/02/2026"}), Refuses(2, "write 2026-11-01"));
}

TEST_F(Records, ReplacingAQuarantinedGpuIsAnnounced) {
  Start(SmallPcieHost());
  ASSERT_OK(sim::InjectXid(machine(), Pci("10"), 54));
  ASSERT_TRUE(Becomes(v1::DEVICE_STATE_QUARANTINED));
  daemon_->Reboot(Edited(SmallPcieHost(), "01 uuid=GPU-one", "04 uuid=GPU-four"));
  ASSERT_TRUE(Becomes(v1::DEVICE_STATE_FREE));
  EXPECT_EQ(client().CountEvents("DEVICE_REMOVED"), 1);
  EXPECT_EQ(client().CountEvents("DEVICE_ARRIVED"), 1);
  EXPECT_THAT(HistoryOf("GPU-one"), Contains(StartsWith("QUARANTINED")));
  EXPECT_THAT(HistoryOf("10:00.0"), Not(Contains(StartsWith("QUARANTINED"))));
}

TEST_F(Records, UsageIsCountedOnceThroughCrashesRebootsAndRepairs) {
  Start(SmallBoard());
  ASSERT_OK(client().Allocate("vm", "tenant: 'acme' gpus {count: 2}"));
  ASSERT_OK(client().Allocate("other", "tenant: 'zeta' gpus {count: 1}"));
  const int64_t start = Moment();
  daemon_->Kill();
  Restart();
  const int64_t before_reboot = Moment();
  daemon_->Reboot();
  ASSERT_TRUE(Settles());
  ASSERT_OK(client().Call("Repair", "allocation_id: 'vm'"));
  const int64_t end = Moment();
  ASSERT_OK(client().Release("vm"));
  const int64_t after = Moment();

  const auto between = [&](int64_t from, int64_t to) {
    return UsageOf("tenant: 'acme'" + TimeField("start_time", from) + TimeField("end_time", to))
        .records();
  };
  ASSERT_EQ(between(start, end).size(), 1);
  const v1::UsageRecord record = between(start, end)[0];
  EXPECT_THAT((record.gpu_hours() + record.degraded_gpu_hours()) * kMsPerHour,
              DoubleNear(2.0 * (end - start), 1e-6));
  EXPECT_GT(record.degraded_gpu_hours(), 0);
  EXPECT_EQ(between(start, before_reboot).at(0).degraded_gpu_hours(), 0);
  EXPECT_THAT(between(after, after + 1000), IsEmpty());
  EXPECT_EQ(UsageOf().records_size(), 2);
}

TEST_F(Records, ASliceCountsAsItsShareAndAFailedAllocationAsNothing) {
  Start(TwoGpus(kH100));
  ASSERT_OK(client().Allocate("half", "mig {profile: '3g.40gb'}"));
  Inject("reset", "", sim::Effect::kFail);
  ASSERT_FALSE(client().Allocate("failed", 1).ok());
  ASSERT_EQ(UsageOf().records_size(), 1);
  EXPECT_EQ(UsageOf().records(0).gpu_count(), 0.5);

  Start(TwoGpus(absl::StrCat(kL40s, "vgpu=vendor")));
  ASSERT_OK(client().Allocate("quarter", "vgpu {type: 'L40S-12Q'}"));
  EXPECT_EQ(UsageOf().records().at(0).gpu_count(), 0.25);
}

TEST_F(Records, ATenantsNameStaysTextInASpreadsheet) {
  Start(SmallPcieHost());
  for (const auto& [id, tenant] : {std::pair{"a", "=cmd|\"x\",1"}, {"b", "007"}, {"c", "Zoë"}}) {
    ASSERT_THAT(Ctl({"allocate", id, "--gpus", "1", "--tenant", tenant}), Prints(id));
  }
  EXPECT_THAT(Ctl({"usage", "--csv"}), AllOf(Prints(R"("a","'=cmd|""x"",1",)"),
                                             Prints(R"("b","'007",)"), Prints(R"("c","Zoë",)")));
  EXPECT_THAT(Ctl({"usage", "--tenant", "007", "--from", "2020-01-01", "--to", "2999-01-01"}),
              Prints("In all: "));
  EXPECT_THAT(Ctl({"usage", "--from", "2026-12-01", "--to", "2026-11-01"}),
              Refuses(2, "ends before"));
}

TEST_F(Records, PagesHoldEachRecordOnce) {
  Start(SmallPcieHost(), kWarmPool);
  std::vector<std::string> made;
  for (int count = 0; count < 7; ++count) {
    ASSERT_OK(client().Allocate(made.emplace_back(absl::StrCat("vm", count)), 1));
    if (count != 1) ASSERT_OK(client().Release(made.back()));
  }
  std::vector<std::string> seen;
  std::string token;
  do {
    const v1::ListUsageResponse page = UsageOf("page_size: 3 page_token: '" + token + "'");
    ASSERT_LE(page.records_size(), 3);
    for (const v1::UsageRecord& record : page.records()) seen.push_back(record.allocation_id());
    token = page.next_page_token();
    ASSERT_OK(client().Release("vm1"));
  } while (!token.empty());
  EXPECT_EQ(seen, made);
  EXPECT_THAT(client().Call("ListUsage", "page_token: 'x'"),
              Fails(Reason::kInvalidRequest, "page_token"));
}

TEST_F(Records, OldRecordsAreDroppedAndTheAnswerSaysSo) {
  Start(SmallPcieHost(), R"("history": {"days": 0.00001})");
  ASSERT_OK(client().Allocate("live", 1));
  ASSERT_OK(client().Allocate("gone", 1));
  ASSERT_OK(client().Release("gone"));
  ASSERT_TRUE(Eventually([&] { return UsageOf().records_size() == 1; }));
  EXPECT_EQ(UsageOf().records(0).allocation_id(), "live");
  EXPECT_TRUE(
      Eventually([&] { return !client().Call("GetReceipt", "allocation_id: 'gone'").ok(); }));
  EXPECT_TRUE(ReceiptOf("live").verified());
  daemon_->Reboot();
  EXPECT_THAT(Ctl({"usage"}).err, HasSubstr("complete only from"));
}

TEST(Usage, HoursAreClippedToThePeriod) {
  constexpr int64_t kHour = 3'600'000;
  const Usage usage{
      .gpu_count = 4, .held = {10 * kHour}, .degraded = {{11 * kHour, 12 * kHour}, {20 * kHour}}};
  const GpuHours hours = HoursOf(usage, 0, 21 * kHour);
  EXPECT_EQ(hours.sound, 36);
  EXPECT_EQ(hours.degraded, 8);
  EXPECT_EQ(HoursOf(usage, 12 * kHour, 13 * kHour).sound, 4);
  EXPECT_EQ(HoursOf(usage, 0, 10 * kHour).sound, 0);
}

}  // namespace
}  // namespace gpupart::testing
