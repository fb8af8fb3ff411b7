// What gpupartctl does with no daemon: usage errors, addresses, help, completions.

#include <absl/strings/str_cat.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "cli/ctl.h"
#include "gpupart/base/commit.h"
#include "gpupart/base/files.h"
#include "gpupart/base/install_paths.h"
#include "gpupart/client/errors.h"

namespace gpupart::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

class UsageTest : public ::testing::Test {
 protected:
  Finished Ctl(const Words& arguments) const { return RunCtl(socket_, arguments); }

  // Leaves a socket on which nobody listens, as a killed daemon does.
  void MakeDeadSocket() const {
    const UniqueFd fd(socket(AF_UNIX, SOCK_STREAM, 0));
    sockaddr_un address{.sun_family = AF_UNIX};
    socket_.copy(address.sun_path, sizeof(address.sun_path) - 1);
    ASSERT_EQ(bind(fd.get(), reinterpret_cast<sockaddr*>(&address), sizeof(address)), 0);
  }

  std::string CompletionFile(const std::string& shell) const {
    return dir_.Write("completion." + shell, Ctl({"completion", shell}).out);
  }

  TempDir dir_;
  const std::string socket_ = dir_ / "gpupart.sock";
};

TEST_F(UsageTest, PrintsVersionAndHelp) {
  EXPECT_THAT(Ctl({"--version"}), Prints("gpupartctl " + VersionAndCommit() + "\n"));
  EXPECT_THAT(Ctl({"show", "--version"}), Prints(Version()));
  EXPECT_THAT(Ctl({"--help"}), Prints("unix:/run/gpupart/gpupart.sock"));
  EXPECT_THAT(Ctl({"allocate", "--help"}), Prints("--dry-run,--validate-only"));
}

TEST_F(UsageTest, RefusesBadUsageBeforeItConnects) {
  const std::vector<std::pair<Words, std::string>> cases = {
      {{}, "a command is required"},
      {{"stauts"}, "the nearest is `status`"},
      {{"status", "--jsno"}, "unexpected argument \"--jsno\""},
      {{"release", "a", "b"}, "unexpected argument \"b\""},
      {{"allocate"}, "ID is required"},
      {{"allocate", "a"}, "--gpus, --device or --partition"},
      {{"allocate", "a", "--gpus", "0"}, "at least 1"},
      {{"allocate", "a", "--gpus", "-1"}, "not a whole number"},
      {{"allocate", "a", "--gpus", "4294967297"}, "more than 4294967295"},
      {{"allocate", "a", "--gpus", "1", "--gpus", "2"}, "takes one value"},
      {{"allocate", "a", "--device", "19:00.0,gpu1"}, "gpu1"},
      {{"allocate", "a", "--gpus", "1", "--tenant", "--dry-run"}, "its value is missing"},
      {{"allocate", "a", "--gpus", "1", "--tenant", "\xff"}, "not UTF-8"},
      {{"allocate", "a", "--gpus", "1", "--owner", "no-such-user"}, "no user named"},
      {{"allocate", "a", "--gpus", "1", "--owner="}, "must not be empty"},
      {{"allocate", "a", "--gpus", "1", "--ttl", "soon"}, "not a duration"},
      {{"allocate", "a", "--gpus", "1", "--mig", "1g.10gb"}, "ask for one thing"},
      {{"allocate", "a", "--gpus", "1", "--mig="}, "must not be empty"},
      {{"allocate", "a", "--mig", "1g.10gb", "--nics", "1"}, "need --gpus"},
      {{"allocate", "a", "--mig", "1g.10gb", "--scheduler", "best-effort"}, "needs --vgpu"},
      {{"allocate", "a", "--vgpu", "VF", "--scheduler", "fair"}, "not one of best-effort, "},
      {{"allocate", "a", "--vgpu", "VF", "--time-slice", "2ms"}, "needs --scheduler"},
      {{"allocate", "a", "--vgpu", "VF", "--container"}, "needs --memory"},
      {{"allocate", "a", "--memory", "10"}, "not a size with a unit"},
      {{"allocate", "a", "--memory", "0G"}, "more than 0"},
      {{"allocate", "a", "--memory", "99999999999999999999T"}, "at most"},
      {{"allocate", "a", "--gpus", "1", "--pkey", "5"}, "need --nics"},
      {{"allocate", "a", "--pkey", "5", "--vlan", "5"}, "excludes"},
      {{"allocate", "a", "--pkey", "0xffff"}, "the default partition"},
      {{"allocate", "a", "--pkey", "0x8000"}, "not a partition key"},
      {{"allocate", "a", "--pkey", "0x10001"}, "not a partition key"},
      {{"allocate", "a", "--pkey", "1f"}, "not a partition key"},
      {{"allocate", "a", "--pkey", "0x"}, "not a partition key"},
      {{"adopt", "a", "--vlan", "4095"}, "more than 4094"},
      {{"allocate", "a", "--gpus", "1", "--hosts", "file"}, "either --address or --hosts"},
      {{"allocate", "a", "--gpus", "1", "--skip-unreachable"}, "requires --hosts"},
      {{"report-health", "a"}, "--xid is required"},
      {{"attach", "a"}, "DOMAIN is required"},
      {{"import", "-", "--domain", "-"}, "cannot both"},
      {{"import", dir_.Write("xml", "<domain/>")}, "it is not JSON"},
      {{"import", dir_.Write("comma", "{\n\"tenant\": \"a\",\n}")}, "comma:3: unexpected '}'"},
      {{"import", dir_.Write("empty", "{}")}, "it asks for nothing"},
      {{"import", dir_.Write("newer", R"({"gpus": {}, "novelty": 1})")}, "novelty"},
      {{"libvirt-hook", "--", "vm", "prepare"}, "SUBOPERATION is required"},
      {{"list", "--timeout", "0"}, "more than 0"},
      {{"list", "--timeout", "inf"}, "at most ten years"},
      {{"activate", "a"}, "--partition is required"},
      {{"adopt", "a"}, "--device or --partition"},
      {{"cordon"}, "either a device's address or --host"},
      {{"uncordon", "19:00.0", "--host"}, "either a device's address or --host"},
      {{"completion", "csh"}, "not bash, zsh or fish"},
  };
  for (const auto& [arguments, message] : cases) EXPECT_THAT(Ctl(arguments), Refuses(2, message));
}

