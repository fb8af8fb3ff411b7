#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>

#include "gpupart/base/commit.h"
#include "gpupart/base/files.h"
#include "gpupart/base/install_paths.h"
#include "gpupart/base/json.h"
#include "gpupart/base/log.h"
#include "gpupart/base/status.h"
#include "gpupart/base/text.h"
#include "gpupart/core/reports.h"
#include "gpupart/daemon/assembly.h"
#include "gpupart/daemon/daemon.h"
#include "gpupart/host/checks.h"
#include "gpupart/resources/pci/versions.h"

namespace gpupart {
namespace {

struct PreflightReport {
  std::string host_kind;
  Versions versions;
  std::vector<HostCheck> checks;

  size_t Having(HostCheck::Result result) const {
    return std::ranges::count(checks, result, &HostCheck::result);
  }
};

// The names are those of the API's messages Versions and Check.
std::string PreflightJson(const PreflightReport& report) {
  constexpr const char* kResults[] = {"CHECK_RESULT_PASS", "CHECK_RESULT_WARN",
                                      "CHECK_RESULT_FAIL"};
  const Versions& versions = report.versions;
  Json gpus = Json::array();
  for (const auto& [address, firmware] : versions.gpus) {
    gpus.push_back(
        {{"address", address.ToString()}, {"vbios", firmware.vbios}, {"gsp", firmware.gsp}});
  }
  Json checks = Json::array();
  for (const HostCheck& check : report.checks) {
    checks.push_back({{"name", check.name},
                      {"result", kResults[check.result]},
                      {"detail", Printable(check.detail)},
                      {"remedy", Printable(check.remedy)}});
  }
  const Json all = {{"version", Version()},
                    {"commit", Commit()},
                    {"hostKind", report.host_kind},
                    {"versions",
                     {{"kernel", versions.kernel},
                      {"bios", versions.bios},
                      {"drivers", versions.drivers},
                      {"fabricManager", versions.fabric_manager},
                      {"gpus", gpus}}},
                    {"checks", checks},
                    {"passed", report.Having(HostCheck::kFail) == 0}};
  return all.dump(2, ' ', /*ensure_ascii=*/true) + "\n";
}

std::string PreflightText(const PreflightReport& report) {
  constexpr const char* kResults[] = {"pass", "WARN", "FAIL"};
  const Versions& versions = report.versions;
  std::string text = absl::StrCat("gpupartd ", VersionAndCommit(), " on ", report.host_kind, "\n");
  const auto add = [&](const std::string& name, const std::string& value) {
    if (!value.empty()) absl::StrAppendFormat(&text, "%-18s %s\n", name + ":", value);
  };
  add("Kernel", versions.kernel);
  add("BIOS", versions.bios);
  for (const auto& [module, version] : versions.drivers) add("Driver " + module, version);
  add("Fabric Manager", versions.fabric_manager);
  for (const auto& [address, firmware] : versions.gpus) {
    add("GPU " + address.ToString(),
        absl::StrCat("VBIOS ", firmware.vbios.empty() ? "unknown" : firmware.vbios,
                     firmware.gsp.empty() ? "" : ", GSP ", firmware.gsp));
  }
  text += "\n";
  for (const HostCheck& check : report.checks) {
    absl::StrAppendFormat(&text, "%s  %-15s %s\n", kResults[check.result], check.name,
                          Printable(check.detail));
    if (!check.remedy.empty())
      absl::StrAppend(&text, "      Remedy: ", Printable(check.remedy), "\n");
  }
  return absl::StrCat(text, "\n", report.Having(HostCheck::kPass), " passed, ",
                      Count(report.Having(HostCheck::kWarn), "warning"), ", ",
                      report.Having(HostCheck::kFail), " failed. Nothing was changed.\n");
}

absl::StatusOr<PreflightReport> Examine(Settings settings, const std::string& scratch) {
  // A running daemon must not unbind a GPU while NVML has it open here.
  std::string& gate = settings.hardware.nvidia.gate;
  if (access(gate.c_str(), R_OK | W_OK) != 0) gate = scratch + "/nvidia-driver";
  settings.hardware.lock_folder = scratch + "/locks";
  settings.host.network = {};
  ASSIGN_OR_RETURN(const std::unique_ptr<Assembly> parts, Assembly::Make(settings, scratch));

  const bool sees_all_processes = geteuid() == 0 || !parts->kernel.root().empty();
  PreflightReport report{.host_kind = settings.HostKind(),
                         .checks = Preflight(parts->gpus, parts->slices, parts->holders,
                                             parts->checks, parts->observer, sees_all_processes)};
  report.checks.push_back(CheckCertificates(settings.live));
  report.versions = parts->observer.CurrentVersions();
  // The version matters most when Fabric Manager does not answer.
  if (report.versions.fabric_manager.empty()) {
    report.versions.fabric_manager = parts->fabric.ReadVersion().value_or("");
  }
  return report;
}

}  // namespace

absl::StatusOr<bool> RunPreflight(Flags flags, bool json, std::ostream& out) {
  SetLogLevel(LogLevel::kError);
  ASSIGN_OR_RETURN(Settings settings, ResolveSettings(flags));
  std::string scratch = "/tmp/gpupart-preflight.XXXXXX";
  if (mkdtemp(scratch.data()) == nullptr) return ErrnoError(errno, "make a folder in /tmp");
  const absl::Cleanup remove_scratch = [&] {
    std::error_code ignored;
    std::filesystem::remove_all(scratch, ignored);
  };
  if (settings.simulator && !PathExists(settings.MachineDir())) {
    flags.state_dir = scratch;
    ASSIGN_OR_RETURN(settings, ResolveSettings(flags));
  }
  ASSIGN_OR_RETURN(const PreflightReport report, Examine(std::move(settings), scratch));
  out << (json ? PreflightJson(report) : PreflightText(report));
  return report.Having(HostCheck::kFail) == 0;
}

}  // namespace gpupart
