#include "gpupart/resources/vfio/holders.h"

#include <absl/strings/str_cat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <span>
#include <thread>

#include "gpupart/base/fields.h"
#include "gpupart/base/files.h"
#include "gpupart/base/status.h"
#include "gpupart/base/text.h"
#include "gpupart/topology/topology.h"
#include "resources/vfio/vfio.pb.h"

namespace gpupart {
namespace {

// A helper that was just killed closes its lock and its group at slightly different times.
constexpr int kAnonymousHolderRetries = 10;
constexpr Milliseconds kAnonymousHolderPause(10);
// Their addresses must fit in one message to a helper.
constexpr size_t kMostFunctionsInASearch = 4000;

constexpr Milliseconds kQueryPatience(500);

}  // namespace

GPUPART_HELPER_CALL(FindFunctionHolders, wire::FindHolders, functions);

Job HolderSearch(const Helpers& helpers, const std::string& subject) {
  // A few locks bound how many searches can pile up behind a stuck driver.
  return {.what = "looking for holders of " + subject,
          .limit = std::min<Milliseconds>(helpers.device_limit(), std::chrono::seconds(10)),
          .locks = {{"holders-1", "holders-2", "holders-3", "holders-4"}},
          .overdue = Reason::kDriverUnavailable};
}

absl::StatusOr<UniqueFd> OpenGroup(Kernel& kernel, int group, const std::string& subject,
                                   const std::function<std::vector<Holder>()>& find_holders) {
  absl::StatusOr<UniqueFd> fd = kernel.OpenVfioGroup(group);
  for (int retry = 0; ErrnoOf(fd.status()) == EBUSY; ++retry) {
    const std::vector<Holder> holders = find_holders();
    if (!holders.empty() || retry == kAnonymousHolderRetries) return HeldBy(subject, holders);
    std::this_thread::sleep_for(kAnonymousHolderPause);
    fd = kernel.OpenVfioGroup(group);
  }
  if (fd.ok()) return fd;
  return Error(Reason::kDriverUnavailable, "cannot tell whether a VM uses ", subject, " (",
               fd.status(), "); the daemon needs access to /dev/vfio");
}

absl::StatusOr<HolderMap> Holders::Find(const std::vector<PciAddress>& functions) {
  HolderMap holders;
  for (size_t first = 0; first < functions.size(); first += kMostFunctionsInASearch) {
    const std::span rest = std::span(functions).subspan(first);
    const std::span part = rest.first(std::min(rest.size(), kMostFunctionsInASearch));
    const Job search = HolderSearch(
        helpers_, part.size() == 1 ? part.front().ToString() : Count(part.size(), "device"));
    ASSIGN_OR_RETURN(HolderMap found, helpers_.Run<FindFunctionHolders>(
                                          search, std::vector(part.begin(), part.end())));
    holders.merge(found);
  }
  for (auto& [address, processes] : holders) {
    std::erase_if(processes, [](const Holder& holder) {
      return holder.pid == getpid() || holder.role == Holder::Role::kHelper;
    });
  }
  std::erase_if(holders, [](const auto& entry) { return entry.second.empty(); });
  return holders;
}

std::optional<std::string> Holders::Stamp() const {
  const std::optional<std::string> open_files = kernel_.CountOpenFiles();
  if (!open_files) return std::nullopt;
  return absl::StrCat(*open_files, bus_.device_events().Count(), " ", count_own_changes_());
}

void Holders::ObserveIfChanged() {
  const std::shared_ptr<const HolderObservation> known = Latest();
  const auto has_ended = [](const Holder& holder) {
    return holder.pid > 0 && !IsPersistenceDaemon(holder) &&
           !PathExists(absl::StrCat("/proc/", holder.pid));
  };
  const auto lost_a_holder = [&](const auto& entry) {
    return std::ranges::any_of(entry.second, has_ended);
  };
  if (!known->stamp || known->stamp != Stamp() ||
      std::ranges::any_of(known->found.value, lost_a_holder))
    Observe();
}

void Holders::Observe() {
  const FailedLooks looks;
  const Instant start = Clock::now();
  std::optional<std::string> stamp = Stamp();
  const std::shared_ptr<const Topology> topology = bus_.topology();
  const std::shared_ptr<const HolderObservation> known = Latest();
  std::vector<PciAddress> functions;
  for (const Unit& unit : topology->units()) {
    for (const PciAddress& address : unit.functions) {
      // A busy device is left out, so a passing query must not make its holder vanish.
      const Instant deadline =
          known->found.value.contains(address) ? start + kQueryPatience : start;
      bool busy = helpers_.IsBusy(address);
      for (; busy && Clock::now() < deadline; busy = helpers_.IsBusy(address)) {
        std::this_thread::sleep_for(Milliseconds(2));
      }
      if (busy) {
        stamp.reset();
      } else {
        functions.push_back(address);
      }
    }
  }

  absl::StatusOr<HolderMap> holders = Find(functions);
  if (!looks.status().ok()) holders = looks.status();
  latest_.Update([&](HolderObservation& latest) {
    latest.search = holders.status();
    if (!holders.ok()) latest.stamp.reset();
    if (!holders.ok() || start <= latest.found.time) return;
    latest.found = {*std::move(holders), start};
    latest.stamp = stamp;
  });
}

}  // namespace gpupart
