#include "subnet.h"

#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <cerrno>
#include <map>

#include "description_keys.h"
#include "driver_core.h"
#include "gpupart/sim/machine.h"
#include "hook.h"
#include "layout.h"
#include "nic.h"

namespace gpupart::sim {
namespace {

constexpr std::chrono::seconds kTimeout(10);
constexpr char kUnknown[] = "unknown";

// Whether each member is as Join leaves it.
using Table = std::map<std::pair<Pkey, Guid>, bool>;

Table LoadTable(const Transaction& files) {
  Table table;
  const std::string text = files.Read(layout::kPkeyMembers).value_or("");
  for (const absl::string_view line : absl::StrSplit(text, '\n')) {
    const std::vector<std::string> words = absl::StrSplit(line, ' ');
    if (words.size() != 3) continue;
    table[{ParseHex(words[0], 4).value_or(0), ParseGuid(words[1]).value_or(0)}] =
        words[2] == "full";
  }
  return table;
}

void SaveTable(Transaction& files, const Table& table) {
  std::string text;
  for (const auto& [member, as_joined] : table) {
    absl::StrAppend(&text, PkeyText(member.first), " ", GuidText(member.second),
                    as_joined ? " full\n" : " limited\n");
  }
  files.Put(layout::kPkeyMembers, text);
}

// `host_name` matters only where `nic` has no GUID filled in.
std::set<Guid> PortsOf(const Transaction& files, const std::string& host_name,
                       const FunctionDescription& nic) {
  std::set<Guid> ports;
  if (!IsInfiniBand(nic)) return ports;
  if (nic.physical_function) {
    const std::string last = files.ReadLine(layout::kLastVfGuids + nic.address.ToString());
    if (const auto guid = ParseDecimal(last, UINT64_MAX)) ports.insert(*guid);
    return ports;
  }
  Guid guid = CardGuid(host_name, nic);
  while (ports.size() < std::max<size_t>(nic.rdma_devices.size(), 1)) ports.insert(guid++);
  return ports;
}

std::set<Pkey> PkeysWith(const Transaction& files, const std::set<Guid>& ports) {
  std::set<Pkey> pkeys;
  if (ports.empty()) return pkeys;
  for (const auto& [member, as_joined] : LoadTable(files)) {
    if (ports.contains(member.second)) pkeys.insert(member.first);
  }
  return pkeys;
}

std::string Listed(const std::set<Pkey>& pkeys) {
  return absl::StrJoin(pkeys, " and ",
                       [](std::string* out, Pkey pkey) { *out += "pkey " + PkeyText(pkey); });
}

bool IsTenantPkey(Pkey pkey) { return pkey != 0 && pkey <= kLastTenantPkey; }

class SimulatedSubnetManager final : public SubnetManager {
 public:
  explicit SimulatedSubnetManager(std::string dir) : dir_(std::move(dir)) {}

  std::string Kind() const override { return "simulated"; }

  absl::StatusOr<std::vector<PartitionMember>> Members(const std::set<Guid>& ports) override {
    std::vector<PartitionMember> members;
    RETURN_IF_ERROR(Ask({"pkey_members", ""}, [&](Transaction& files) {
      for (const auto& [member, as_joined] : LoadTable(files)) {
        if (!ports.contains(member.second)) continue;
        members.push_back({member.first, member.second, as_joined});
      }
    }));
    return members;
  }

  absl::Status Join(Pkey pkey, const std::set<Guid>& ports) override {
    return Change(pkey, ports, /*join=*/true);
  }

  absl::Status Leave(Pkey pkey, const std::set<Guid>& ports) override {
    return Change(pkey, ports, /*join=*/false);
  }

  absl::StatusOr<SubnetSecurity> Security() override {
    SubnetSecurity security;
    RETURN_IF_ERROR(Ask({"pkey_members", ""}, [&](Transaction& files) {
      const std::string membership = files.ReadLine(layout::kDefaultMembership);
      if (membership != kUnknown) security.default_is_full = membership == "full";
      const std::string keys = files.ReadLine(layout::kDefaultKeys);
      if (keys == kUnknown) return;
      security.default_keys =
          std::vector<std::string>(absl::StrSplit(keys, '\n', absl::SkipEmpty()));
    }));
    return security;
  }

 private:
  static absl::Status Unavailable(absl::string_view cause) {
    return Error(Reason::kSubnetManagerUnavailable, "the simulated subnet manager ", cause,
                 "; bring it up, or clear the simulator's faults");
  }

  absl::Status Ask(const Operation& operation,
                   const std::function<void(Transaction&)>& action) const {
    bool answered = false;
    const auto if_up = [&](Transaction& files) {
      if (files.Exists(layout::kSubnetManagerDown)) return ECONNREFUSED;
      action(files);
      answered = true;
      return 0;
    };
    const absl::StatusOr<int> error = Perform(
        dir_,
        {.operation = operation, .typical_failure = EIO, .action = if_up, .patience = kTimeout});
    if (!error.ok()) return Unavailable(absl::StrCat("failed: ", error.status().message()));
    if (*error != 0) return Unavailable(ErrnoError(*error, "failed").message());
    // An ignored read must not pass for an empty list.
    if (!answered && operation.target.empty()) return Unavailable("sent an empty answer");
    return absl::OkStatus();
  }