TEST_F(UsageTest, UsageErrorsAreJsonOnRequest) {
  EXPECT_THAT(Ctl({"allocate", "--json"}),
              Prints(R"({"error":{"code":"INVALID_ARGUMENT","reason":"BAD_USAGE","message":)", 2));
}

TEST_F(UsageTest, RefusesBadAddresses) {
  EXPECT_THAT(RunCtl("", {"list"}), Refuses(2, "must not be empty"));
  EXPECT_THAT(RunCtl("unix:", {"list"}), Refuses(2, "neither unix:PATH nor HOST:PORT"));
  EXPECT_THAT(RunCtl(dir_ / std::string(200, 'x'), {"list"}), Refuses(2, "over 107 bytes"));
  EXPECT_THAT(RunCtl(dir_.Write("plain", ""), {"list"}), Refuses(2, "is not a socket"));
  EXPECT_THAT(Ctl({"list", "--ca", dir_ / "ca.pem"}), Refuses(2, "are for TCP"));
}

TEST_F(UsageTest, TakesTheAddressInEveryFormAndPlace) {
  const auto names_the_socket = Refuses(7, "there is no socket at " + socket_ + "; start gpupartd");
  for (const char* prefix : {"", "unix:", "unix://"}) {
    EXPECT_THAT(RunCtl(prefix + socket_, {"list"}), names_the_socket);
  }
  EXPECT_THAT(RunCtl(dir_ / "other", {"list", "--address", socket_}), names_the_socket);
  EXPECT_THAT(
      RunProgram({"env", "GPUPART_ADDRESS=" + socket_, BuildPath("bin/gpupartctl"), "list"}),
      names_the_socket);
}

