// Keeps the modules in the order that docs/architecture.md draws.

#include <absl/strings/match.h>
#include <absl/strings/str_split.h>
#include <gmock/gmock.h>

#include <map>
#include <regex>
#include <set>

#include "gpupart/base/files.h"
#include "support/test_files.h"

namespace gpupart::testing {
namespace {

constexpr int kProgram = 8;

const std::map<std::string, int> kLayers = {
    {"base", 0},          {"topology", 1},   {"config", 2},        {"http", 2},
    {"allocator", 3},     {"guest", 3},      {"store", 3},         {"helper", 3},
    {"core", 4},          {"resources", 5},  {"host", 6},          {"api", 7},
    {"client", 7},        {"cli", kProgram}, {"daemon", kProgram}, {"kube", kProgram},
    {"opensm", kProgram}, {"sim", kProgram}};

std::string ModuleOf(const std::string& path) {
  const std::vector<std::string> parts = absl::StrSplit(path, '/');
  const std::string& module = parts.at(parts[0] == "include" ? 2 : 1);
  // `gpupartctl dashboard` is one of the client's commands.
  return module == "dashboard" ? "cli" : module;
}

// Why `path` may not have this line; empty if it may.
std::string ObjectionTo(const std::string& path, const std::string& line) {
  static const std::regex kInclude(R"re(#include "(?:gpupart/)?([\w.]+)/(.*)")re");
  std::smatch match;
  if (!line.starts_with("#include") || !std::regex_search(line, match, kInclude)) return "";
  if (absl::StrContains(line, "../../") || (match[1] == ".." && std::ranges::count(path, '/') < 3))
    return "leaves its module by a relative path";
  const std::string own = ModuleOf(path);
  const std::string other = ModuleOf("src/" + match.str(1));
  // This header is only the format of a host description, which `gpupartctl snapshot` writes.
  if (other == own || !kLayers.contains(other) ||
      (own == "cli" && other == "sim" && match[2] == "description.h"))
    return "";
  return kLayers.at(other) < kLayers.at(own) ? "" : other + " is not below " + own;
}

// Calls `check` with each line of the modules.
void ForEachLine(const std::set<std::string>& modules,
                 const std::function<void(const std::string&, const std::string&)>& check) {
  int files = 0;
  for (const char* folder : {"include", "src"}) {
    for (const std::string& path : SourcesUnder(folder)) {
      ASSERT_TRUE(kLayers.contains(ModuleOf(path))) << path << " is in no layer";
      if (!modules.empty() && !modules.contains(ModuleOf(path))) continue;
      ++files;
      const std::string code = ReadFile(SourcePath(path)).value();
      for (const absl::string_view line : absl::StrSplit(code, '\n'))
        check(path, std::string(line));
    }
  }
  EXPECT_GT(files, 10);
}

TEST(Layers, NoIncludePointsUpwardsOrAtAnotherProgram) {
  EXPECT_NE(ObjectionTo("src/core/a.cc", R"(#include "gpupart/resources/vfio/vfio.h")"), "");
  EXPECT_NE(ObjectionTo("src/core/a.cc", R"(#include "host/host.pb.h")"), "");
  EXPECT_NE(ObjectionTo("src/core/a.cc", R"(#include "../host/planning.h")"), "");
  EXPECT_NE(ObjectionTo("include/gpupart/kube/a.h", R"(#include "gpupart/cli/json.h")"), "");
  ForEachLine({}, [](const std::string& path, const std::string& line) {
    EXPECT_EQ(ObjectionTo(path, line), "") << path << ": " << line;
  });
}

TEST(Layers, TheCoreNamesNoResource) {
  const std::regex resource(
      R"(vfio|nvidia|nvml|amd|nvswitch|fabric|partition|\bmig|vgpu|slice|\bnic|pkey|vlan|\bacs|libvirt)",
      std::regex::icase);
  ForEachLine({"core"}, [&](const std::string& path, const std::string& line) {
    EXPECT_FALSE(std::regex_search(line, resource)) << path << ": " << line;
  });
}

TEST(Layers, NothingAboveTheResourcesReadsSysfs) {
  const std::regex sysfs(
      R"re(kernel/sysfs\.h|"/sys/|\b(DevicePath|BoundDriver|ReadNumber|LinkName)\()re");
  ForEachLine({"core", "host", "api"}, [&](const std::string& path, const std::string& line) {
    EXPECT_FALSE(std::regex_search(line, sysfs)) << path << ": " << line;
  });
}

TEST(Layers, TheProgramsThatRunAsRootDoNotHoldTheSimulator) {
  // How a symbol of the namespace gpupart::sim starts.
  const auto has_simulator = [](const char* file) {
    return absl::StrContains(ReadFile(BuildPath(file), 1 << 30).value(), "_ZN7gpupart3sim");
  };
  EXPECT_TRUE(has_simulator("lib/gpupart/sim/libgpupart-sim.so"));
  EXPECT_FALSE(has_simulator("bin/gpupartd"));
  EXPECT_FALSE(has_simulator("lib/gpupart/gpupart-helper"));
}

}  // namespace
}  // namespace gpupart::testing
