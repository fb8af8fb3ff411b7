#include <absl/strings/ascii.h>
#include <absl/strings/str_format.h>
#include <absl/time/clock.h>

#include <csignal>
#include <random>
#include <set>

#include "gpupart/base/text.h"
#include "gpupart/cli/commands.h"
#include "gpupart/cli/json.h"
#include "gpupart/cli/session.h"
#include "gpupart/cli/table.h"
#include "gpupart/topology/device.h"

namespace gpupart::cli {
namespace {

constexpr char kQualifyTenant[] = "gpupart-qualify";
constexpr char kQualifyPrefix[] = "qualify-";
// If this program dies, the daemon frees what it had.
constexpr int64_t kQualifyTtlSeconds = 60;

volatile std::sig_atomic_t interrupted = 0;

struct Trial {
  struct Step {
    const char* name;
    absl::Duration time;
    absl::Status status;
  };

  std::string target;
  v1::GpuRequest request;
  std::vector<std::string> gpus;
  std::vector<Step> steps;
  // Someone else took its GPUs first.
  bool skipped = false;

  absl::Status FirstError() const {
    absl::Status first;
    for (const Step& step : steps) first.Update(step.status);
    return first;
  }
  const char* Result() const { return skipped ? "skipped" : FirstError().ok() ? "pass" : "FAIL"; }
};

// The first signal lets the trial under way end with its release. A second one kills.
void CatchInterruptions() {
  struct sigaction action = {};
  action.sa_handler = [](int) { interrupted = 1; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) sigaction(number, &action, nullptr);
}

absl::Status ReleaseTrial(Session& session, const std::string& id, const std::string& activity) {
  const auto request = About<v1::ReleaseRequest>(id);
  ASSIGN_OR_RETURN(const auto response, session.Change(request, activity));
  for (const v1::Device& cleaned : response.cleaning_devices()) {
    for (v1::Device now = cleaned; now.state() != v1::DEVICE_STATE_FREE;
         absl::SleepFor(absl::Milliseconds(250))) {
      if (now.state() == v1::DEVICE_STATE_QUARANTINED)
        return Error(Reason::kHardwareFailed, now.address(), " is ", now.state_detail());
      if (now.state() != v1::DEVICE_STATE_CLEANING) break;
      ASSIGN_OR_RETURN(const auto topology, session.Read(v1::GetTopologyRequest()));
      const auto found = std::ranges::find(topology.devices(), now.address(), &v1::Device::address);
      now = found != topology.devices().end() ? *found : v1::Device();
    }
  }
  if (response.quarantined_devices().empty()) return absl::OkStatus();
  const v1::Device& device = response.quarantined_devices(0);
  return Error(Reason::kHardwareFailed, device.address(), " is ", device.state_detail());
}

absl::Status ReleaseLeftovers(Session& session) {
  ASSIGN_OR_RETURN(const auto all, session.Read(v1::ListAllocationsRequest()));
  for (const v1::Allocation& allocation : all.allocations()) {
    const std::string& id = allocation.allocation_id();
    if (allocation.tenant() != kQualifyTenant || !id.starts_with(kQualifyPrefix)) continue;
    session.console().Note("Releasing " + id + ", which an earlier run left");
    RETURN_IF_ERROR(ReleaseTrial(session, id, "Releasing " + id));
  }
  return absl::OkStatus();
}

// The GPU with those that cannot be parted from it: by its group or card, or as a whole board.
v1::GpuRequest SmallestRequestFor(Session& session, const v1::Device& gpu,
                                  const std::vector<v1::Device>& free) {
  const auto card = [](const v1::Device& each) {
    return each.address().substr(0, each.address().rfind('.'));
  };
  auto preview = About<v1::AllocateRequest>(absl::StrCat(kQualifyPrefix, "preview"));
  preview.set_validate_only(true);
  for (const v1::Device& other : free) {
    if (other.iommu_group() == gpu.iommu_group() || card(other) == card(gpu)) {
      preview.mutable_gpus()->add_addresses(other.address());
    }
  }
  const absl::Status verdict = session.Read(preview).status();
  if (!HasReason(verdict, Reason::kIncompleteGroup)) return preview.gpus();
  v1::GpuRequest board;
  for (const v1::Device& other : free) {
    if (other.model() == gpu.model()) board.add_addresses(other.address());
  }
  return board;
}

absl::StatusOr<std::vector<Trial>> PlanTrials(Session& session) {
  ASSIGN_OR_RETURN(const auto table, session.Read(v1::ListPartitionsRequest()));
  ASSIGN_OR_RETURN(const auto topology, session.Read(v1::GetTopologyRequest()));
  std::vector<Trial> trials;
  std::set<std::string> covered;
  for (const v1::Partition& partition : table.partitions()) {
    covered.insert(partition.gpu_addresses().begin(), partition.gpu_addresses().end());
    if (!partition.available()) continue;
    Trial& trial = trials.emplace_back();
    trial.target = absl::StrCat("partition ", partition.partition_id());
    trial.request.set_partition_id(partition.partition_id());
    trial.gpus.assign(partition.gpu_addresses().begin(), partition.gpu_addresses().end());
  }
  std::vector<v1::Device> free;
  for (const v1::Device& device : topology.devices()) {
    if (device.kind() == v1::DEVICE_KIND_GPU && device.state() == v1::DEVICE_STATE_FREE) {
      free.push_back(device);
    }
  }
  for (const v1::Device& gpu : free) {
    if (covered.contains(gpu.address())) continue;
    Trial& trial = trials.emplace_back();
    trial.target = gpu.address();
    trial.request = SmallestRequestFor(session, gpu, free);
    trial.gpus.assign(trial.request.addresses().begin(), trial.request.addresses().end());
    covered.insert(trial.gpus.begin(), trial.gpus.end());
  }
  return trials;
}

absl::Status VerifyDevices(const v1::Allocation& allocation, const std::vector<std::string>& gpus) {
  std::set<std::string> missing(gpus.begin(), gpus.end());
  for (const v1::Device& device : allocation.devices()) {
    if (!IsVfioDriver(device.driver()) || !device.has_iommu_group()) {
      return Error(Reason::kHardwareFailed, device.address(), " is not on VFIO");
    }
    if (missing.erase(device.address()) > 0 && device.reset_method().empty()) {
      return Error(Reason::kHardwareFailed, device.address(), " was not reset");
    }
  }
  if (missing.empty()) return absl::OkStatus();
  return Error(Reason::kHardwareFailed, "the allocation lacks ", *missing.begin());
}

absl::Status VerifyTrial(Session& session, const std::string& id, const Trial& trial) {
  ASSIGN_OR_RETURN(const auto got, session.Read(About<v1::GetAllocationRequest>(id)));
  const v1::Allocation& allocation = got.allocation();
  if (allocation.state() != v1::ALLOCATION_STATE_READY || !allocation.conditions().empty()) {
    return Error(Reason::kHardwareFailed, "the allocation is not ready",
                 allocation.conditions().empty() ? "" : ": " + allocation.conditions(0).message());
  }
  RETURN_IF_ERROR(VerifyDevices(allocation, trial.gpus));
  ASSIGN_OR_RETURN(const auto table, session.Read(v1::ListPartitionsRequest()));
  for (const v1::Partition& partition : table.partitions()) {
    if (partition.allocation_id() == id && !partition.active()) {
      return Error(Reason::kFabricFailed, "Fabric Manager does not list the partition as active");
    }
  }
  auto render = About<v1::RenderGuestRequest>(id);
  render.set_format(v1::GUEST_FORMAT_LIBVIRT);
  return session.Read(render).status();
}

void RunTrial(Session& session, Trial& trial, const std::string& place, absl::Time start) {
  const std::string id = absl::StrFormat("%s%08x", kQualifyPrefix, std::random_device()());
  const auto step = [&](const char* name, const auto& action) {
    const std::string activity = absl::StrCat(place, " ", trial.target, ": ", name);
    const absl::Time before = absl::Now();
    session.console().Progress(activity, before - start);
    const absl::Status status = action(activity);
    trial.steps.push_back({name, absl::Now() - before, status});
    return status;
  };
  auto request = About<v1::AllocateRequest>(id);
  request.set_tenant(kQualifyTenant);
  *request.mutable_gpus() = trial.request;
  request.mutable_ttl()->set_seconds(kQualifyTtlSeconds);
  const absl::Status allocated = step("allocate", [&](const std::string& activity) {
    return session.Change(request, activity).status();
  });
  trial.skipped = HasReason(allocated, Reason::kDeviceUnavailable);
  if (allocated.ok()) {
    step("verify", [&](const std::string&) {
      return VerifyTrial(session, id, trial);
    }).IgnoreError();
  } else if (ExitCodeOf(allocated) != ExitCode::kOutcomeUnknown) {
    return;
  }
  step("release", [&](const std::string& activity) {
    return ReleaseTrial(session, id, activity);
  }).IgnoreError();
}

std::string TrialsJson(const std::vector<Trial>& trials, bool passed) {
  OrderedJson list = OrderedJson::array();
  for (const Trial& trial : trials) {
    OrderedJson steps = OrderedJson::array();
    for (const Trial::Step& step : trial.steps) {
      steps.push_back({{"name", step.name},
                       {"seconds", absl::ToDoubleSeconds(step.time)},
                       {"passed", step.status.ok()},
                       {"error", Printable(step.status.message())}});
    }
    list.push_back({{"target", trial.target},
                    {"gpuAddresses", trial.gpus},
                    {"result", absl::AsciiStrToLower(trial.Result())},
                    {"steps", steps}});
  }
  return Dump({{"trials", list}, {"interrupted", interrupted != 0}, {"passed", passed}});
}

std::string TrialsTable(const std::vector<Trial>& trials) {
  Table table({"TARGET", "GPUS", "ALLOCATE", "VERIFY", "RELEASE", "RESULT"});
  for (const Trial& trial : trials) {
    std::map<std::string, std::string> cells;
    for (const Trial::Step& step : trial.steps) {
      cells[step.name] = absl::StrFormat("%.2f s%s", absl::ToDoubleSeconds(step.time),
                                         step.status.ok() ? "" : " (failed)");
    }
    const absl::Status error = trial.FirstError();
    table.AddRow({trial.target, absl::StrCat(trial.gpus.size()), cells["allocate"], cells["verify"],
                  cells["release"],
                  absl::StrCat(trial.Result(), error.ok() ? "" : ": ", error.message())});
  }
  return table.Render();
}

}  // namespace

Outcome RunQualify(const Arguments& /*arguments*/, Session& session) {
  RETURN_IF_ERROR(ReleaseLeftovers(session));
  ASSIGN_OR_RETURN(std::vector<Trial> trials, PlanTrials(session));
  if (trials.empty()) {
    return Error(Reason::kNoCapacity, "no GPU is free to qualify; `gpupartctl check` says why");
  }
  CatchInterruptions();
  const size_t planned = trials.size();
  const absl::Time start = absl::Now();
  size_t done = 0;
  std::map<std::string, size_t> results;
  for (; done < planned && interrupted == 0; ++done) {
    RunTrial(session, trials[done], absl::StrCat("[", done + 1, "/", planned, "]"), start);
    ++results[trials[done].Result()];
  }
  trials.resize(done);
  const bool passed = results["FAIL"] == 0 && results["pass"] > 0 && done == planned;
  Console& console = session.console();
  console.Print(console.json()
                    ? TrialsJson(trials, passed)
                    : absl::StrCat(TrialsTable(trials), "\n", results["pass"], " of ", planned,
                                   " passed, ", results["FAIL"], " failed, ", results["skipped"],
                                   " skipped.", done < planned ? " Interrupted." : "", "\n"));
  return passed ? ExitCode::kOk : ExitCode::kCheckFailed;
}

}  // namespace gpupart::cli