TEST_F(UsageTest, AChangeThatReachedNoDaemonHasAKnownOutcome) {
  MakeDeadSocket();
  EXPECT_THAT(Ctl({"allocate", "a", "--gpus", "1"}), Refuses(7, "nothing listens on " + socket_));
  EXPECT_THAT(Ctl({"release", "a", "--json"}), Prints("DAEMON_UNREACHABLE", 7));
  EXPECT_THAT(Ctl({"events", "--follow"}), Refuses(7, "nothing listens"));
}

TEST_F(UsageTest, SaysHowToGetPermissionForTheSocket) {
  MakeDeadSocket();
  ASSERT_EQ(chmod(socket_.c_str(), 0), 0);
  Words argv = CtlCommand(socket_, {"wait", "a"});
  if (geteuid() == 0) {
    const Words without_privileges = {"setpriv", "--bounding-set=-all", "--inh-caps=-all"};
    argv.insert(argv.begin(), without_privileges.begin(), without_privileges.end());
  }
  const Finished finished = RunProgram(argv);
  if (finished.err.starts_with("setpriv:")) GTEST_SKIP() << finished.err;
  EXPECT_THAT(finished, Refuses(9, "a member of the group that owns it"));
}

TEST_F(UsageTest, WaitSaysWhatItWasWaitingForWhenItGivesUp) {
  EXPECT_THAT(Ctl({"wait", "a", "--timeout", "1"}), Refuses(13, "a was not ready in time: "));
  EXPECT_EQ(Ctl({"wait", "a", "--timeout", "1", "--json"}).err, "");
}

TEST_F(UsageTest, BashCompletesCommandsOptionsAndChoices) {
  const std::string driver = dir_.Write("driver.bash", R"sh(
    source "$1"; shift
    COMP_WORDS=(gpupartctl "$@") COMP_CWORD=$#
    _gpupartctl
    echo "${COMPREPLY[*]}")sh");
  const auto complete = [&, script = CompletionFile("bash")](Words words) {
    words.insert(words.begin(), {"bash", driver, script});
    return RunProgram(words).out;
  };
  EXPECT_EQ(complete({"--json", "re"}),
            "release resize render repair reload reset report-health receipt\n");
  EXPECT_EQ(complete({"allocate", "a", "--t"}), "--time-slice --tenant --ttl --timeout\n");
  EXPECT_EQ(complete({"allocate", "a", "--isolation", "h"}), "hardware\n");
  EXPECT_EQ(complete({"completion", ""}), "bash zsh fish\n");
  EXPECT_EQ(complete({"--address", ""}), "\n");
}

TEST_F(UsageTest, ZshAcceptsItsCompletion) {
  if (!HaveProgram("zsh")) GTEST_SKIP() << "zsh is not installed";
  const Finished checked = RunProgram({"zsh", "-n", CompletionFile("zsh")});
  EXPECT_EQ(checked.exit_code, 0) << checked.err;
  EXPECT_THAT(Ctl({"completion", "zsh"}), Prints("'*--device=["));
}

TEST_F(UsageTest, FishCompletesOptions) {
  if (!HaveProgram("fish")) GTEST_SKIP() << "fish is not installed";
  const std::string driver =
      dir_.Write("driver.fish", "source $argv[1]; complete -C 'gpupartctl events --f'");
  EXPECT_THAT(RunProgram({"env", "HOME=" + dir_.path(), "fish", driver, CompletionFile("fish")}),
              Prints("--follow\tKeep printing"));
}

TEST_F(UsageTest, ManPageHasCommandsOptionsAndExitCodes) {
  const std::string page = ReadFile(BuildPath("src/cli/gpupartctl.1")).value();
  EXPECT_THAT(page, HasSubstr("module\\-map"));
  EXPECT_THAT(page, HasSubstr("\\-\\-validate\\-only"));
  EXPECT_THAT(page, HasSubstr("No capacity now."));
  EXPECT_THAT(page, Not(HasSubstr("man\\-page")));
}

TEST_F(UsageTest, DocsListEveryExitCode) {
  const std::string docs = ReadFile(SourcePath("docs/cli.md")).value();
  for (const auto& [code, meaning] : gpupart::ExitCodeMeanings()) {
    EXPECT_THAT(docs, HasSubstr(absl::StrCat("| ", static_cast<int>(code), " | ", meaning, " |")));
  }
}

}  // namespace
}  // namespace gpupart::testing
