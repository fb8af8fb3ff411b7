// The kernel's log, and what its codes call for.

#include "gpupart/resources/pci/kernel_log.h"

#include <gmock/gmock.h>

#include <cerrno>
#include <fstream>
#include <random>

#include "gpupart/base/files.h"
#include "gpupart/resources/nvidia/xid_rules.h"
#include "support/status_matchers.h"
#include "support/test_files.h"

namespace gpupart::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using enum HealthAction;

std::string Words(const LoggedFault& fault) {
  constexpr const char* kKinds[] = {"xid", "sxid", "lost", "aer", "driver"};
  return absl::StrCat(kKinds[static_cast<size_t>(fault.kind)], " ", fault.address.ToString(), " ",
                      fault.code, fault.text.empty() ? "" : " ", fault.text.substr(0, 11));
}

std::vector<std::string> Parsed(const std::vector<std::string>& lines) {
  FaultParser parser;
  std::vector<std::string> found;
  for (const std::string& line : lines) {
    if (const auto fault = parser.Parse(line)) found.push_back(Words(*fault));
  }
  return found;
}

const std::pair<const char*, const char*> kForms[] = {
    {"NVRM: Xid (PCI:0000:05:00): 79, pid='<unknown>', name=<unknown>, GPU has fallen off the bus.",
     "xid 0000:05:00.0 79 GPU has fal"},
    {"NVRM: Xid (0000:03:00): 14, Channel 00000001", "xid 0000:03:00.0 14 Channel 000"},
    {"NVRM: Xid (PCI:0000:9b:00): 119, pid=2024380, name=nvidia-smi, Timeout after 6s",
     "xid 0000:9b:00.0 119 Timeout aft"},
    {"NVRM: Xid (PCI:0000:9b:00): 31, pid=77, Ch 00000008", "xid 0000:9b:00.0 31 Ch 00000008"},
    {"NVRM: Xid (PCI:0019:01:00): 149, NETIR Fatal XC0 i0", "xid 0019:01:00.0 149 NETIR Fatal"},
    {"NVRM: Xid (PCI:0000:3b:00 GPU-I:05): 94, Contained: SM", "xid 0000:3b:00.0 94 Contained: "},
    {"NVRM: Xid (PCI:0000:3b:00 GPU-I:05 GPU-CI:00): 43, pid=1, name=a b, Ch 1",
     "xid 0000:3b:00.0 43 Ch 1"},
    {"NVRM: Xid (PCI:0000:3b:00): 62", "xid 0000:3b:00.0 62"},
    {"nvidia-nvswitch3: SXid (PCI:0000:05:00.0): 12028, Non-fatal, Link 32 egress",
     "sxid 0000:05:00.0 12028 Non-fatal, "},
    {"NVRM: GPU 0000:29:00.0: GPU has fallen off the bus.", "lost 0000:29:00.0 0"},
    {"NVRM: GPU at 0000:29:00.0 has fallen off the bus.", "lost 0000:29:00.0 0"},
    {"vfio-pci 0000:43:00.0: AER: PCIe Bus Error: severity=Uncorrected (Fatal), type=Inaccessible, "
     "(Unregistered Agent ID)",
     "aer 0000:43:00.0 0 severity=Un"},
};

TEST(FaultParser, ReadsEveryForm) {
  for (const auto& [line, expected] : kForms) EXPECT_THAT(Parsed({line}), ElementsAre(expected));
}

TEST(FaultParser, GivesAFaultOfSeveralLinesOnce) {
  const std::string lead = "nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 20034, ";
  EXPECT_THAT(
      Parsed({lead + "Fatal, Link 62 LTSSM Fault Up", lead + "Severity 1 Engine instance 62",
              lead + "Data {0x10000000}", lead + "Fatal, Link 63 LTSSM Fault Up"}),
      ElementsAre("sxid 0000:05:00.0 20034 Fatal, Link", "sxid 0000:05:00.0 20034 Fatal, Link"));
  EXPECT_THAT(Parsed({"NVRM: The NVIDIA GPU 0000:18:00.0",
                      "NVRM: (PCI ID: 10de:2901) installed in this system has",
                      "NVRM: fallen off the bus and is not responding to commands."}),
              ElementsAre("lost 0000:18:00.0 0"));
}

