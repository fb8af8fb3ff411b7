// `cmake --install` of this build into a temporary prefix.

#include <gmock/gmock.h>

#include "gpupart/base/files.h"
#include "support/process.h"
#include "support/test_files.h"

namespace gpupart {
namespace {

using testing::Finished;
using ::testing::HasSubstr;
using testing::RunProgram;

class Install : public ::testing::Test {
 protected:
  void SetUp() override {
    const Finished result =
        RunProgram({CMAKE_COMMAND, "--install", testing::BuildPath(""), "--prefix", prefix_});
    ASSERT_EQ(result.exit_code, 0) << result.err;
  }

  const testing::TempDir dir_;
  const std::string prefix_ = dir_ / "any prefix";
  const std::string unit_ = prefix_ + "/lib/systemd/system/gpupartd.service";
};

TEST_F(Install, TheUnitIsValidAndNamesTheInstalledDaemon) {
  EXPECT_THAT(ReadAttribute(unit_).value_or(""),
              HasSubstr("\nExecStart=\"" + prefix_ + "/bin/gpupartd\"\n"));
  // It only warns of an unknown key, so the output counts too.
  const Finished verified = RunProgram({"systemd-analyze", "verify", "--man=no", unit_});
  EXPECT_EQ(verified.exit_code, 0) << verified.err;
  EXPECT_THAT(verified.err, ::testing::Not(HasSubstr("gpupartd.service")));
}

TEST_F(Install, TheUnitsExposureIsBelowFive) {
  const Finished result =
      RunProgram({"systemd-analyze", "security", "--offline=true", "--threshold=49", unit_});
  EXPECT_THAT(result.out, HasSubstr("Overall exposure level")) << result.err;
  EXPECT_EQ(result.exit_code, 0) << result.out;
}

TEST_F(Install, TheProgramsRunWithTheCheckoutGone) {
  std::vector<std::string> command = {"unshare", "--mount"};
  if (geteuid() != 0) command.emplace_back("--map-root-user");
  std::vector<std::string> trial = command;
  trial.insert(trial.end(), {"mount", "-t", "tmpfs", "trial", prefix_});
  if (const Finished result = RunProgram(trial); result.exit_code != 0) {
    GTEST_SKIP() << "hiding the checkout needs a mount namespace: " << result.err;
  }

  constexpr char kScript[] = R"(
    prefix=$1 build=$2 checkout=$3
    cp "$checkout/tests/install/main-job" "$prefix"
    cd /
    mount -t tmpfs gone "$build"
    mount -t tmpfs gone "$checkout"
    "$prefix/bin/gpupartd" --simulate hgx-h100 --state-dir "$prefix/state" --check-config \
      --config "$prefix/share/doc/gpupart/examples/config.json"
    "$prefix/main-job" "$prefix/bin")";
  command.insert(command.end(), {"sh", "-ec", kScript, "sh", prefix_, testing::BuildPath(""),
                                 testing::SourcePath("")});
  const Finished result = RunProgram(command);
  EXPECT_EQ(result.exit_code, 0) << result.out << result.err;
  EXPECT_THAT(result.out, HasSubstr("The main job works"));
}

TEST_F(Install, TheHookFindsTheInstalledClient) {
  const Finished result = RunProgram(
      {"sh", "-c", R"(echo '<domain><devices><hostdev' | PATH=/usr/bin "$0" vm prepare begin -)",
       prefix_ + "/share/gpupart/libvirt/gpupart"},
      {"GPUPART_ADDRESS=tcp:"});
  EXPECT_THAT(result.err, HasSubstr("[BAD_USAGE]"));
}

}  // namespace
}  // namespace gpupart
