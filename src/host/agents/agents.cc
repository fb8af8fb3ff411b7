#include "gpupart/host/agents.h"

#include <absl/strings/str_cat.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "agent_socket.h"
#include "gpupart/base/files.h"
#include "gpupart/base/log.h"
#include "gpupart/base/text.h"
#include "gpupart/host/terms.h"
#include "gpupart/resources/access/device_nodes.h"
#include "gpupart/resources/nvidia/xid_rules.h"

namespace gpupart {
namespace {

// A report on eight GPUs has about 2 KiB. What is not read holds up only the guest's own write.
constexpr size_t kMostBytesPerPass = 64 << 10;

bool MayHaveAgent(const Allocation& allocation) {
  return allocation.extent == Record::Extent::kWhole && !allocation.Gpus().empty() &&
         !RequestOf(allocation).container;
}

// No other allocation ever has it, whatever its id. It changes with the allocation's GPUs, so that
// nothing is kept of what a guest said before a resize or a repair. It must be short, and the same
// in every release, so the addresses are folded by FNV-1a.
std::string FolderName(const Allocation& allocation) {
  uint32_t hash = 2166136261;
  for (const PciAddress& gpu : allocation.Gpus()) {
    for (const unsigned char letter : gpu.ToString()) hash = (hash ^ letter) * 16777619;
  }
  return absl::StrCat(allocation.created_unix_ms, "-", absl::Hex(hash, absl::kZeroPad8));
}

void PrepareFolder(const std::string& parent, const Allocation& allocation) {
  const auto* owner = allocation.terms.Find<Owner>();
  const absl::Status made = MakeAgentFolder(parent + "/" + FolderName(allocation),
                                            owner != nullptr ? owner->uid : geteuid());
  if (!made.ok()) Log(LogLevel::kWarning, made.message(), allocation.id);
}

GuestWord WordFrom(AgentReport report, const Allocation& allocation, const HealthOptions& options) {
  GuestWord word{.created_unix_ms = allocation.created_unix_ms,
                 .report_unix_ms = UnixMilliseconds(),
                 .self_checked = report.self_checked,
                 .failed_checks = std::move(report.failed_checks)};
  for (const PciAddress& gpu : allocation.Gpus()) {
    word.gpus[gpu] = JudgeReported(gpu, report.gpus[gpu], options);
  }
  return word;
}

// Empty if the guest reports no fault.
std::string FaultMessage(const GuestWord& word) {
  Concern gravest;
  for (const auto& [address, gpu] : word.gpus) {
    if (gpu.concern.action > gravest.action) gravest = gpu.concern;
  }
  if (!CallsForQuarantine(gravest.action)) return "";
  return gravest.message +
         "; restart the VM, which resets the GPU, or release the allocation so that the host "
         "checks it";
}

}  // namespace

absl::StatusOr<std::string> Agents::FolderOf(const Allocation& allocation) const {
  const std::string folder = MayHaveAgent(allocation) ? folder_ + "/" + FolderName(allocation) : "";
  // It is made when the allocation becomes ready.
  if (folder.empty() || (allocation.phase == Allocation::Phase::kReady && !PathExists(folder))) {
    return Error(Reason::kUnsupported, "the daemon has made no folder for its socket; see its log");
  }
  if (folder.size() + sizeof kAgentSerialSocket >= sizeof sockaddr_un::sun_path ||
      folder.find_first_of(",[]\"\n") != std::string::npos) {
    return Error(Reason::kUnsupported, "a hypervisor cannot make a socket in ", Quote(folder),
                 "; choose a short and plain --state-dir");
  }
  return folder;
}

void Agents::BeginUse(Allocation& allocation) {
  if (MayHaveAgent(allocation)) PrepareFolder(folder_, allocation);
}

// Silence says nothing, so it does not end the condition, and neither does a restart of the daemon.
void Agents::AddConditions(const Allocation& allocation, std::vector<Condition>& conditions) const {
  if (!MayHaveAgent(allocation)) return;
  const auto faults = faults_.Get();
  const auto found = faults->find(FolderName(allocation));
  if (found == faults->end()) {
    if (const Condition* earlier = allocation.FindCondition(Condition::Type::kReported)) {
      conditions.push_back(*earlier);
    }
  } else if (!found->second.empty()) {
    conditions.push_back({Condition::Type::kReported, condition::kGuestReportsFault, found->second,
                          UnixMilliseconds()});
  }
}

std::vector<std::string> Agents::SocketsOf(const Allocation& allocation,
                                           const DomainObservation& listed) const {
  const std::string folder = folder_ + "/" + FolderName(allocation) + "/";
  std::vector<std::string> paths = {folder + kAgentSerialSocket, folder + kAgentVsockSocket};
  // A copy of the domain has the mark too, and must not speak for the one that has the devices.
  const std::optional<DomainStatus> status = listed.DomainOf(allocation);
  const Domain* domain = status ? listed.WithUuid(status->link.uuid) : nullptr;
  if (domain != nullptr && domain->live && Uses(*domain->live, allocation) &&
      domain->live->agent_socket) {
    paths.push_back(*domain->live->agent_socket);
  }
  return paths;
}

void Agents::Listen(const Allocation& allocation, const DomainObservation& listed,
                    Listener& listener) {
  std::optional<Channel>& channel = listener.channel;
  const std::vector<std::string> paths = SocketsOf(allocation, listed);
  if (channel && std::ranges::count(paths, channel->path) == 0) channel.reset();
  for (const std::string& path : paths) {
    if (channel) break;
    if (UniqueFd socket = ConnectToAgent(path); socket.valid()) channel = {path, std::move(socket)};
  }

  const std::shared_ptr<const HostOptions> options = observer_.options();
  if (channel) {
    std::array<char, kMostBytesPerPass> bytes;
    const ssize_t count = recv(channel->socket.get(), bytes.data(), bytes.size(), 0);
    std::optional<AgentReport> report;
    if (count > 0) report = channel->reader.Take({bytes.data(), static_cast<size_t>(count)});
    if (report) {
      listener.word = WordFrom(*std::move(report), allocation, options->health);
      channel->reported = Clock::now();
    }
    if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR)) channel.reset();
  }
  if (listener.word) {
    listener.word->silent = !channel || channel->reported < Clock::now() - options->agent_patience;
  }
}