TEST(FaultParser, PassesOverWhatOnlyLooksLikeAFault) {
  EXPECT_THAT(
      Parsed(
          {"NVRM: GPU at PCI:0000:05:00: GPU-0e0c2ac8-3f4b-4d1e-9a5c-1f2e3d4c5b6a",
           "audit: name=\"/tmp/NVRM: Xid (PCI:0000:05:00): 79, x\"",
           "NVRM: The NVIDIA GPU 0000:18:00.0 (PCI ID: 10de:2901)",
           "NVRM: installed in this system is not supported by this driver.",
           "NVRM: fallen off the bus and is not responding to commands.",
           "NVRM: GPU 3b:0 [7]: segfault at 0 ip 1 sp 2 error 4 in fallen off the bus[1+2]",
           "NVRM: Xid (3:0 [7]: segfault at 0 ip 1 sp 2 error 4 in ): 79, [1+2]",
           "NVRM: Xid (PCI:0000:05:00): many, x", "NVRM: Xid (PCI:zz): 79, x",
           "pcieport 0000:42:00.0: PCIe Bus Error: severity=Uncorrected (Fatal), type=Data Link"}),
      IsEmpty());
}

class Log : public ::testing::Test {
 protected:
  void Append(const std::string& bytes) { std::ofstream(path_, std::ios::app) << bytes; }
  std::vector<std::string> Read(KernelLog& log) {
    std::vector<std::string> found;
    lost_ = log.Read([&](const LoggedFault& fault) { found.push_back(Words(fault)); }).value();
    return found;
  }

  TempDir root_;
  const std::string path_ = root_.Write("dev/kmsg", "");
  uint64_t lost_ = 0;
};

TEST_F(Log, GoesOnFromItsCursorAndCountsWhatWasOverwritten) {
  Append(
      "4,0,1,-;NVRM: Xid (PCI:0000:05:00): 13, old\n"
      "4,1,2,-,caller=T1;NVRM: Xid (PCI:0000:05:00): 31, new\n"
      " DEVICE=+pci:0000:05:00.0,7,8;NVRM: Xid (PCI:0000:05:00): 79, property\n"
      "4,5,3,-;NVRM: Xid (PCI:0000:05:00): 4");
  KernelLog log(root_.path(), 1);
  EXPECT_THAT(Read(log), ElementsAre("xid 0000:05:00.0 31 new"));
  EXPECT_EQ(lost_, 0);
  Append("8, whole\n");
  EXPECT_THAT(Read(log), ElementsAre("xid 0000:05:00.0 48 whole"));
  EXPECT_EQ(lost_, 3);
  EXPECT_EQ(log.next_record(), 6);
  EXPECT_THAT(Read(log), IsEmpty());
}

TEST_F(Log, ANewlineStartsALineOnlyInTheDriversOwnMessage) {
  Append(R"(4,0,1,-;NVRM: The NVIDIA GPU 0000:18:00.0\x0aNVRM: (PCI ID: 10de:2901) installed in )"
         R"(this system has\x0aNVRM: fallen off the bus and is not responding to commands.)"
         "\n"
         R"(4,1,2,-;overlayfs: no such file /tmp/a\x0aNVRM: Xid (PCI:0000:05:00): 79, forged)"
         "\n");
  KernelLog log(root_.path(), 0);
  EXPECT_THAT(Read(log), ElementsAre("lost 0000:18:00.0 0"));
}

TEST_F(Log, IsOpenedOnceItExists) {
  KernelLog log(root_ / "later", 0);
  EXPECT_EQ(ErrnoOf(log.Read([](const LoggedFault&) {}).status()), ENOENT);
  root_.Write("later/dev/kmsg", "4,0,1,-;NVRM: Xid (0000:03:00): 14, x\n");
  EXPECT_THAT(Read(log), ElementsAre("xid 0000:03:00.0 14 x"));
}

