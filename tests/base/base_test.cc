#include <cerrno>
#include <random>

#include "gpupart/base/files.h"
#include "gpupart/base/host_port.h"
#include "gpupart/base/pci_address.h"
#include "gpupart/base/text.h"
#include "support/status_matchers.h"
#include "support/test_files.h"

namespace gpupart::testing {
namespace {

TEST(HostAndPort, SplitsAtTheColonOutsideBrackets) {
  EXPECT_EQ(SplitHostAndPort("node-1:7443").host, "node-1");
  EXPECT_EQ(SplitHostAndPort("[::1]:80").host, "[::1]");
  EXPECT_EQ(SplitHostAndPort("[::1]:80").Port(), 80);
  EXPECT_EQ(SplitHostAndPort("node-1:").port_text, "");
  for (const char* text : {"", "node-1", "[::1]"}) {
    EXPECT_EQ(SplitHostAndPort(text).host, text);
    EXPECT_FALSE(SplitHostAndPort(text).port_text) << text;
  }
}

TEST(HostAndPort, TakesOnlyDigitsUpTo65535ForAPort) {
  EXPECT_EQ(SplitHostAndPort("a:0").Port(), 0);
  EXPECT_EQ(SplitHostAndPort("a:0080").Port(), 80);
  EXPECT_EQ(SplitHostAndPort("a:65535").Port(), 65535);
  for (const char* text :
       {"a", "a:", "a:65536", "a:-1", "a:+1", "a: 1", "a:1 ", "a:0x50", "a:http", "a:4294967376"}) {
    EXPECT_FALSE(SplitHostAndPort(text).Port()) << text;
  }
}

TEST(PciAddress, AcceptsEveryFormThatPeoplePaste) {
  for (const char* text :
       {"0000:3b:00.0", "3B:00.0", "00000000:3B:00.0", "pci_0000_3b_00_0", " 3b:00.0\r\n"}) {
    const auto address = PciAddress::Parse(text);
    ASSERT_OK(address);
    EXPECT_EQ(address->ToString(), "0000:3b:00.0");
  }
  EXPECT_EQ(PciAddress::Parse("10000:00:04.7")->ToString(), "10000:00:04.7");
}

TEST(PciAddress, RefusesEverythingElse) {
  for (const char* text : {"", "3b", "3b:00", "00.0", ":3b:00.0", "3b:20.0", "3b:00.8", "13b:00.0",
                           "0:0:3b:00.0", "../3b:00.0", "3b:00.0/..", "-1:00.0", "0x3b:00.0",
                           "100000000:3b:00.0", "pci_0000:3b:00.0"}) {
    EXPECT_THAT(PciAddress::Parse(text), Fails(Reason::kInvalidRequest, "0000:3b:00.0")) << text;
  }
}

TEST(PciAddress, FuzzedTextIsRefusedOrRoundTrips) {
  std::mt19937 random(1);
  const std::string alphabet("0123456789abF:._pci /\xff\0", 23);
  int accepted = 0;
  for (int round = 0; round < 50000; ++round) {
    std::string text = "0000:3b:00.0";
    for (unsigned edits = random() % 4; edits > 0; --edits) {
      text.replace(random() % text.size(), random() % 3, 1, alphabet[random() % alphabet.size()]);
    }
    const auto address = PciAddress::Parse(text);
    if (!address.ok()) continue;
    ++accepted;
    ASSERT_EQ(*PciAddress::Parse(address->ToString()), *address) << text;
  }
  EXPECT_GT(accepted, 1000);
}

TEST(Text, ADirectionOverrideMayBeInANameAndIsEscapedWhereverItIsShown) {
  const std::string name = {'a', '\xe2', '\x80', '\xae', 'b'};
  EXPECT_TRUE(IsPlainText(name));
  EXPECT_EQ(Printable(name), R"(a\xe2\x80\xaeb)");
  EXPECT_FALSE(IsPlainText("a\nb"));
  EXPECT_FALSE(IsPlainText("\xe2\x82"));
}

TEST(Text, WideCharactersTakeTwoColumnsAndCombiningOnesNone) {
  EXPECT_EQ(TerminalWidth("租户🙂"), 6);
  EXPECT_EQ(TerminalWidth("Zoe\u0308"), 3);
}

TEST(Text, PrintableKeepsUnicodeAndEscapesControlAndInvalidBytes) {
  EXPECT_EQ(Printable("Zoë 租户 🙂"), "Zoë 租户 🙂");
  EXPECT_EQ(Printable("a\nb\x1b[0m"), "a\\x0ab\\x1b[0m");
  EXPECT_EQ(Printable("\xc2\x9b|\xc0\xaf|\xed\xa0\x80|\xe2\x82"),
            "\\xc2\\x9b|\\xc0\\xaf|\\xed\\xa0\\x80|\\xe2\\x82");
}

TEST(Text, QuoteShortensHugeText) { EXPECT_LT(Quote(std::string(100000, 'x')).size(), 200U); }

TEST(Text, NearestFindsTheIntendedWord) {
  EXPECT_EQ(Nearest("StateDir", {"listen", "state_dir", "tls"}), "state_dir");
}

TEST(Files, ReadStopsAtItsLimitAndKeepsErrno) {
  const TempDir dir;
  EXPECT_EQ(ErrnoOf(ReadFile(dir.Write("big", std::string(11, 'x')), 10).status()), EFBIG);
  EXPECT_EQ(ErrnoOf(ReadFile(dir / "absent").status()), ENOENT);
}

TEST(Files, LockIsExclusiveUntilClosed) {
  const TempDir dir;
  auto first = TryLockFile(dir / "lock");
  ASSERT_OK(first);
  EXPECT_EQ(ErrnoOf(TryLockFile(dir / "lock").status()), EWOULDBLOCK);
  first->reset();
  EXPECT_OK(TryLockFile(dir / "lock"));
}

}  // namespace
}  // namespace gpupart::testing
