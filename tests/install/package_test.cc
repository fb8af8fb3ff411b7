// What the three packages hold. scripts/check-packages and the lab install them; nothing here does.

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <gmock/gmock.h>

#include <map>

#include "support/process.h"
#include "support/test_files.h"

namespace gpupart {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

// Runs a shell command with the packages' paths in $deb, $rpm and $tar.
std::string Inspect(const std::string& command) {
  const testing::Finished result = testing::RunProgram(
      {"sh", "-ec",
       R"(deb=$(ls "$0"/*.deb) rpm=$(ls "$0"/*.rpm) tar=$(ls "$0"/*.tar.gz); )" + command,
       testing::BuildPath("package")});
  EXPECT_EQ(result.exit_code, 0) << result.err;
  EXPECT_EQ(result.err, "");
  return result.out;
}

std::vector<std::string> Lines(const std::string& command) {
  return absl::StrSplit(Inspect(command), '\n', absl::SkipEmpty());
}

// The libraries that Debian 12 and 13, Ubuntu 22.04 and 24.04 and RHEL 9 all have under one name,
// each with the package that Debian and Ubuntu have it in.
const std::map<std::string, std::string> kSystemLibraries = {{"ld-linux-x86-64.so.2", "libc6"},
                                                             {"libc.so.6", "libc6"},
                                                             {"libm.so.6", "libc6"},
                                                             {"libstdc++.so.6", "libstdc++6"},
                                                             {"libgcc_s.so.1", "libgcc-s1"},
                                                             {"libssl.so.3", "libssl3"},
                                                             {"libcrypto.so.3", "libssl3"},
                                                             {"libz.so.1", "zlib1g"},
                                                             {"libexpat.so.1", "libexpat1"},
                                                             {"libarchive.so.13", "libarchive13"},
                                                             {"libsystemd.so.0", "libsystemd0"},
                                                             {"libkmod.so.2", "libkmod2"},
                                                             {"libpci.so.3", "libpci3"},
                                                             {"libnl-3.so.200", "libnl-3-200"},
                                                             {"libibumad.so.3", "libibumad3"}};

// The newest symbol versions in the oldest of those systems: glibc 2.34, GCC 11, OpenSSL 3.0, zlib
// 1.2.11, systemd 249, kmod 28 and pciutils 3.7.
const std::map<std::string, std::vector<int>> kNewestVersions = {
    {"GLIBC", {2, 34}},     {"GLIBCXX", {3, 4, 29}}, {"CXXABI", {1, 3, 13}}, {"GCC", {7, 0, 0}},
    {"OPENSSL", {3, 0, 0}}, {"ZLIB", {1, 2, 9}},     {"LIBSYSTEMD", {249}},  {"LIBKMOD", {22}},
    {"LIBPCI", {3, 7}},     {"IBUMAD", {1, 0}}};

bool IsOldEnough(const std::string& version) {
  const std::pair<std::string, std::string> parts =
      absl::StrSplit(version, absl::MaxSplits('_', 1));
  std::vector<int> numbers;
  for (const absl::string_view text : absl::StrSplit(parts.second, '.')) {
    if (!absl::SimpleAtoi(text, &numbers.emplace_back())) return false;
  }
  return kNewestVersions.contains(parts.first) && numbers <= kNewestVersions.at(parts.first);
}

TEST(Package, TheCheckOfSymbolVersionsRefusesNewerAndUnknownOnes) {
  for (const char* version : {"GLIBC_2.34", "GLIBC_2.4", "GLIBC_2.2.5", "GLIBCXX_3.4"})
    EXPECT_TRUE(IsOldEnough(version)) << version;
  for (const char* version :
       {"GLIBC_2.35", "GLIBCXX_3.4.30", "GLIBC_ABI_DT_RELR", "GLIBC_PRIVATE", "CURL_OPENSSL_4"})
    EXPECT_FALSE(IsOldEnough(version)) << version;
}

TEST(Package, NeedsOnlyWhatEveryDistributionHas) {
  const testing::TempDir dir;
  const std::string depends = Inspect(R"(dpkg-deb --field "$deb" Depends)");
  const std::vector<std::string> files = Lines("cd '" + dir.path() + R"sh('; mkdir deb rpm tar
      dpkg-deb -x "$deb" deb; rpm2archive - <"$rpm" | tar -xzC rpm; tar -xzf "$tar" -C tar
      find "$PWD" -type f -exec grep -lzP -m1 '^\x7fELF' {} +)sh");
  EXPECT_GE(files.size(), 3 * 15U);
  size_t checked = 0;
  for (const std::string& file : files) {
    SCOPED_TRACE(file);
    const std::string headers = "objdump -p '" + file + "' | ";
    for (const std::string& library : Lines(headers + "awk '$1 == \"NEEDED\" { print $2 }'")) {
      if (kSystemLibraries.contains(library)) {
        EXPECT_THAT(depends, HasSubstr(kSystemLibraries.at(library)));
      } else {
        EXPECT_THAT(Inspect(absl::StrCat("ldd '", file, "' | grep -F '", library, " =>'")),
                    HasSubstr(dir.path()));
      }
    }
    const std::vector<std::string> versions =
        Lines(headers + "awk '/^Version References/ { on = 1 } on && /^ +0x/ { print $4 }'");
    checked += versions.size();
    for (const std::string& version : versions) EXPECT_TRUE(IsOldEnough(version)) << version;
  }
  EXPECT_GT(checked, files.size());
}

// Such a symbol would replace the system's own for libvirt and NVIDIA's libraries.
TEST(Package, TheDaemonAndItsHelperExportNoBundledLibrary) {
  const testing::TempDir dir;
  Inspect("dpkg-deb -x \"$deb\" '" + dir.path() + "'");
  for (const char* program : {"/usr/bin/gpupartd", "/usr/lib/gpupart/gpupart-helper"}) {
    const std::string symbols = Inspect("nm -DC --defined-only '" + dir.path() + program + "'");
    for (const char* name : {"sqlite3", "grpc", "google::", "absl::", "pugi::", "ares_",
                             "re2::", "condition_variable"})
      EXPECT_THAT(symbols, Not(HasSubstr(name))) << program;
  }
}

TEST(Package, HoldsExactlyTheseFiles) {
  std::vector<std::string> files =
      Lines(R"(dpkg-deb --fsys-tarfile "$deb" | tar -t | grep -v '/$' | cut -c2-)");
  const std::string as_in_debian = " | sed s/site-functions/vendor-completions/";
  EXPECT_THAT(Lines(R"(rpm2archive - <"$rpm" | tar -tz | grep -v '/$' | cut -c2-)" + as_in_debian),
              ::testing::UnorderedElementsAreArray(files));
  EXPECT_THAT(
      Lines(
          R"(dpkg-deb --info "$deb" conffiles; tar -tzf "$tar" | grep -v '/$' | sed 's,[^/]*,/usr,')" +
          as_in_debian),
      ::testing::UnorderedElementsAreArray(files));
  EXPECT_THAT(files, ::testing::Contains("/usr/share/doc/gpupart/manual/configuration.md"));
  std::erase_if(files, [](const std::string& file) {
    return file.starts_with("/usr/share/doc/gpupart/manual/") ||
           file.starts_with("/usr/lib/gpupart/carried/libabsl_");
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
                         "/usr/lib/gpupart/carried/libcivetweb-cpp.so.1",
                         "/usr/lib/gpupart/carried/libcivetweb.so.1",
                         "/usr/lib/gpupart/carried/libprometheus-cpp-core.so.1.0",
                         "/usr/lib/gpupart/carried/libprometheus-cpp-pull.so.1.0",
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
                         "/usr/share/doc/gpupart/examples/prometheus/grafana-dashboard.json",
                         "/usr/share/doc/gpupart/examples/prometheus/prometheus.yml",
                         "/usr/share/doc/gpupart/third-party-libraries.txt",
                         "/usr/share/doc/gpupart/third-party-notices.txt",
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
  EXPECT_EQ(Inspect(R"({ dpkg-deb --contents "$deb"; tar -tvzf "$tar"; rpm -qlvp "$rpm"; } |
      sed -E '/^.rw.r-.r-. +([0-9]+ )?root[ \/]+root /d')"),
            "");
}

TEST(Package, NeitherNeedsNorProvidesNvidiaOrLibvirt) {
  const std::string needs =
      Inspect(R"(dpkg-deb --field "$deb" Depends; rpm -qp --requires "$rpm")");
  for (const char* name : {"libcurl4", "libcurl.so.4()(64bit)", "pci.ids", "hwdata", "libpci.so.3"})
    EXPECT_THAT(needs, HasSubstr(name));
  for (const char* name : {"nvidia", "libvirt", "absl", "civetweb", "prometheus"})
    EXPECT_THAT(needs, Not(HasSubstr(name)));
  EXPECT_THAT(Inspect(R"(rpm -qp --provides "$rpm")"), Not(HasSubstr(".so")));
}

TEST(Package, AnUpgradeKeepsEditsOfTheConfigAndTheHook) {
  constexpr char kFiles[] = "/etc/gpupart/config.json\n/etc/libvirt/hooks/qemu.d/gpupart\n";
  EXPECT_EQ(Inspect(R"(dpkg-deb --info "$deb" conffiles)"), kFiles);
  // "cn" is a config file that is not replaced.
  EXPECT_EQ(
      Inspect(R"(rpm -qp --qf '[%{FILEFLAGS:fflags} %{FILENAMES}\n]' "$rpm" | sed -n 's/^cn //p')"),
      kFiles);
}

TEST(Package, ListsEachBundledLibraryWithItsVersionAndItsNotice) {
  const auto read = [](const std::string& name) {
    return Inspect("tar -xzOf \"$tar\" --wildcards '*/third-party-" + name + ".txt'");
  };
  const std::string list = read("libraries");
  const std::string notices = read("notices");
  for (const std::string name :
       {"abseil", "c-ares", "civetweb", "cli11", "grpc", "nlohmann-json3", "prometheus-cpp",
        "protobuf", "pugixml", "re2", "sqlite3", "utfcpp"}) {
    EXPECT_THAT(list, ::testing::ContainsRegex("\n" + name + " [0-9]"));
    EXPECT_THAT(notices, HasSubstr("======== " + name + " "));
  }
  EXPECT_THAT(notices, HasSubstr("TERMS AND CONDITIONS FOR USE, REPRODUCTION, AND DISTRIBUTION"));
}

}  // namespace
}  // namespace gpupart