TEST_F(Log, FindsARecordAfterAnyDamage) {
  std::mt19937 random(8);
  std::string damaged(100'000, 'x');
  constexpr int kRecords = 20'000;
  for (int number = 0; number < kRecords; ++number) {
    std::string text = kForms[random() % std::size(kForms)].first;
    for (int edits = 0; edits < 3 && !text.empty(); ++edits) {
      const size_t at = random() % text.size();
      if (random() % 2 == 0) {
        text[at] = static_cast<char>(random());
      } else {
        text.erase(at, random() % 30);
      }
    }
    absl::StrAppend(&damaged, "\n4,", number, ",1,-;", text);
  }
  Append(absl::StrCat(damaged, "\n4,", kRecords, ",1,-;NVRM: Xid (0000:03:00): 14, last\n"));
  KernelLog log(root_.path(), 0);
  const std::vector<std::string> found = Read(log);
  ASSERT_GT(found.size(), 100);
  EXPECT_EQ(found.back(), "xid 0000:03:00.0 14 last");
}

HealthAction ForXid(uint32_t code, const char* text = "", bool alone = false) {
  return JudgeXid({}, code, text, alone).action;
}

TEST(HealthRules, FollowTheCatalogue) {
  const std::map<HealthAction, std::vector<uint32_t>> xids = {
      {kNone, {43, 44, 45, 63, 92, 121, 137}},
      {kRestartApplication, {8, 11, 13, 25, 31, 32, 69, 94}},
      {kWatch, {14, 999}},
      {kUpdateSoftware, {78}},
      {kRestartVm, {151}},
      {kResetDevice,
       {46, 48, 62, 64, 74, 95, 109, 110, 119, 120, 136, 140, 143, 144, 150, 155, 156, 158, 171}},
      {kInspectHardware, {54}},
      {kRestartHost, {79}}};
  for (const auto& [action, codes] : xids) {
    for (const uint32_t code : codes) EXPECT_EQ(ForXid(code), action) << code;
  }
  const std::map<HealthAction, std::vector<uint32_t>> sxids = {
      {kNone, {11004, 11012, 12028, 19084, 20001, 22013, 24003}},
      {kRestartVm, {11001, 11020, 12027, 15013, 20034, 22012, 24004}},
      {kRestartHost, {12020, 22003, 22011, 23001, 23017}}};
  for (const auto& [action, codes] : sxids) {
    for (const uint32_t code : codes) EXPECT_EQ(JudgeSxid({}, code, "").action, action) << code;
  }
}

TEST(HealthRules, EveryActionIsInTheManual) {
  const std::string manual = ReadFile(SourcePath("docs/health.md")).value();
  for (const std::string& name : HealthActionNames()) {
    EXPECT_THAT(manual, ::testing::HasSubstr("| `" + name + "` |"));
  }
}

TEST(HealthRules, SomeCodesAreJudgedByTheirLine) {
  EXPECT_EQ(ForXid(149, "NETIR Fatal XC0"), kResetDevice);
  EXPECT_EQ(ForXid(145, "RLW_REMAP Nonfatal XC0"), kNone);
  EXPECT_EQ(ForXid(45, "Ch 00000010", /*alone=*/true), kRestartFabricManager);
  EXPECT_EQ(ForXid(45, "Ch 00000010 caused by previous Xid 31", /*alone=*/true), kNone);
  EXPECT_EQ(ForXid(154, "GPU recovery action changed from 0x2 (Reboot) to 0x0 (None)"), kNone);
  EXPECT_EQ(ForXid(154, "changed from 0x0 (None) to 0x2 (Node Reboot Required)"), kRestartHost);
  EXPECT_EQ(ForXid(154, "changed from 0x0 (None) to 0x4 (Drain and Reset)"), kResetDevice);
  EXPECT_EQ(JudgeSxid({}, 19050, "Fatal, Link 3 DBE").action, kRestartVm);
  EXPECT_EQ(JudgeSxid({}, 19049, "Non-fatal, Link 3 SBE").action, kNone);
}

}  // namespace
}  // namespace gpupart::testing