void Agents::UpdateCondition(const std::string& name, Listener& listener) {
  const std::string message = FaultMessage(*listener.word);
  // A guest whose driver has gone, or is yet to load, has not seen that all is well.
  if (message.empty() && !std::ranges::all_of(listener.word->gpus, [](const auto& entry) {
        return entry.second.answered;
      })) {
    return;
  }
  const auto faults = faults_.Get();
  const auto shown = faults->find(name);
  if ((shown != faults->end() && shown->second == message) || !listener.changes.Take()) return;
  faults_.Update([&](auto& all) { all[name] = message; });
}

void Agents::RemoveOldFolders() {
  // The folders are listed first, so that a new one is never older than the ledger that keeps it.
  const std::vector<std::string> names = ListDirectory(folder_);
  std::set<std::string> kept;
  for (const LedgerSnapshot now = ledger_.Snapshot();
       const auto& [id, allocation] : now.allocations) {
    if (MayHaveAgent(*allocation)) kept.insert(FolderName(*allocation));
  }
  for (const std::string& name : names) {
    if (!kept.contains(name)) RemoveAgentFolder(folder_ + "/" + name);
  }
}

void Agents::Poll() {
  RemoveOldFolders();
  const LedgerSnapshot ledger = ledger_.Snapshot();
  const DomainObservationPtr listed = domains_.Latest();
  std::map<std::string, Listener> earlier = std::exchange(listeners_, {});
  GuestWords words;
  for (const auto& [id, allocation] : ledger.allocations) {
    if (allocation->phase != Allocation::Phase::kReady || !MayHaveAgent(*allocation)) continue;
    const std::string name = FolderName(*allocation);
    // An earlier release made no folder.
    if (!listeners_.insert(earlier.extract(name)).inserted) PrepareFolder(folder_, *allocation);
    Listener& listener = listeners_[name];
    Listen(*allocation, *listed, listener);
    if (!listener.word) continue;
    UpdateCondition(name, listener);
    words[id] = *listener.word;
  }
  for (const auto& [name, ended] : earlier)
    faults_.Update([&gone = name](auto& all) { all.erase(gone); });
  observer_.PublishGuests(std::move(words));
}

}  // namespace gpupart
