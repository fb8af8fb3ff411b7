#include "hook.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <thread>

#include "description_keys.h"
#include "detached.h"
#include "driver_core.h"
#include "file_locks.h"
#include "gpupart/base/files.h"
#include "gpupart/base/text.h"
#include "layout.h"

namespace gpupart::sim {
namespace {

constexpr std::chrono::milliseconds kPollInterval(5);
// About three thousand lines. One full file is kept besides the current one.
constexpr off_t kOperationsFileBytes = 64 << 10;

std::string FormatFault(const Fault& fault) {
  return absl::StrCat(fault.operation.name, " ", fault.operation.target, " ",
                      static_cast<int>(fault.effect), " ", fault.skip, " ", fault.times, " ",
                      fault.code, " ", fault.victim, "\n");
}

std::optional<Fault> ParseFault(absl::string_view line) {
  const std::vector<std::string> words = absl::StrSplit(line, ' ');
  Fault fault;
  int effect = 0;
  if (words.size() != 7 || !absl::SimpleAtoi(words[2], &effect) ||
      !absl::SimpleAtoi(words[3], &fault.skip) || !absl::SimpleAtoi(words[4], &fault.times) ||
      !absl::SimpleAtoi(words[5], &fault.code) || !absl::SimpleAtoi(words[6], &fault.victim)) {
    return std::nullopt;
  }
  fault.operation = {words[0], words[1]};
  fault.effect = static_cast<Effect>(effect);
  return fault;
}

// Counts the call against every fault that matches it, and returns the first that is due.
std::optional<Fault> TakeFault(Transaction& files, const Operation& operation) {
  const std::string before = files.Read(layout::kFaults).value_or("");
  std::string after;
  std::optional<Fault> hit;
  for (const absl::string_view line : absl::StrSplit(before, '\n', absl::SkipEmpty())) {
    std::optional<Fault> fault = ParseFault(line);
    if (!fault) continue;
    const auto& [name, target] = fault->operation;
    if (name == operation.name && (target.empty() || target == operation.target)) {
      if (fault->skip > 0) {
        --fault->skip;
      } else if (!hit) {
        hit = fault;
        if (fault->times > 0) --fault->times;
      }
    }
    if (fault->times != 0) after += FormatFault(*fault);
  }
  if (after != before) files.Put(layout::kFaults, after);
  return hit;
}

// One append and one rename are each atomic, so this needs no journal.
absl::Status Record(const Transaction& files, const Operation& operation) {
  if (operation.name == "list_partitions" || operation.name == "nvml_query" ||
      operation.name == "pkey_members" || operation.name == "read_register") {
    return absl::OkStatus();
  }
  const std::string path = files.Absolute(layout::kOperations);
  ASSIGN_OR_RETURN(const UniqueFd log, OpenFile(path, O_WRONLY | O_APPEND | O_CREAT, 0644));
  const std::string line = absl::StrCat(operation.name, " ", Printable(operation.target), "\n");
  if (write(log.get(), line.data(), line.size()) < 0 ||
      (lseek(log.get(), 0, SEEK_CUR) > kOperationsFileBytes &&
       rename(path.c_str(), files.Absolute(layout::kOlderOperations).c_str()) != 0)) {
    const int error = errno;
    return ErrnoError(error, "write " + path);
  }
  return absl::OkStatus();
}

absl::Status CheckOperationName(const std::string& name) {
  const std::vector<std::string> names = {
      "override",        "unbind",          "bind",        "probe",        "reset_method",
      "reset",           "chown",           "load_module", "acs",          "sriov_numvfs",
      "sriov_autoprobe", "sriov_manage",    "mdev_create", "mdev_remove",  "vgpu_type",
      "persistence",     "mig_mode",        "gi_create",   "gi_destroy",   "ci_create",
      "ci_destroy",      "mixed_sizes",     "scheduler",   "activate",     "deactivate",
      "set_activated",   "list_partitions", "nvml_query",  "vf_guid",      "vf_state",
      "vf_mac",          "vf_vlan",         "vf_spoofchk", "vf_trust",     "pkey_join",
      "pkey_leave",      "pkey_members",    "unbind_lock", "lasting_mode", "read_register"};
  if (std::ranges::count(names, name) > 0) return absl::OkStatus();
  return Error(Reason::kInvalidRequest, "there is no operation ", Quote(name), "; use one of ",
               absl::StrJoin(names, ", "));
}

void Kill(pid_t victim) {
  if (victim > 0) kill(victim, SIGKILL);
  kill(getpid(), SIGKILL);
}

// One call on its way through the hook.
class Passage {
 public:
  Passage(const std::string& dir, const Call& call) : dir_(dir), call_(call) {}

  absl::StatusOr<int> Run() {
    RETURN_IF_ERROR(WithHardware(dir_, [&](Transaction& files) { return Enter(files); }));
    std::this_thread::sleep_for(latency_);
    if (Has(Effect::kKillBefore)) Kill(fault_.victim);
    if (Has(Effect::kFail)) return FailureCode();
    if (Has(Effect::kIgnore)) return 0;
    if (result_ == kMustWait && latency_.count() > 0) RETURN_IF_ERROR(Retry());
    if (result_ == kMustWait) RETURN_IF_ERROR(call_.device.empty() ? Wait() : WaitUnkillably());
    if (Has(Effect::kKillAfter)) Kill(fault_.victim);
    return Has(Effect::kFailAfter) && result_ == 0 ? FailureCode() : result_;
  }

