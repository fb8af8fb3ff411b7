// The health watch's part for the kernel's log, and for the Xids that guests report.
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <chrono>

#include "gpupart/base/clock.h"
#include "gpupart/base/mutex.h"
#include "gpupart/base/pci_address.h"
#include "gpupart/base/status.h"
#include "gpupart/base/text.h"
#include "gpupart/host/faults.h"
#include "gpupart/host/health.h"
#include "gpupart/resources/gpu/health_options.h"
#include "gpupart/resources/nvidia/xid_rules.h"
#include "gpupart/resources/pci/kernel_log.h"
#include "gpupart/topology/device.h"
#include "gpupart/topology/topology.h"

namespace gpupart {
namespace {

using enum HealthAction;

// The cursor is stored with each fault, and otherwise often enough to stay in the kernel's buffer.
constexpr uint64_t kMostUnstoredRecords = 500;
constexpr auto kCleanUpWindow = std::chrono::seconds(30);

// A bridge that can no longer be asked takes along all that is below it.
std::vector<PciAddress> StruckBy(const Topology& topology, const LoggedFault& fault) {
  const Device* named = topology.Find(fault.address);
  // A VF's driver complains whenever its tenant or the daemon resets it.
  if (named != nullptr && named->physical_function && fault.kind == LoggedFault::Kind::kDriver)
    return {};
  std::vector<PciAddress> struck = {fault.address};
  if (fault.kind != LoggedFault::Kind::kUncountedAer) return struck;
  for (const Device& device : topology.devices()) {
    if (device.parent && std::ranges::count(struck, *device.parent) > 0)
      struck.push_back(device.address);
  }
  return struck;
}

}  // namespace

absl::Status Health::TakeGuestXid(const PciAddress& gpu, uint32_t xid, const std::string& text,
                                  const std::string& caller) {
  Verdict verdict = JudgeXid(*options_.Get(), xid, text, /*alone=*/false);
  verdict.action = std::min(verdict.action, options_.Get()->guest_limit);
  const MutexLock lock(mutex_);
  ReadLog();
  // A noisy application must not be able to drown out the one report that matters.
  const bool news = CallsForQuarantine(verdict.action) && !findings_.FaultOf({gpu});
  if (!devices_[gpu].guest_reports.Take() && !news) {
    return Error(Reason::kTooManyCalls, "too many Xids have been reported for ", gpu,
                 "; send at most 10 a second");
  }
  findings_.Count(gpu, "xid", absl::StrCat(xid), 1, verdict.meaning != nullptr);
  findings_.Happened(gpu, absl::StrCat("guest xid ", xid),
                     About(gpu, verdict.action,
                           "was reported by its guest for " + DescribeCode("Xid", xid, verdict) +
                               QuoteLogged(text)),
                     caller);
  return findings_.Commit();
}

void Health::ReadLog() {
  const std::shared_ptr<const Topology> topology = bus_.topology();
  bool found = false;
  const absl::StatusOr<uint64_t> lost =
      log_.Read([&](const LoggedFault& fault) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
        for (const PciAddress& device : WatchedAmong(*topology, StruckBy(*topology, fault))) {
          found = true;
          TakeLogged(*topology, device, fault);
        }
      });
  log_is_readable_ = lost.ok();
  findings_.SetLogProblem(
      lost.ok() ? "" : absl::StrCat("no Xid can be seen: ", lost.status().message()));
  const bool overran = lost.value_or(0) > 0;
  if (overran) findings_.LogOverran(*lost);
  uint64_t& cursor = findings_.notes().next_log_record;
  if (found || overran || log_.next_record() - cursor >= kMostUnstoredRecords) {
    cursor = log_.next_record();
  }
}

void Health::TakeDriverLine(const PciAddress& device, const LoggedFault& fault) {
  const auto& [code, action, provoked_by_reset, times] = fault.driver;
  if (times > 0) findings_.Count(device, "driver", code, times);
  if (provoked_by_reset && IsDisturbed(device)) return;
  findings_.Happened(device, code,
                     About(device, action, "logged an error" + QuoteLogged(fault.text)));
}

void Health::TakeLogged(const Topology& topology, const PciAddress& device,
                        const LoggedFault& fault) {
  if (fault.kind == LoggedFault::Kind::kDriver) return TakeDriverLine(device, fault);
  if (fault.kind == LoggedFault::Kind::kUncountedAer) {
    return TakeAer(device, "fatal", 1, options_.Get()->aer_fatal);
  }
  if (fault.kind == LoggedFault::Kind::kOffBus) {
    // A driver that is given a GPU too soon after its reset says so too.
    if (IsDisturbed(device)) return;
    return findings_.Happened(device, "off the bus",
                              About(device, kRestartHost, "has fallen off the bus"));
  }
  const bool is_xid = fault.kind == LoggedFault::Kind::kXid;
  const bool on_board = std::ranges::count(topology.board_gpus(), device) > 0;
  Instant& last_xid = devices_[device].last_xid;
  const bool alone = on_board && last_xid < Clock::now() - kCleanUpWindow;
  Verdict verdict = is_xid ? JudgeXid(*options_.Get(), fault.code, fault.text, alone)
                           : JudgeSxid(*options_.Get(), fault.code, fault.text);
  last_xid = Clock::now();
  const char* source = is_xid ? "xid" : "sxid";
  findings_.Count(device, source, absl::StrCat(fault.code), 1, verdict.meaning != nullptr);

  // Even one that a reset may have provoked, since only the links can tell.
  if (!is_xid && JudgeSxid({}, fault.code, fault.text).action == kRestartVm)
    port_faults_ = ++findings_.notes().port_faults;

  if (verdict.provoked != Verdict::Provoked::kNever && IsDisturbed(device)) return;
  // A board's GPUs are linked only to its switches.
  if (verdict.provoked == Verdict::Provoked::kByAnyReset && !on_board &&
      std::ranges::any_of(topology.AddressesOf(DeviceKind::kGpu),
                          [&](const PciAddress& gpu)
                              ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return IsDisturbed(gpu); })) {
    verdict.action = is_xid ? std::min(verdict.action, kWatch) : kNone;
  }
  findings_.Happened(device, absl::StrCat(source, " ", fault.code),
                     About(device, verdict.action,
                           "logged " + DescribeCode(is_xid ? "Xid" : "SXid", fault.code, verdict) +
                               QuoteLogged(fault.text)));
}

}  // namespace gpupart
