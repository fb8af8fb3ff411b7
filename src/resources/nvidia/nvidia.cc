#include "gpupart/resources/nvidia/nvidia.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include "gpupart/base/fields.h"
#include "gpupart/base/status.h"
#include "gpupart/base/text.h"
#include "gpupart/core/plain_step.h"
#include "gpupart/resources/kernel/kernel.h"
#include "gpupart/resources/nvidia/driver_gate.h"
#include "gpupart/resources/nvidia/persistence_daemon.h"
#include "gpupart/resources/nvidia/registers.h"
#include "resources/nvidia/nvidia.pb.h"

namespace gpupart {
namespace {

constexpr Milliseconds kLongestHolderWait = std::chrono::seconds(1);

struct GpuAnswer {
  PciAddress gpu;
  GpuReport report;
  std::optional<Failure> failure;
  GPUPART_FIELDS(gpu, report, failure)
};

std::vector<GpuAnswer> QueryGpus(Kernel& kernel, const NvmlAccess& nvml,
                                 const std::vector<PciAddress>& gpus) {
  std::vector<GpuAnswer> answers;
  for (const auto& [gpu, report] : QueryNvml(kernel, nvml, gpus)) {
    answers.push_back(report.ok() ? GpuAnswer{gpu, *report}
                                  : GpuAnswer{gpu, {}, Failure::From(report.status())});
  }
  return answers;
}

absl::Status NvmlIsOff() { return Error(Reason::kUnsupported, "NVML is turned off under --root"); }

// Whole GPUs can be handed out without NVML, if nothing needs their module ids.
HostCheck FailedCall(std::string name, const absl::Status& error) {
  const bool optional = ReasonOf(error) == Reason::kUnsupported;
  return {std::move(name), optional ? HostCheck::kWarn : HostCheck::kFail,
          std::string(error.message()), optional ? "install NVIDIA's driver with its NVML" : ""};
}

HostCheck LookupOf(const PciAddress& gpu, const absl::StatusOr<GpuReport>& report) {
  if (!report.ok()) return FailedCall("nvml_lookup", report.status());
  return {"nvml_lookup", HostCheck::kPass,
          absl::StrCat(gpu.ToString(), " is ", report->uuid, ", module ",
                       report->module_id ? absl::StrCat(*report->module_id) : "unknown",
                       ", persistence ", report->settings.persistence_mode ? "on" : "off", ", MIG ",
                       report->settings.mig_mode ? "on" : "off")};
}

}  // namespace

GPUPART_HELPER_CALL(QueryGpus, wire::QueryGpus, nvml, gpus);
GPUPART_HELPER_CALL(CountNvmlGpus, wire::CountGpus, nvml);
GPUPART_HELPER_CALL(SetPersistenceMode, wire::SetPersistence, nvml, gpu, enabled);
GPUPART_HELPER_CALL(HavePersistenceDaemonLetGo, wire::SetPersistence, gpu);
GPUPART_HELPER_CALL(SetLastingMode, wire::SetLastingMode, nvml, gpu, fact, enabled);
GPUPART_HELPER_CALL(ReadGpuRegisters, wire::ReadGpuRegisters, gpu, device_id);

std::vector<std::unique_ptr<Step>> Nvidia::MakeSteps() {
  PlainStep off({.name = "persistence_off", .stage = Stage::kQuiesce, .stays_warm = true});
  off.is_needed = [](const Subject& subject) {
    return subject.record.extent == Record::Extent::kWhole &&
           std::ranges::any_of(subject.unit->functions, [](const FunctionRecord& each) {
             return each.notes.Get<GpuSettings>().persistence_mode;
           });
  };
  off.apply = [this](const Target& target) { return SetPersistence(*target.unit, false); };
  off.undo = [this](const Target& target) {
    return RestorePersistence([&] { return SetPersistence(*target.unit, true); });
  };
  return StepList(std::move(off));
}

// NVML may leave a GPU open until its process ends, and that would block an unbind.
Job Nvidia::GpuJob(absl::string_view doing, const PciAddress& gpu) const {
  Job job = helpers_.DeviceJob(doing, {gpu});
  job.limit = options_.limit;
  job.reuse = Reuse::kNone;
  return job;
}

// It takes no GPU's lock, so that one stuck GPU does not make all of them count as busy. A few
// locks bound how many can pile up.
Job Nvidia::HostWideJob(std::string what) const {
  return {.what = std::move(what),
          .limit = options_.limit,
          .locks = {{"nvml-1", "nvml-2", "nvml-3", "nvml-4"}},
          .overdue = Reason::kDriverUnavailable,
          .reuse = Reuse::kNone,
          .resumes = false};
}

// Both waits at the gate end well within the job's limit, which would blame the device.
NvmlAccess Nvidia::AccessFor(const Job& job) const {
  return {options_.library,
          {.path = options_.gate,
           .patience_ms = job.limit.count() * 2 / 3,
           .longest_unbind_ms = std::min(helpers_.device_limit(), options_.limit).count() / 3}};
}

NvmlAccess Nvidia::ReadingAccessFor(const Job& job) const {
  NvmlAccess nvml = AccessFor(job);
  nvml.give_way_ms = GiveWayAfter(options_.limit).count();
  nvml.gives_up = !job.resumes;
  return nvml;
}

absl::StatusOr<GpuReports> Nvidia::Query(const Job& job, const std::vector<PciAddress>& gpus) {
  if (options_.library.empty()) return NvmlIsOff();
  ASSIGN_OR_RETURN(const std::vector<GpuAnswer> answers,
                   helpers_.Run<QueryGpus>(job, ReadingAccessFor(job), gpus));
  GpuReports reports;
  for (const GpuAnswer& answer : answers) {
    reports[answer.gpu] =
        answer.failure ? absl::StatusOr<GpuReport>(answer.failure->ToStatus()) : answer.report;
  }
  return reports;
}

absl::StatusOr<GpuReport> Nvidia::Ask(const PciAddress& gpu) {
  ASSIGN_OR_RETURN(const GpuReports reports, Query(GpuJob("asking NVML about", gpu), {gpu}));
  return reports.at(gpu);
}

// Each start of NVML opens every GPU. If this one process hangs or crashes, only a process for each
// GPU shows which was the cause, so it gives up early.
GpuReports Nvidia::AskTogether(const std::vector<PciAddress>& gpus) {
  const Job job = HostWideJob("asking NVML about " + JoinAddresses(gpus));
  return helpers_.WouldWait(job) ? GpuReports() : Query(job, gpus).value_or(GpuReports());
}

absl::Status Nvidia::SetPersistence(const UnitRecord& unit, bool enabled) {
  for (const FunctionRecord& function : unit.functions) {
    if (!function.notes.Get<GpuSettings>().persistence_mode ||
        bus_.DriverOf(function.address) != driver())
      continue;
    if (options_.library.empty()) return NvmlIsOff();
    Job job = GpuJob("setting the persistence mode of", function.address);
    job.reuse = enabled ? Reuse::kNone : Reuse::kAny;
    RETURN_IF_ERROR(
        enabled ? helpers_.Run<SetPersistenceMode>(job, AccessFor(job), function.address, true)
                : helpers_.Run<HavePersistenceDaemonLetGo>(job, function.address));
  }
  return absl::OkStatus();
}

absl::Status Nvidia::SetAtNextReset(const PciAddress& gpu, const std::string& fact,
                                    const std::string& value) {
  const Job job = GpuJob("setting " + fact + " of", gpu);
  return helpers_.Run<SetLastingMode>(job, AccessFor(job), gpu, fact, value == "on");
}

absl::StatusOr<RegisterReading> Nvidia::ReadRegisters(const Device& gpu, const Hold& hold) {
  if (!HasKnownRegisters(gpu.device_id)) return GpuVendor::ReadRegisters(gpu, hold);
  return helpers_.Run<ReadGpuRegisters>(
      helpers_.DeviceJob("reading the registers of", {gpu.address}, &hold), gpu.address,
      gpu.device_id);
}

bool Nvidia::IsAssumedLinked(const GpuNote& note, const Device& gpu) const {
  const std::string model = KnownGpuModel(gpu.vendor_id, gpu.device_id).value_or("");
  // A module's links are soldered, and read as absent while their other end is off the driver.
  if (HgxGenerationOf(gpu.vendor_id, gpu.device_id) || model.starts_with("GB")) {
    return !note.nvlink_peers || note.nvlink_peers->empty();
  }
  return !note.nvlink_peers && absl::EndsWith(model, "NVL");
}

std::optional<UnbindTerms> Nvidia::TermsToUnbind(const std::string& driver) const {
  if (!driver.starts_with("nvidia")) return std::nullopt;
  // The wait must outlast a change that hangs on another GPU.
  DriverGate gate = AccessFor({}).gate;
  gate.patience_ms = 2 * options_.limit.count();
  return UnbindTerms{[gate] { return PassDriverGate(gate, DriverUse::kUnbind); },
                     std::min(kLongestHolderWait, Milliseconds(gate.longest_unbind_ms / 2))};
}

std::vector<HostCheck> Nvidia::TryTools(const GpuReports& reports) {
  if (reports.empty())
    return {{"nvml_count", HostCheck::kPass, "not asked: no GPU is on the nvidia driver"}};
  const Job job = HostWideJob("counting the GPUs");
  const absl::StatusOr<uint32_t> count =
      options_.library.empty() ? NvmlIsOff() : helpers_.Run<CountNvmlGpus>(job, AccessFor(job));

  std::vector<HostCheck> checks = {FailedCall("nvml_count", count.status())};
  if (checks[0].result == HostCheck::kWarn) return checks;
  if (count.ok()) {
    const bool all = *count == reports.size();
    checks[0] = {"nvml_count", all ? HostCheck::kPass : HostCheck::kFail,
                 absl::StrCat("NVML counts ", Count(*count, "GPU"), ", and ", reports.size(),
                              " are on the nvidia driver"),
                 all ? "" : "see the kernel's log for lines from NVRM"};
  }
  for (const auto& [gpu, report] : reports) checks.push_back(LookupOf(gpu, report));
  return checks;
}

}  // namespace gpupart
