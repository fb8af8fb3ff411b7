// Our code against NVIDIA's own binaries, which run without a GPU as far as these tests go.

#include <dlfcn.h>

#include <cerrno>
#include <regex>

#include "gpupart/base/files.h"
#include "gpupart/resources/nvidia/nvml.h"
#include "support/boards.h"
#include "support/process.h"
#include "support/status_matchers.h"
#include "support/test_files.h"

namespace gpupart::testing {
namespace {

using ::testing::ElementsAre;

class NvidiaParts : public ::testing::Test {
 protected:
  void SetUp() override {
    const char* parts = getenv("GPUPART_NVIDIA_PARTS");
    if (parts == nullptr) {
      GTEST_SKIP() << "needs NVIDIA's packages in GPUPART_NVIDIA_PARTS, as in .ci/run";
    }
    nvml_ = absl::StrCat(parts, "/usr/lib/x86_64-linux-gnu/nvidia/current/libnvidia-ml.so.1");
    daemon_ = absl::StrCat(parts, "/usr/bin/nvidia-persistenced");
  }

  std::string nvml_;
  std::string daemon_;
  TempDir dir_;
};

TEST_F(NvidiaParts, NvmlHasEveryNameThatWeCall) {
  void* library = dlopen(nvml_.c_str(), RTLD_NOW);
  ASSERT_NE(library, nullptr) << dlerror();
  // NVML_CALL compiles only with a name that is declared there.
  const std::string ours =
      ReadFile(SourcePath("include/gpupart/resources/nvidia/nvml_abi.h")).value();
  const std::regex declaration(R"(\nCode (nvml\w+)\()");
  int names = 0;
  for (std::sregex_iterator at(ours.begin(), ours.end(), declaration), end; at != end;
       ++at, ++names) {
    // This library is from before Blackwell.
    if (at->str(1).find("DramEncryption") != std::string::npos) continue;
    EXPECT_NE(dlsym(library, at->str(1).c_str()), nullptr) << at->str(1);
  }
  EXPECT_GE(names, 50);
}

TEST_F(NvidiaParts, NvmlWithoutItsDriverBlamesNoGpu) {
  const auto kernel = MakeLinuxKernel(dir_ / "root");
  const NvmlAccess nvml{nvml_, {dir_ / "gate", 60'000, 60'000}};
  const absl::Status status = QueryNvml(*kernel, nvml, {Pci("fe")}).at(Pci("fe")).status();
  EXPECT_EQ(ReasonOf(status), Reason::kDriverUnavailable) << status;
}

TEST_F(NvidiaParts, ThePersistenceDaemonUnderstandsOurCalls) {
  constexpr uint32_t kSet = 1;
  constexpr uint32_t kGet = 2;
  const auto kernel = MakeLinuxKernel(dir_ / "root");
  EXPECT_EQ(ErrnoOf(kernel->CallPersistenceDaemon(kGet, {1, 0x3b, 2, 0}).status()), ENOENT);

  // Its socket has a fixed path, so it gets a /run of its own, and a list of drivers too.
  ASSERT_OK(MakeDirectories(dir_ / "root/run"));
  const Process daemon({"unshare", "--map-root-user", "--mount", "--pid", "--fork", "--kill-child",
                        "sh", "-c",
                        R"(mount --bind "$1" /run && mount -t tmpfs none /sys/bus/pci/drivers &&
          mkdir -p /sys/bus/pci/drivers/nvidia/0001:3b:02.0 &&
          "$2" --no-persistence-mode --nvidia-cfg-path "$3" && sleep 600)",
                        "sh", dir_ / "root/run", daemon_, NVIDIA_CFG_FOLDER});
  ASSERT_TRUE(Eventually([&] {
    return kernel->CallPersistenceDaemon(kGet, {1, 0x3b, 2, 0}).ok();
  })) << daemon.Stderr();

  EXPECT_THAT(kernel->CallPersistenceDaemon(kGet, {1, 0x3b, 2, 0}).value(), ElementsAre(0, 0));
  EXPECT_THAT(kernel->CallPersistenceDaemon(kGet, {0, 0x3b, 2, 0}).value(), ElementsAre(2));
  EXPECT_THAT(kernel->CallPersistenceDaemon(kSet, {1, 0x3b, 2, 0, 0}).value(), ElementsAre(0));
  EXPECT_FALSE(PathExists(dir_ / "root/run/opened"));
  ASSERT_OK(kernel->CallPersistenceDaemon(kSet, {1, 0x3b, 2, 0, 1}));
  EXPECT_EQ(ReadAttribute(dir_ / "root/run/opened"), "0001:3b:02.0");
  EXPECT_EQ(ErrnoOf(kernel->CallPersistenceDaemon(99, {}).status()), EPROTO);
}

}  // namespace
}  // namespace gpupart::testing