  absl::Status Change(Pkey pkey, const std::set<Guid>& ports, bool join) {
    if (!IsTenantPkey(pkey)) {
      return Error(Reason::kInvalidRequest, PkeyText(pkey), " is not a tenant's pkey");
    }
    const auto change = [&](Transaction& files) {
      Table table = LoadTable(files);
      for (const Guid guid : ports) {
        if (join) {
          table[{pkey, guid}] = true;
        } else {
          table.erase({pkey, guid});
        }
      }
      SaveTable(files, table);
    };
    RETURN_IF_ERROR(Ask({join ? "pkey_join" : "pkey_leave", PkeyText(pkey)}, change));
    ASSIGN_OR_RETURN(const std::vector<PartitionMember> members, Members(ports));
    const size_t inside = std::ranges::count_if(members, [&](const PartitionMember& member) {
      return member.pkey == pkey && (member.as_joined || !join);
    });
    if (inside == (join ? ports.size() : 0)) return absl::OkStatus();
    return Unavailable("accepted a change to pkey " + PkeyText(pkey) + " that does not read back");
  }

  const std::string dir_;
};

}  // namespace

std::set<Pkey> PkeysOf(const Transaction& files, const Device& nic) {
  return PkeysWith(files, PortsOf(files, "", nic.spec));
}

void DescribePkeys(const Transaction& files, const std::string& host_name,
                   const FunctionDescription& nic, std::vector<std::string>& found) {
  const std::set<Pkey> pkeys = PkeysWith(files, PortsOf(files, host_name, nic));
  if (!pkeys.empty()) found.push_back("is in " + Listed(pkeys));
}

void CheckPkeysForVm(Transaction& files, const Device& device, const std::string& tenant) {
  const auto pkeys_of = [&](const Device& nic) {
    return nic.spec.physical_function
               ? PkeysWith(files, {LoadVfSettings(files, nic)[VfSetting::kPortGuid]})
               : PkeysOf(files, nic);
  };
  const std::set<Pkey> pkeys = pkeys_of(device);
  if (pkeys.size() > 1) {
    RecordViolation(files, "a VM started on " + device.name + ", which is in " + Listed(pkeys));
  }
  if (pkeys.empty() && !IsInfiniBand(device.spec)) return;
  const bool open_fabric = files.ReadLine(layout::kDefaultMembership) == "full";
  for (const std::string& name : files.List(layout::kVmLocks)) {
    const std::string owner = files.ReadLine(layout::kTenantData + name);
    const std::optional<Device> other = LoadDevice(files, name);
    if (!other || owner.empty() || owner == tenant || !IsUsedByVm(files, name)) continue;
    const std::set<Pkey> theirs = pkeys_of(*other);
    if ((open_fabric && IsInfiniBand(other->spec)) ||
        std::ranges::find_first_of(pkeys, theirs) != pkeys.end()) {
      RecordViolation(files, absl::StrCat(device.name, " of tenant ", tenant,
                                          " shares a partition with ", name, " of tenant ", owner));
    }
  }
}

std::unique_ptr<SubnetManager> Machine::MakeSubnetManager() const {
  return std::make_unique<SimulatedSubnetManager>(dir_);
}

absl::Status Machine::SetSubnetManagerUp(bool up) const {
  return WithHardware(dir_, [&](Transaction& files) {
    files.PutOrRemove(!up, layout::kSubnetManagerDown);
    return absl::OkStatus();
  });
}

absl::Status Machine::SetSubnetSecurity(const SubnetSecurity& security) const {
  return WithHardware(dir_, [&](Transaction& files) {
    const auto& [full, keys] = security;
    const char* membership = full.value_or(false) ? "full" : "limited";
    files.PutLine(layout::kDefaultMembership, full.has_value() ? membership : kUnknown);
    files.PutLine(layout::kDefaultKeys, keys ? absl::StrJoin(*keys, "\n") : kUnknown);
    return absl::OkStatus();
  });
}

absl::Status Machine::SetPkeys(const PciAddress& nic, const std::set<Pkey>& pkeys,
                               bool as_joined) const {
  if (!std::ranges::all_of(pkeys, IsTenantPkey)) {
    return Error(Reason::kInvalidRequest, "a tenant's pkey is from 0x0001 to 0x7ffe");
  }
  return WithDevice(dir_, nic, [&](Transaction& files, const Device& device) {
    const std::set<Guid> ports = PortsOf(files, "", device.spec);
    if (ports.empty()) {
      return Error(Reason::kInvalidRequest, device.name,
                   " has no port GUID; name an InfiniBand NIC, or a VF that has been given one");
    }
    Table table = LoadTable(files);
    std::erase_if(table, [&](const auto& each) { return ports.contains(each.first.second); });
    for (const Pkey pkey : pkeys) {
      for (const Guid guid : ports) table[{pkey, guid}] = as_joined;
    }
    SaveTable(files, table);
    return absl::OkStatus();
  });
}

}  // namespace gpupart::sim
