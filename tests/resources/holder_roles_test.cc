#include <sys/sysmacros.h>

#include <filesystem>

#include "gpupart/base/files.h"
#include "gpupart/resources/kernel/kernel.h"
#include "support/status_matchers.h"
#include "support/test_files.h"

namespace gpupart::testing {
namespace {

// Processes in a made-up /proc, each of which has a GPU's node mapped and no descriptor for it.
TEST(HolderRoles, FollowTheProgramsFileAndTheUserButNotTheName) {
  const TempDir root;
  ASSERT_OK(MakeDirectories(root / "usr/bin"));
  const std::string daemon = root.Write("usr/bin/nvidia-persistenced", "");
  const std::string service = root.Write("usr/bin/nv-fabricmanager", "");
  const std::string copy = root.Write("nvidia-persistenced", "");
  const auto add = [&](int pid, const std::string& program, int uid) {
    const std::string folder = absl::StrCat("proc/", pid, "/");
    ASSERT_OK(MakeDirectories(root / folder));
    root.Write(folder + "comm", "nvidia-persiste\n");
    root.Write(folder + "status", absl::StrCat("Name:\tx\nUid:\t", uid, "\t0\t0\t0\n"));
    root.Write(folder + "maps", "7f00-7f10 rw-s 00000000 00:05 9   /dev/nvidia1\n");
    std::filesystem::create_symlink(program, root / (folder + "exe"));
  };
  add(1, daemon, 110);
  add(2, service, 0);
  add(3, daemon, 1000);
  add(4, copy, 0);

  const auto kernel = MakeLinuxKernel(root / ".");
  std::vector<Holder::Role> roles;
  for (const Holder& holder : kernel->FindHolders({{"/dev/nvidia1", makedev(195, 1)}})) {
    roles.push_back(holder.role);
  }
  using enum Holder::Role;
  EXPECT_THAT(roles, ::testing::ElementsAre(kPersistenceDaemon, kNvidiaService, kOther, kOther));
  EXPECT_THAT(kernel->FindHolders({{"/dev/nvidia10", makedev(195, 10)}}), ::testing::IsEmpty());
}

}  // namespace
}  // namespace gpupart::testing
