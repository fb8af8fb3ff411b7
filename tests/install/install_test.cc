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
    prefix=$1 scratch=$2 build=$3 checkout=$4
    cd /
    mount -t tmpfs gone "$build"
    mount -t tmpfs gone "$checkout"
    PATH=$prefix/bin:/usr/bin:/bin
    export GPUPART_ADDRESS="unix:$scratch/socket"
    gpupartd --simulate hgx-h100 --state-dir "$scratch/state" --listen "$GPUPART_ADDRESS" \
      --config "$prefix/share/doc/gpupart/examples/config.json" &
    trap 'kill $!; wait' EXIT
    until gpupartctl --json status | grep -q '"moduleMapComplete": true'; do
      kill -0 $!
      sleep 0.1
    done
    gpupartctl --json allocate vm --gpus 4
    gpupartctl release vm
    gpupart-sim --help)";
  command.insert(command.end(), {"sh", "-ec", kScript, "sh", prefix_, dir_.path(),
                                 testing::BuildPath(""), testing::SourcePath("")});
  const Finished result = RunProgram(command);
  EXPECT_EQ(result.exit_code, 0) << result.err;
  EXPECT_THAT(result.out, HasSubstr("ALLOCATION_STATE_READY"));
}

}  // namespace
}  // namespace gpupart
