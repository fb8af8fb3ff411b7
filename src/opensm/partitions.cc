#include "partitions.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "gpupart/base/text.h"

namespace gpupart::opensm {
namespace {

constexpr Milliseconds kAgreementLife = std::chrono::seconds(30);
constexpr Milliseconds kFirstPause(5);
constexpr Milliseconds kLongestPause(500);
constexpr size_t kMaxRulesPerHost = 4096;

// The default partition is left out.
std::vector<PartitionMember> InFile(const PartitionFile& file, Guid port) {
  std::vector<PartitionMember> members;
  for (const auto& [pkey, grant] : file.PartitionsOf(port)) {
    if (pkey != kDefaultPkey) members.push_back({pkey, port, grant.full && grant.index0});
  }
  return members;
}

// The sign that OpenSM has fallen back on its defaults.
bool FailedOpen(const PartitionFile& file, Guid port, const PkeyTable& table) {
  return std::ranges::count(table, kDefaultPkey | kFullMember) > 0 &&
         !file.PartitionsOf(port).at(kDefaultPkey).full;
}

bool Holds(const PkeyTable& table, Pkey pkey) {
  return std::ranges::any_of(table, [&](uint16_t key) { return (key & kDefaultPkey) == pkey; });
}

bool IsJoined(const PkeyTable& table, Pkey pkey) {
  return !table.empty() && table.front() == (pkey | kFullMember);
}

}  // namespace

absl::StatusOr<std::vector<PartitionMember>> Partitions::Members(const std::set<Guid>& ports,
                                                                 Instant deadline) {
  RETURN_IF_ERROR(opensm_.Check(deadline).status());
  ASSIGN_OR_RETURN(const auto file, file_.Read());
  std::vector<PartitionMember> all;
  for (const Guid port : ports) {
    const std::vector<PartitionMember> written = InFile(*file, port);
    std::vector<PartitionMember> members = written;
    MutexLock lock(mutex_);
    const auto known = agreements_.find(port);
    const bool agreed = known != agreements_.end() && known->second.members == written &&
                        Clock::now() < known->second.until;
    if (!agreed) agreements_.erase(port);
    lock.Unlock();
    if (!agreed) {
      ASSIGN_OR_RETURN(const std::optional<PkeyTable> table, opensm_.TableOf(port, deadline));
      if (table) {
        bool in_table = true;
        for (PartitionMember& member : members) {
          member.as_joined &= IsJoined(*table, member.pkey) && !FailedOpen(*file, port, *table);
          in_table &= Holds(*table, member.pkey);
        }
        for (const uint16_t key : *table) {
          const Pkey pkey = key & kDefaultPkey;
          if (pkey != 0 && pkey != kDefaultPkey &&
              std::ranges::count(members, pkey, &PartitionMember::pkey) == 0) {
            members.push_back({pkey, port, false});
          }
        }
        if (in_table && members == written) {
          const MutexLock again(mutex_);
          agreements_[port] = {written, Clock::now() + kAgreementLife};
        }
      }
    }
    all.insert(all.end(), members.begin(), members.end());
  }
  std::sort(all.begin(), all.end());
  return all;
}

absl::Status Partitions::CheckOwner(const Grant& grant, Guid port, const std::string& host) const {
  if (grant.host == host) return absl::OkStatus();
  const std::string place = absl::StrCat(" (", file_.path(), ", line ", grant.line, ")");
  if (grant.host.empty()) {
    return Error(Reason::kBadConfiguration, "a rule of the operator's puts port ", GuidText(port),
                 " in ", PkeyText(grant.pkey), place, "; take it out, or use another key");
  }
  return Error(Reason::kPermissionDenied, "port ", GuidText(port), " belongs to host ",
               Quote(grant.host), place, "; release it there, or delete that line");
}

absl::Status Partitions::Join(const std::string& host, Pkey pkey, const std::set<Guid>& ports,
                              Instant deadline) {
  if (pkey < config_.pkeys.first || pkey > config_.pkeys.last) {
    return Error(Reason::kPermissionDenied, "pkey ", PkeyText(pkey), " is outside ",
                 PkeyText(config_.pkeys.first), " to ", PkeyText(config_.pkeys.last),
                 "; use one of those, or widen pkeys in gpupart-opensm's config");
  }
  ASSIGN_OR_RETURN(const Guid own_port, opensm_.Check(deadline));
  if (ports.contains(own_port)) {
    return Error(Reason::kPermissionDenied, "port ", GuidText(own_port),
                 " is OpenSM's own, which no tenant may have; list its NIC as reserved");
  }
  const auto edit = [&](const PartitionFile& file) -> absl::StatusOr<std::string> {
    std::set<Guid> missing;
    for (const Guid port : ports) {
      // Where all ports are full members, the hosts' checks say so.
      if (file.PartitionsOf(port).at(kDefaultPkey).full &&
          !file.PartitionsOf(0).at(kDefaultPkey).full) {
        return Error(Reason::kBadConfiguration, file_.path(), " makes port ", GuidText(port),
                     " a full member of the default partition, where it reaches every tenant; take "
                     "that out, or list its NIC as reserved");
      }
      for (const Grant& grant : file.GrantsOf(port)) {
        if (grant.pkey == pkey || !grant.host.empty()) {
          RETURN_IF_ERROR(CheckOwner(grant, port, host));
        }
      }
      if (std::ranges::count(InFile(file, port), PartitionMember{pkey, port, true}) == 0) {
        missing.insert(port);
      }
    }
    if (missing.empty()) return file.text();
    if (file.CountRulesOf(host) + missing.size() > kMaxRulesPerHost) {
      return Error(Reason::kPermissionDenied, "a host may have ", kMaxRulesPerHost, " rules in ",
                   file_.path(), "; delete those that it no longer needs");
    }
    return file.With(pkey, missing, host, config_.partition_flags);
  };
  return Apply(edit, pkey, ports, /*join=*/true, deadline);
}

// Any key will do, so that a join that was refused can be undone, and a range can shrink.
absl::Status Partitions::Leave(const std::string& host, Pkey pkey, const std::set<Guid>& ports,
                               Instant deadline) {
  RETURN_IF_ERROR(opensm_.Check(deadline).status());
  const auto edit = [&](const PartitionFile& file) -> absl::StatusOr<std::string> {
    for (const Guid port : ports) {
      for (const Grant& grant : file.GrantsOf(port)) {
        if (grant.pkey == pkey) RETURN_IF_ERROR(CheckOwner(grant, port, host));
      }
    }
    return file.Without(pkey, ports);
  };
  return Apply(edit, pkey, ports, /*join=*/false, deadline);
}

absl::Status Partitions::Apply(const StoredFile::Edit& edit, Pkey pkey, const std::set<Guid>& ports,
                               bool join, Instant deadline) {
  const absl::StatusOr<bool> changed = file_.Change(edit, deadline);
  for (const Guid port : ports) {
    const MutexLock lock(mutex_);
    agreements_.erase(port);
  }
  RETURN_IF_ERROR(changed.status());
  bool signalled = *changed;
  if (signalled) RETURN_IF_ERROR(opensm_.Reload());

  ASSIGN_OR_RETURN(const auto file, file_.Read());
  Milliseconds pause = kFirstPause;
  for (auto port = ports.begin(); port != ports.end();) {
    ASSIGN_OR_RETURN(const std::optional<PkeyTable> table, opensm_.TableOf(*port, deadline));
    // OpenSM reads the file again before it brings a link up.
    if (!table || (!table->empty() && !FailedOpen(*file, *port, *table) &&
                   (join ? IsJoined(*table, pkey) : !Holds(*table, pkey)))) {
      ++port;
      continue;
    }
    // An earlier call changed the file, and ended before its signal.
    if (!std::exchange(signalled, true)) RETURN_IF_ERROR(opensm_.Reload());
    if (Clock::now() + 2 * pause > deadline) {
      return Error(Reason::kSubnetManagerUnavailable, "OpenSM has not ", join ? "put" : "taken",
                   " port ", GuidText(*port), join ? " in " : " out of ", PkeyText(pkey),
                   FailedOpen(*file, *port, *table) ? " with limited default membership" : "",
                   "; see its log, and check that it reads ", file_.path());
    }
    std::this_thread::sleep_for(pause);
    pause = std::min(pause * 2, kLongestPause);
  }
  return absl::OkStatus();
}

absl::StatusOr<SubnetSecurity> Partitions::Security(Instant deadline) {
  RETURN_IF_ERROR(opensm_.Check(deadline).status());
  ASSIGN_OR_RETURN(const auto file, file_.Read());
  ASSIGN_OR_RETURN(std::vector<std::string> keys, opensm_.DefaultKeys());
  return SubnetSecurity{file->PartitionsOf(0).at(kDefaultPkey).full, std::move(keys)};
}

}  // namespace gpupart::opensm
