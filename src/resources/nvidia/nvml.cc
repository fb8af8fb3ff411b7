#include "gpupart/resources/nvidia/nvml.h"

#include <absl/strings/str_format.h>

#include "gpupart/base/text.h"
#include "nvml_mig.h"

namespace gpupart {
namespace {

void ReadFirmware(const NvmlSession& session, GpuReport& report) {
  char vbios[nvml::kVbiosVersionBufferSize + 1] = {};
  if (NVML_CALL(session, nvmlDeviceGetVbiosVersion, session.device(), vbios,
                nvml::kVbiosVersionBufferSize) == nvml::kSuccess) {
    report.vbios_version = Printable(vbios);
  }
  char gsp[nvml::kGspVersionBufferSize + 1] = {};
  if (NVML_CALL(session, nvmlDeviceGetGspFirmwareVersion, session.device(), gsp) ==
      nvml::kSuccess) {
    report.gsp_version = Printable(gsp);
  }
}

std::string ModeWords(uint32_t current, uint32_t pending) {
  const auto word = [](uint32_t enabled) { return enabled != 0 ? "on" : "off"; };
  return current == pending
             ? word(current)
             : absl::StrCat(word(current), ", but ", word(pending), " after a reset");
}

// What cannot be read is left out, and is then not confirmed.
void ReadFacts(const NvmlSession& session, GpuReport& report) {
  Facts& facts = report.facts;
  nvml::Device gpu = session.device();
  facts["mig"] = report.settings.mig_mode ? "on" : "off";
  if (!report.vbios_version.empty()) facts["vbios"] = report.vbios_version;
  if (!report.gsp_version.empty()) facts["gsp"] = report.gsp_version;
  char inforom[nvml::kInforomVersionBufferSize + 1] = {};
  if (NVML_CALL(session, nvmlDeviceGetInforomImageVersion, gpu, inforom,
                nvml::kInforomVersionBufferSize) == nvml::kSuccess)
    facts["inforom"] = Printable(inforom);
  if (uint32_t current = 0, pending = 0;
      NVML_CALL(session, nvmlDeviceGetEccMode, gpu, &current, &pending) == nvml::kSuccess)
    facts["ecc"] = ModeWords(current, pending);
  if (nvml::DramEncryption current{nvml::kDramEncryptionVersion}, pending = current;
      NVML_CALL(session, nvmlDeviceGetDramEncryptionMode, gpu, &current, &pending) ==
      nvml::kSuccess) {
    facts["dram_encryption"] = ModeWords(current.enabled, pending.enabled);
  }
  for (const auto& [name, kind] : {std::pair{"corrected_errors", nvml::kCorrectedErrors},
                                   {"uncorrected_errors", nvml::kUncorrectedErrors}}) {
    if (uint64_t count = 0; NVML_CALL(session, nvmlDeviceGetTotalEccErrors, gpu, kind,
                                      nvml::kLifetimeCounter, &count) == nvml::kSuccess)
      facts[name] = absl::StrCat(count);
  }
}

constexpr uint32_t kMostLinks = 64;

uint32_t CountActiveNvlinks(const NvmlSession& session) {
  uint32_t count = 0;
  for (uint32_t link = 0; link < kMostLinks; ++link) {
    uint32_t active = 0;
    const nvml::Code code =
        NVML_CALL(session, nvmlDeviceGetNvLinkState, session.device(), link, &active);
    if (code == nvml::kInvalidArgument) break;
    if (code == nvml::kSuccess && active != 0) ++count;
  }
  return count;
}

std::optional<std::set<PciAddress>> ReadNvlinkPeers(const NvmlSession& session) {
  std::set<PciAddress> peers;
  for (uint32_t link = 0; link < kMostLinks; ++link) {
    nvml::PciInfo remote{};
    const nvml::Code code =
        NVML_CALL(session, nvmlDeviceGetNvLinkRemotePciInfo_v2, session.device(), link, &remote);
    if (code == nvml::kInvalidArgument) break;
    // A card that has only some of its bridges has gaps.
    if (code == nvml::kNotSupported) continue;
    if (code != nvml::kSuccess) return std::nullopt;
    const absl::StatusOr<PciAddress> peer = PciAddress::Parse(
        absl::StrFormat("%04x:%02x:%02x.0", remote.domain, remote.bus, remote.device));
    if (peer.ok()) peers.insert(*peer);
  }
  return peers;
}

absl::StatusOr<GpuReport> ReportOn(NvmlSession& session, const PciAddress& gpu) {
  RETURN_IF_ERROR(session.Select(gpu));
  GpuReport report;
  // Older drivers lack it.
  if (uint32_t id = 0;
      NVML_CALL(session, nvmlDeviceGetModuleId, session.device(), &id) == nvml::kSuccess &&
      id != 0) {
    report.module_id = id;
  }
  ASSIGN_OR_RETURN(report.uuid, session.Uuid(session.device()));
  ASSIGN_OR_RETURN(report.settings.persistence_mode, session.Persistence());
  ASSIGN_OR_RETURN(const MigMode mig, ReadMigMode(session));
  report.settings.mig_mode = mig.current;
  if (uint32_t corrected = 0, uncorrected = 0, pending = 0, failed = 0;
      NVML_CALL(session, nvmlDeviceGetRemappedRows, session.device(), &corrected, &uncorrected,
                &pending, &failed) == nvml::kSuccess) {
    report.row_remap_pending = pending != 0;
    report.row_remap_failed = failed != 0;
    report.facts["remapped_rows"] = absl::StrCat(corrected + uncorrected);
  }
  report.nvlink_peers = ReadNvlinkPeers(session);
  if (const uint32_t links = CountActiveNvlinks(session))
    report.facts[kNvlinksFact] = absl::StrCat(links);
  ReadFirmware(session, report);
  ReadFacts(session, report);
  return report;
}

}  // namespace

GpuReports QueryNvml(Kernel& kernel, const NvmlAccess& nvml, const std::vector<PciAddress>& gpus) {
  const auto session = NvmlSession::Start(kernel, nvml);
  GpuReports reports;
  for (const PciAddress& gpu : gpus) {
    reports.emplace(gpu, session.ok() ? ReportOn(**session, gpu) : session.status());
  }
  return reports;
}

absl::Status SetLastingMode(Kernel& kernel, const NvmlAccess& nvml, const PciAddress& gpu,
                            const std::string& fact, bool enabled) {
  ASSIGN_OR_RETURN(const auto session, NvmlSession::Start(kernel, nvml));
  RETURN_IF_ERROR(session->Select(gpu));
  const nvml::DramEncryption mode{nvml::kDramEncryptionVersion, enabled ? 1U : 0U};
  return session->Check(
      fact == "ecc"
          ? NVML_CALL(*session, nvmlDeviceSetEccMode, session->device(), mode.enabled)
          : NVML_CALL(*session, nvmlDeviceSetDramEncryptionMode, session->device(), &mode),
      "set " + fact + " of");
}

absl::StatusOr<uint32_t> CountNvmlGpus(Kernel& kernel, const NvmlAccess& nvml) {
  ASSIGN_OR_RETURN(const auto session, NvmlSession::Start(kernel, nvml));
  return session->CountGpus();
}

absl::Status SetPersistenceMode(Kernel& kernel, const NvmlAccess& nvml, const PciAddress& gpu,
                                bool enabled) {
  ASSIGN_OR_RETURN(const auto session, NvmlSession::Start(kernel, nvml));
  RETURN_IF_ERROR(session->Select(gpu));
  return session->SetPersistence(enabled);
}

}  // namespace gpupart
