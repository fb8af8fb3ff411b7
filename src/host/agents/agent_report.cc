#include "gpupart/host/agent_report.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <utility>

#include "gpupart/base/text.h"
#include "gpupart/host/faults.h"
#include "gpupart/resources/nvidia/xid_rules.h"

namespace gpupart {
namespace {

using TwoParts = std::pair<absl::string_view, absl::string_view>;

TwoParts FirstWordAndRest(absl::string_view text) {
  return absl::StrSplit(text, absl::MaxSplits(' ', 1));
}

// 0 for nvidia-smi's "[N/A]". No sum of these overflows.
uint32_t ReportedCount(absl::string_view text) {
  uint64_t count = 0;
  if (!absl::SimpleAtoi(text, &count)) return 0;
  return static_cast<uint32_t>(std::min<uint64_t>(count, UINT32_MAX));
}

// Drivers differ in which they write.
bool ReportedFlag(absl::string_view text) { return text == "Yes" || text == "1"; }

}  // namespace

std::optional<AgentReport> AgentReportReader::Take(absl::string_view bytes) {
  std::optional<AgentReport> last;
  while (!bytes.empty()) {
    const size_t end = bytes.find('\n');
    const absl::string_view piece =
        bytes.substr(0, std::min(end, kMostAgentLineBytes - line_.size()));
    line_.append(piece.data(), piece.size());
    if (end == bytes.npos) break;
    bytes.remove_prefix(end + 1);
    if (TakeLine(absl::StripAsciiWhitespace(line_))) last = std::exchange(report_, std::nullopt);
    line_.clear();
  }
  return last;
}

bool AgentReportReader::TakeLine(absl::string_view line) {
  const auto [kind, rest] = FirstWordAndRest(line);
  if (kind == "gpupart-report") {
    report_ = rest == "1" ? std::optional(AgentReport()) : std::nullopt;
    on_host_.clear();
  }
  if (!report_) return false;
  if (kind == "gpu" && on_host_.size() < kMostAgentGpus) {
    const auto [in_guest, on_host] = FirstWordAndRest(rest);
    const absl::StatusOr<PciAddress> from = PciAddress::Parse(in_guest);
    const absl::StatusOr<PciAddress> to = PciAddress::Parse(on_host);
    if (from.ok() && to.ok()) on_host_.emplace(*from, *to);
  } else if (kind == "ecc" || kind == "rows") {
    TakeAnswer(kind, rest);
  } else if (kind == "log") {
    TakeLogged(rest);
  } else if (kind == "check" && rest == "done") {
    report_->self_checked = true;
  } else if (kind == "check" && report_->failed_checks.size() < kMostAgentChecks) {
    report_->failed_checks.push_back(Printable(rest.substr(0, kMostAgentCheckBytes)));
  }
  return line == "end";
}

AgentReport::Gpu* AgentReportReader::GpuAt(const PciAddress& in_guest) {
  const auto found = on_host_.find(in_guest);
  return found == on_host_.end() ? nullptr : &report_->gpus[found->second];
}

void AgentReportReader::TakeAnswer(absl::string_view kind, absl::string_view fields) {
  const std::vector<absl::string_view> values = absl::StrSplit(fields, ", ");
  if (values.size() != 3) return;
  const absl::StatusOr<PciAddress> address = PciAddress::Parse(values.front());
  AgentReport::Gpu* gpu = address.ok() ? GpuAt(*address) : nullptr;
  if (gpu == nullptr) return;
  if (kind == "rows") {
    gpu->remap_pending = ReportedFlag(values[1]);
    gpu->remap_failed = ReportedFlag(values[2]);
    return;
  }
  // A GPU without ECC gives one of these. Any other text in place of a count is an error.
  gpu->answered = values[1] == "[N/A]" || values[1] == "[Not Supported]" ||
                  (!values[1].empty() && std::ranges::all_of(values[1], absl::ascii_isdigit));
  gpu->uncorrected = ReportedCount(values[1]);
  gpu->corrected = ReportedCount(values[2]);
}

void AgentReportReader::TakeLogged(absl::string_view rest) {
  const auto [count, line] = FirstWordAndRest(rest);
  const std::optional<LoggedFault> fault = FaultParser().Parse(line);
  if (!fault) return;
  const bool is_xid =
      fault->kind == LoggedFault::Kind::kXid && fault->code >= 1 && fault->code <= kLargestXid;
  if (!is_xid && fault->kind != LoggedFault::Kind::kOffBus) return;
  AgentReport::Gpu* gpu = GpuAt(fault->address);
  if (gpu != nullptr && gpu->logged.size() < kMostAgentFaultsOfGpu) {
    gpu->logged.push_back({*fault, ReportedCount(count)});
  }
}

GpuByGuest JudgeReported(const PciAddress& address, const AgentReport::Gpu& gpu,
                         const HealthOptions& options) {
  using enum HealthAction;
  GpuByGuest judged{.answered = gpu.answered};
  // The order of the lines must not decide between two that are equally grave.
  std::pair<HealthAction, std::string> gravest;
  const auto consider = [&](HealthAction action, const std::string& what,
                            absl::string_view text = {}) {
    if (IsOnlyCounted(std::min(action, options.guest_limit)) || std::pair(action, what) <= gravest)
      return;
    gravest = {action, what};
    judged.concern = About(address, std::min(action, options.guest_limit),
                           "is reported by its guest for " + what);
    judged.quoted = QuoteLogged(text);
  };
  if (gpu.corrected > 0) judged.errors[{"guest_ecc", "corrected"}] = gpu.corrected;
  if (gpu.uncorrected > 0) {
    judged.errors[{"guest_ecc", "uncorrected"}] = gpu.uncorrected;
    consider(kResetDevice, "uncorrected ECC errors");
  }
  if (gpu.remap_pending) consider(kResetDevice, "bad memory that only a reset will remap");
  if (gpu.remap_failed) consider(kInspectHardware, "bad memory that could not be remapped");
  for (const auto& [fault, count] : gpu.logged) {
    if (fault.kind == LoggedFault::Kind::kOffBus) {
      consider(kRestartHost, "having fallen off the bus");
      continue;
    }
    const Verdict verdict = JudgeXid(options, fault.code, fault.text, /*alone=*/false);
    // Each code is a metric, so a guest may not make up new ones.
    judged.errors[{"guest_xid", verdict.meaning != nullptr ? absl::StrCat(fault.code) : "other"}] +=
        count;
    consider(verdict.action, DescribeCode("Xid", fault.code, verdict), fault.text);
  }
  return judged;
}

}  // namespace gpupart
