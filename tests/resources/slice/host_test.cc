#include <random>

#include "driver_text.h"
#include "gpupart/resources/acs/acs_registers.h"
#include "gpupart/resources/slice/shared_gpu.h"
#include "gpupart/resources/vfio/binding.h"
#include "gpupart/resources/vfio/holder_search.h"
#include "resources/slice/slice_fixture.h"

namespace gpupart::sim {
namespace {

using AcsBackend = SliceFixture;

constexpr char kPorts[] = R"(
01:00.0 0604 1000:c030 acs=5f:1d sriov=1
02:00.0 0604 1000:c030 acs=1f:1d
03:00.0 0604 1000:c030
)";

TEST_F(AcsBackend, OnlyDirectTranslationChangesAndOnlyUntilAReboot) {
  Start(kPorts);
  const PciAddress port = At("01:00.0");
  ASSERT_OK(SetPortDirectTranslation(*kernel_, port, true));
  ASSERT_OK(SetPortDirectTranslation(*kernel_, port, true));
  EXPECT_THAT(machine_->TakeOperations(), ElementsAre(Operation{"acs", port.ToString()}));
  EXPECT_EQ(ReadPortAcs(*kernel_, port).value().value_or(Acs()).control, 0x5d);
  EXPECT_THAT(Differences(), ElementsAre("ACS control is 5d, not 1d"));
  ASSERT_OK(machine_->AddFault({{"acs"}, Effect::kIgnore}));
  EXPECT_THAT(SetPortDirectTranslation(*kernel_, port, false),
              Fails(Reason::kHardwareFailed, "did not take"));
  ASSERT_OK(machine_->Reboot());
  EXPECT_THAT(Differences(), IsEmpty());
}

TEST_F(AcsBackend, APortWithoutTheBitCanOnlyHaveItOff) {
  Start(kPorts);
  EXPECT_FALSE(ReadPortAcs(*kernel_, At("03:00.0")).value());
  for (const char* port : {"02:00.0", "03:00.0"}) {
    EXPECT_THAT(SetPortDirectTranslation(*kernel_, At(port), true),
                Fails(Reason::kUnsupported, "DirectTrans"));
    EXPECT_OK(SetPortDirectTranslation(*kernel_, At(port), false));
  }
}

using NetworkHolder = SliceFixture;

TEST_F(NetworkHolder, HoldsANicForAsLongAsItHasAnAddress) {
  Start("10:00.0 0200 15b3:1021 driver=mlx5_core net=eth0:up,eth1");
  const auto holders = [&] { return DescribeHolders(FindFunctionHolders(*kernel_, {kGpu})[kGpu]); };
  EXPECT_EQ(holders(), "the host's network (through eth0)");
  ASSERT_OK(machine_->SetInterfaceAddressed("eth0", false));
  EXPECT_EQ(holders(), "");
  ASSERT_OK(machine_->SetInterfaceAddressed("eth1", true));
  EXPECT_THAT(BindToVfio(*kernel_, {{kGpu}}), Fails(Reason::kDeviceHeld, "eth1"));
}

TEST(VendorProgram, GetsItsArgumentsAsTheyAreAndNeverRunsUnderARoot) {
  const ProgramResult printed =
      MakeLinuxKernel("")->RunProgram("/bin/echo", {"$HOME;", "*"}).value();
  EXPECT_EQ(printed.output, "$HOME; *\n");
  EXPECT_EQ(MakeLinuxKernel("")->RunProgram("/bin/false", {}).value().exit_status, 1);
  const gpupart::testing::TempDir dir;
  EXPECT_EQ(ErrnoOf(MakeLinuxKernel("")->RunProgram(dir / "missing", {}).status()), ENOENT);
  EXPECT_EQ(ErrnoOf(MakeLinuxKernel(dir.path())->RunProgram("/bin/true", {}).status()), ENOTSUP);
}

TEST(DriverText, ReadsTheDriversFormats) {
  EXPECT_EQ(MajorOf("Character devices:\n  9 nvidia-caps-imex\n237 nvidia-caps\n", "nvidia-caps"),
            237);
  EXPECT_FALSE(MajorOf("Character devices:\n\nBlock devices:\n  8 nvidia-caps\n", "nvidia-caps"));
  EXPECT_TRUE(ListsVgpuType("ID    : vGPU Name\n941   : NVIDIA RTX6000-Ada-1Q\n", "941"));
  EXPECT_FALSE(ListsVgpuType("ID    : vGPU Name\n9410  : 941\n", "941"));
}

TEST(DriverText, RandomInputYieldsOnlyWhatIsInIt) {
  const std::string pieces[] = {"\n",     " ",    ":",     "7",    "-",   "99999999999",
                                "Minor:", "caps", "Block", "\xff", {'\0'}};
  std::mt19937 random(1);
  for (int round = 0; round < 20000; ++round) {
    std::string text;
    for (size_t count = random() % 10; count > 0; --count)
      text += pieces[random() % std::size(pieces)];
    for (const auto number : {NumberAfter(text, "Minor:"), MajorOf(text, "caps")}) {
      if (number) ASSERT_THAT(text, HasSubstr(absl::StrCat(*number)));
    }
    if (ListsVgpuType(text, "7")) ASSERT_THAT(text, HasSubstr("7"));
  }
}

TEST(BinaryInput, RandomBytesAreNeverTrustedBeyondTheirEnd) {
  constexpr char kBytes[] = {0, 0, 0, 0, 0x0d, 0x10, 0x11, 0x13, '\xff'};
  constexpr size_t kOpaqueSizeOffset = 204;
  std::mt19937 random(1);
  int found = 0;
  int accepted = 0;
  for (int round = 0; round < 5000; ++round) {
    std::string bytes(random() % 330, '\0');
    for (char& byte : bytes) byte = kBytes[random() % std::size(kBytes)];
    if (const std::optional<size_t> at = FindAcsCapability(bytes)) {
      ++found;
      ASSERT_TRUE(*at >= 256 && *at + 8 <= bytes.size() && bytes[*at] == 0x0d);
    }
    if (ValidateVgpuMetadata(bytes).ok()) {
      ++accepted;
      uint32_t length = 0;
      bytes.copy(reinterpret_cast<char*>(&length), sizeof length, kOpaqueSizeOffset);
      ASSERT_LE(kOpaqueSizeOffset + sizeof length + length, bytes.size());
    }
  }
  EXPECT_GT(found, 0);
  EXPECT_GT(accepted, 0);
}

}  // namespace
}  // namespace gpupart::sim
