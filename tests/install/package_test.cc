// What the Debian package holds. The lab installs it; nothing here does.

#include <absl/strings/str_split.h>
#include <gmock/gmock.h>

#include "support/process.h"

namespace gpupart {
namespace {

using ::testing::HasSubstr;

// Runs a shell command with the package as $1.
std::string Inspect(const std::string& command) {
  const testing::Finished result = testing::RunProgram({"sh", "-ec", command, "sh", PACKAGE_FILE});
  EXPECT_EQ(result.exit_code, 0) << result.err;
  EXPECT_EQ(result.err, "");
  return result.out;
}

TEST(Package, HoldsExactlyTheseFiles) {
  std::vector<std::string> files =
      absl::StrSplit(Inspect(R"(dpkg-deb --fsys-tarfile "$1" | tar -t | grep -v '/$' | cut -c2-)"),
                     '\n', absl::SkipEmpty());
  EXPECT_THAT(files, ::testing::Contains("/usr/share/doc/gpupart/manual/configuration.md"));
  std::erase_if(files, [](const std::string& file) {
    return file.starts_with("/usr/share/doc/gpupart/manual/");
  });
  EXPECT_THAT(files, ::testing::UnorderedElementsAreArray({
                         "/etc/gpupart/config.json",
                         "/etc/libvirt/hooks/qemu.d/gpupart",
                         "/usr/bin/gpupart-dra",
                         "/usr/bin/gpupart-kubevirt-hook",
                         "/usr/bin/gpupart-opensm",
                         "/usr/bin/gpupart-sim",
                         "/usr/bin/gpupartctl",
                         "/usr/bin/gpupartd",
                         "/usr/lib/gpupart/gpupart-dashboard",
                         "/usr/lib/gpupart/gpupart-helper",
                         "/usr/lib/gpupart/sim/libgpupart-sim.so",
                         "/usr/lib/gpupart/sim/libnvfm.so.1",
                         "/usr/lib/gpupart/sim/libnvidia-ml.so.1",
                         "/usr/lib/systemd/system/gpupart-opensm.service",
                         "/usr/lib/systemd/system/gpupartd.service",
                         "/usr/share/bash-completion/completions/gpupartctl",
                         "/usr/share/doc/gpupart/examples/config.json",
                         "/usr/share/doc/gpupart/examples/opensm.json",
                         "/usr/share/doc/gpupart/examples/prometheus/alertmanager.yml",
                         "/usr/share/doc/gpupart/examples/prometheus/alerts.yml",
                         "/usr/share/doc/gpupart/examples/prometheus/prometheus.yml",
                         "/usr/share/fish/vendor_completions.d/gpupartctl.fish",
                         "/usr/share/gpupart/libvirt/gpupart",
                         "/usr/share/gpupart/proto/gpupart/subnet/v1/partition_service.proto",
                         "/usr/share/gpupart/proto/gpupart/v1/allocation.proto",
                         "/usr/share/gpupart/proto/gpupart/v1/health.proto",
                         "/usr/share/gpupart/proto/gpupart/v1/history.proto",
                         "/usr/share/gpupart/proto/gpupart/v1/host.proto",
                         "/usr/share/gpupart/proto/gpupart/v1/host_service.proto",
                         "/usr/share/gpupart/proto/gpupart/v1/network.proto",
                         "/usr/share/gpupart/proto/gpupart/v1/topology.proto",
                         "/usr/share/man/man1/gpupart-kubevirt-hook.1.gz",
                         "/usr/share/man/man1/gpupart-sim.1.gz",
                         "/usr/share/man/man1/gpupartctl.1.gz",
                         "/usr/share/man/man8/gpupart-dra.8.gz",
                         "/usr/share/man/man8/gpupart-opensm.8.gz",
                         "/usr/share/man/man8/gpupartd.8.gz",
                         "/usr/share/zsh/vendor-completions/_gpupartctl",
                     }));
}

TEST(Package, EveryoneCanReadItsFilesAndOnlyRootChangeThem) {
  EXPECT_EQ(Inspect(R"(dpkg-deb --contents "$1" | sed -E '/^.rw.r-.r-. root.root /d')"), "");
}

TEST(Package, DependsOnTheLibrariesThatItLinksButNotOnNvidiaOrLibvirt) {
  const std::string depends = Inspect(R"(dpkg-deb --field "$1" Depends)");
  for (const char* name : {"libgrpc++", "libkmod2", "libpci3", "libsqlite3-0", "libsystemd0"}) {
    EXPECT_THAT(depends, HasSubstr(name));
  }
  EXPECT_THAT(depends, ::testing::Not(HasSubstr("nvidia")));
  EXPECT_THAT(depends, ::testing::Not(HasSubstr("libvirt")));
}

TEST(Package, TheConfigAndTheHookAreConffiles) {
  EXPECT_EQ(Inspect(R"(dpkg-deb --info "$1" conffiles)"),
            "/etc/gpupart/config.json\n/etc/libvirt/hooks/qemu.d/gpupart\n");
}

}  // namespace
}  // namespace gpupart