 private:
  bool Has(Effect effect) const { return faulted_ && fault_.effect == effect; }
  int FailureCode() const { return fault_.code != 0 ? fault_.code : call_.typical_failure; }

  absl::Status Enter(Transaction& files) {
    RETURN_IF_ERROR(Record(files, call_.operation));
    if (auto fault = TakeFault(files, call_.operation)) {
      faulted_ = true;
      fault_ = *std::move(fault);
    }
    if (Has(Effect::kHang)) hang_epoch_ = files.ReadLine(layout::kFaultsCleared);
    latency_ =
        std::chrono::milliseconds(files.ReadNumber(layout::kLatencies + call_.operation.name));
    const bool acts = !Has(Effect::kFail) && !Has(Effect::kIgnore) && !Has(Effect::kKillBefore);
    if (acts && latency_.count() == 0) result_ = Attempt(files);
    if (result_ == kMustWait) boot_id_ = files.ReadLine(layout::kBootId);
    return absl::OkStatus();
  }

  int Attempt(Transaction& files) {
    const bool hangs = Has(Effect::kHang) && hang_epoch_ == files.ReadLine(layout::kFaultsCleared);
    if (!call_.device.empty() && !started_ && !write_lock_.valid()) {
      const std::string lock = layout::kWriteLocks + call_.device;
      if (IsUnbinding(files, call_.device) || IsLocked(files, lock)) return kMustWait;
      if (hangs) write_lock_ = OpenLocked(files, lock, Opener::kHungWrite).value_or(UniqueFd());
    }
    if (hangs) return kMustWait;
    started_ = true;
    return call_.action(files);
  }

  absl::Status Retry() {
    return WithHardware(dir_, [&](Transaction& files) {
      if (files.ReadLine(layout::kBootId) != boot_id_) {
        return ErrnoError(ENODEV, "the simulated machine rebooted");
      }
      result_ = Attempt(files);
      return absl::OkStatus();
    });
  }

  absl::Status Wait() {
    const auto start = std::chrono::steady_clock::now();
    while (result_ == kMustWait) {
      if (call_.patience && std::chrono::steady_clock::now() - start > *call_.patience) {
        return ErrnoError(ETIMEDOUT, call_.operation.name);
      }
      std::this_thread::sleep_for(kPollInterval);
      RETURN_IF_ERROR(Retry());
    }
    return absl::OkStatus();
  }

  absl::Status WaitUnkillably() {
    ASSIGN_OR_RETURN(result_, RunDetached([&] {
                       CloseInheritedLocks(dir_, write_lock_.get());
                       const bool finished = Wait().ok();
                       // The caller has a copy of the descriptor.
                       if (write_lock_.valid()) flock(write_lock_.get(), LOCK_UN);
                       return finished ? result_ : ENODEV;
                     }));
    return absl::OkStatus();
  }

  const std::string& dir_;
  const Call& call_;
  bool faulted_ = false;
  Fault fault_;
  std::chrono::milliseconds latency_{0};
  std::string boot_id_;
  // A hang lasts until the faults are next cleared.
  std::string hang_epoch_;
  UniqueFd write_lock_;
  bool started_ = false;
  int result_ = kMustWait;
};

}  // namespace

absl::StatusOr<int> Perform(const std::string& dir, const Call& call) {
  return Passage(dir, call).Run();
}

absl::Status Machine::AddFault(const Fault& fault) const {
  RETURN_IF_ERROR(CheckOperationName(fault.operation.name));
  Fault stored = fault;
  std::string& target = stored.operation.target;
  if (const auto address = PciAddress::Parse(target); address.ok()) {
    target = address->ToString();
  } else if (!target.empty() && !IsPlainName(target)) {
    return Error(
        Reason::kInvalidRequest, Quote(target),
        " is not a target; give a PCI address, a group, a partition id, a module or a pkey");
  }
  return WithHardware(dir_, [&](Transaction& files) {
    if (stored.times != 0) {
      files.Put(layout::kFaults, files.Read(layout::kFaults).value_or("") + FormatFault(stored));
    }
    return absl::OkStatus();
  });
}

absl::Status Machine::ClearFaults() const {
  return WithHardware(dir_, [](Transaction& files) {
    files.Remove(layout::kFaults);
    files.PutLine(layout::kFaultsCleared, files.ReadNumber(layout::kFaultsCleared) + 1);
    return absl::OkStatus();
  });
}

absl::Status Machine::SetLatency(const std::string& operation, int milliseconds) const {
  if (operation != kColdOpen) RETURN_IF_ERROR(CheckOperationName(operation));
  if (milliseconds < 0) return Error(Reason::kInvalidRequest, "a latency cannot be negative");
  return WithHardware(dir_, [&](Transaction& files) {
    files.PutLine(layout::kLatencies + operation, milliseconds);
    return absl::OkStatus();
  });
}

std::vector<Operation> Machine::TakeOperations() const {
  return Observe(dir_, [](Transaction& files) {
    std::vector<Operation> operations;
    for (const char* path : {layout::kOlderOperations, layout::kOperations}) {
      const std::string log = files.Read(path).value_or("");
      for (const absl::string_view line : absl::StrSplit(log, '\n', absl::SkipEmpty())) {
        std::pair<std::string, std::string> parts = absl::StrSplit(line, absl::MaxSplits(' ', 1));
        operations.push_back({std::move(parts.first), std::move(parts.second)});
      }
      files.Remove(path);
    }
    return operations;
  });
}

}  // namespace gpupart::sim
