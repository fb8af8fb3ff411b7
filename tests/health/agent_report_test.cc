#include "gpupart/host/agent_report.h"

#include <absl/strings/str_cat.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>

#include "gpupart/base/text.h"

namespace gpupart::testing {
namespace {

constexpr PciAddress kReportedGpu{0, 0x19};

std::string ReportWith(const std::string& lines) {
  return "gpupart-report 1\ngpu 0000:fe:00.0 0000:19:00.0\n" + lines + "\nend\n";
}

GpuByGuest Judged(const std::string& lines, const HealthOptions& options = {}) {
  return JudgeReported(kReportedGpu,
                       AgentReportReader().Take(ReportWith(lines)).value().gpus[kReportedGpu],
                       options);
}

// All that the host keeps of a report.
std::string KeptOf(const std::optional<AgentReport>& report) {
  if (!report) return "none";
  std::string text = absl::StrCat(report->self_checked);
  for (const std::string& failure : report->failed_checks) text += failure;
  for (const auto& [address, gpu] : report->gpus) {
    const GpuByGuest judged = JudgeReported(address, gpu, {});
    absl::StrAppend(&text, address.ToString(), judged.answered, judged.concern.message,
                    judged.quoted);
    for (const auto& [key, count] : judged.errors)
      absl::StrAppend(&text, key.first, key.second, count);
  }
  return text;
}

TEST(AgentReportTest, JudgesEachLineAsTheHostJudgesItsOwnUpToTheLimit) {
  using enum HealthAction;
  const std::pair<const char*, HealthAction> cases[] = {
      {"ecc 00000000:FE:00.0, 0, 900\nrows 00000000:FE:00.0, No, No", kNone},
      {"ecc 00000000:FE:00.0, 1, 0", kResetDevice},
      {"rows 00000000:FE:00.0, Yes, No", kResetDevice},
      {"rows 00000000:FE:00.0, 0, 1", kResetDevice},
      {"rows 00000000:FE:00.0, [N/A], [N/A]", kNone},
      {"log 9 NVRM: Xid (PCI:0000:fe:00): 13, pid=1, name=a, Graphics Exception", kNone},
      {"log 1 NVRM: Xid (PCI:0000:fe:00): 555, new", kWatch},
      {"log 1 NVRM: Xid (PCI:0000:fe:00): 79, GPU has fallen off the bus.", kResetDevice},
      {"log 1 NVRM: GPU 0000:fe:00.0: GPU has fallen off the bus.", kResetDevice},
      {"log 1 NVRM: Xid (PCI:0000:fe:00): 145, RLW Nonfatal", kNone},
      {"log 1 NVRM: Xid (PCI:0000:19:00): 48, the host's address means nothing in the guest",
       kNone},
      {"log 1 nvidia-nvswitch0: SXid (PCI:0000:fe:00.0): 12020, Fatal", kNone},
  };
  for (const auto& [lines, action] : cases)
    EXPECT_EQ(Judged(lines).concern.action, action) << lines;
  EXPECT_EQ(Judged("rows 00000000:FE:00.0, 0, 1", {.guest_limit = kRestartHost}).concern.action,
            kInspectHardware);
  EXPECT_EQ(Judged("ecc 00000000:FE:00.0, 1, 0", {.guest_limit = kNone}).concern.action, kNone);
}

TEST(AgentReportTest, AGpuHasAnsweredOnlyIfItsDriverGaveItsCounts) {
  EXPECT_TRUE(Judged("ecc 00000000:FE:00.0, 0, 0").answered);
  EXPECT_TRUE(Judged("ecc 00000000:FE:00.0, [N/A], [N/A]").answered);
  EXPECT_FALSE(Judged("ecc 00000000:FE:00.0, [GPU requires reset], [GPU requires reset]").answered);
  EXPECT_FALSE(Judged("ecc NVIDIA-SMI has failed because it couldn't communicate").answered);
  EXPECT_FALSE(Judged("check done").answered);
}

TEST(AgentReportTest, OnlyAWholeReportOfAKnownVersionCounts) {
  AgentReportReader reader;
  EXPECT_FALSE(reader.Take("OK 1073741824\ncheck done\nend\ngpupart-report 2\nend\n"));
  EXPECT_FALSE(reader.Take("gpupart-report 1\ncheck lost with its agent\n"));
  const AgentReport report =
      reader.Take(ReportWith("check first") + ReportWith("check second\r\nnews of a later agent"))
          .value();
  EXPECT_THAT(report.failed_checks, ::testing::ElementsAre("second"));
}

TEST(AgentReportTest, AFloodLeavesLittle) {
  std::string lines = "check " + std::string(1 << 20, '\x1b') + "\n";
  for (int number = 0; number < 5000; ++number) {
    absl::StrAppend(&lines,
                    "check again\nlog 99999999999999 NVRM: Xid (PCI:0000:fe:00): ", 200 + number,
                    ", x\ngpu ", absl::Hex(number + 1, absl::kZeroPad4), ":00:00.0 ",
                    absl::Hex(number, absl::kZeroPad4), ":01:00.0\necc ",
                    absl::Hex(number + 1, absl::kZeroPad4), ":00:00.0, 1, 1\n");
  }
  const AgentReport report = AgentReportReader().Take(ReportWith(lines)).value();
  EXPECT_EQ(report.gpus.size(), kMostAgentGpus);
  EXPECT_EQ(report.failed_checks.size(), kMostAgentChecks);
  EXPECT_THAT(JudgeReported(kReportedGpu, report.gpus.at(kReportedGpu), {}).errors,
              ::testing::ElementsAre(::testing::Pair(::testing::Pair("guest_xid", "other"),
                                                     kMostAgentFaultsOfGpu * UINT32_MAX)));
  EXPECT_LT(KeptOf(report).size(), 16 << 10);
}

// GPUPART_FUZZ_ROUNDS makes it a long run.
TEST(AgentReportTest, DamagedReportsReadTheSameHoweverTheyArriveAndStayText) {
  const std::string seed = ReportWith(
      "gpu 0000:fa:00.0 0000:3b:00.0\necc 00000000:FE:00.0, 2, 7\nrows 00000000:FA:00.0, Yes, No\n"
      "log 2 NVRM: Xid (PCI:0000:fe:00): 79, pid=1, name=a, gone\ncheck NIC is down\ncheck done");
  const std::string pieces[] = {"\n",
                                " ",
                                ", ",
                                ":",
                                "-1",
                                "99999999999999999999",
                                "\x1b[2J",
                                "\xff",
                                std::string(1, '\0'),
                                "end\n",
                                "gpupart-report 1\n",
                                "): ",
                                std::string(600, 'x')};
  const char* rounds = getenv("GPUPART_FUZZ_ROUNDS");
  std::mt19937 random(1);
  int reports = 0;
  for (int left = rounds != nullptr ? std::stoi(rounds) : 10000; left > 0 && !HasFailure();
       --left) {
    std::string bytes = seed;
    for (size_t edits = 1 + random() % 6; edits > 0; --edits) {
      const size_t at = random() % bytes.size();
      const std::string piece = random() % 2 == 0
                                    ? pieces[random() % std::size(pieces)]
                                    : bytes.substr(random() % bytes.size(), 1 + random() % 40);
      bytes.replace(at, random() % 8, piece);
    }
    AgentReportReader reader;
    std::optional<AgentReport> last;
    for (size_t at = 0, length = 0; at < bytes.size(); at += length) {
      length = 1 + random() % 50;
      if (auto report = reader.Take(absl::string_view(bytes).substr(at, length)))
        last = std::move(report);
    }
    const std::string kept = KeptOf(last);
    EXPECT_EQ(kept, KeptOf(AgentReportReader().Take(bytes))) << Printable(bytes);
    EXPECT_EQ(Printable(kept), kept);
    reports += last ? 1 : 0;
  }
  EXPECT_GT(reports, 1000);
}

}  // namespace
}  // namespace gpupart::testing
