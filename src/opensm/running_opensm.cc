#include "running_opensm.h"

#include <absl/strings/str_split.h>
#include <endian.h>
#include <infiniband/umad.h>
#include <infiniband/umad_sa.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <csignal>
#include <cstddef>
#include <cstring>
#include <map>
#include <system_error>

#include "gpupart/base/files.h"

namespace gpupart::opensm {
namespace {

constexpr int kAttempts = 3;
constexpr int kAttemptMilliseconds = 1000;
constexpr unsigned kPortActive = 4;
constexpr int kAdministratorQueuePair = 1;
constexpr size_t kKeysInBlock = 32;

// The records of the InfiniBand specification, big-endian, and the bits that select by a field.
struct NodeRecord {
  static constexpr uint16_t kAttribute = UMAD_SA_ATTR_NODE_REC;
  static constexpr uint64_t kSelector = 1 << 8;  // By port GUID.
  uint16_t lid;
  uint8_t other[22];
  uint64_t port_guid;
  uint16_t partition_capacity;
};
static_assert(offsetof(NodeRecord, port_guid) == 24);

struct PkeyTableRecord {
  static constexpr uint16_t kAttribute = UMAD_SA_ATTR_PKEY_TABLE_REC;
  static constexpr uint64_t kSelector = 0b111;  // By LID, block and port.
  uint16_t lid;
  uint16_t block;
  uint8_t other[4];
  uint16_t keys[kKeysInBlock];
};
static_assert(sizeof(PkeyTableRecord) == 72);

template <typename... Parts>
absl::Status Unavailable(const Parts&... parts) {
  return Error(Reason::kSubnetManagerUnavailable, parts...);
}

absl::Status Silent() {
  return Unavailable(
      "OpenSM does not answer; see its log, and check that options_file is the one that it reads, "
      "since it ignores a query with the wrong sa_key");
}

const std::map<std::string, uint64_t> kUnsafeDefaults = {
    {"m_key", 0}, {"m_key_protection_level", 0}, {"sa_key", 1}, {"sm_key", 1}};

absl::StatusOr<std::map<std::string, uint64_t>> ReadKeys(const std::string& options_file) {
  std::map<std::string, uint64_t> keys = kUnsafeDefaults;
  const absl::StatusOr<std::string> text = ReadFile(options_file);
  // OpenSM runs without one too.
  if (ErrnoOf(text.status()) == ENOENT) return keys;
  if (!text.ok()) return Unavailable(text.status().message(), "; check options_file");
  for (const absl::string_view line : absl::StrSplit(*text, '\n')) {
    const std::vector<std::string> words = absl::StrSplit(
        line.substr(0, line.find('#')), absl::ByAnyChar(" \t\r\"'"), absl::SkipEmpty());
    if (words.size() >= 2 && keys.contains(words[0])) {
      keys[words[0]] = std::strtoull(words[1].c_str(), nullptr, 0);
    }
  }
  return keys;
}

struct LocalPort {
  std::string adapter;
  int number = 0;
  Guid guid = 0;
  int lid = 0;
  int service_level = 0;
};

// The local port that the fabric takes for its subnet manager's.
absl::StatusOr<LocalPort> FindMasterPort(Guid wanted) {
  char names[UMAD_MAX_DEVICES][UMAD_CA_NAME_LEN];
  const int count = umad_init() == 0 ? umad_get_cas_names(names, UMAD_MAX_DEVICES) : 0;
  std::vector<LocalPort> found;
  for (int index = 0; index < count; ++index) {
    umad_ca_t adapter;
    if (umad_get_ca(names[index], &adapter) != 0) continue;
    for (int number = 0; number <= adapter.numports && number < UMAD_CA_MAX_PORTS; ++number) {
      const umad_port_t* port = adapter.ports[number];
      if (port != nullptr && port->state == kPortActive && port->base_lid != 0 &&
          port->base_lid == port->sm_lid && (wanted == 0 || wanted == be64toh(port->port_guid))) {
        found.push_back({names[index], number, be64toh(port->port_guid),
                         static_cast<int>(port->sm_lid), static_cast<int>(port->sm_sl)});
      }
    }
    umad_release_ca(&adapter);
  }
  if (found.size() == 1) return found.front();
  if (!found.empty()) {
    return Unavailable(
        "this machine manages several fabrics; set port_guid to OpenSM's port, such "
        "as ",
        GuidText(found.front().guid));
  }
  return Unavailable("OpenSM is not the master subnet manager on ",
                     wanted == 0 ? "any active port here" : "port " + GuidText(wanted),
                     "; see which one is with sminfo");
}

}  // namespace

// Asks for one record at a time, so that each answer fits in one packet.
class RunningOpenSm::Administrator {
 public:
  Administrator() = default;
  Administrator(const Administrator&) = delete;
  Administrator& operator=(const Administrator&) = delete;
  ~Administrator() { Close(); }

  // After a failure it looks again, since the key, the LID or the master may have changed.
  absl::Status Prepare(const OpenSmPlace& place) {
    if (prepared_) return absl::OkStatus();
    ASSIGN_OR_RETURN(const auto keys, ReadKeys(place.options_file));
    sa_key_ = htobe64(keys.at("sa_key"));
    const Guid opened = port_.guid;
    ASSIGN_OR_RETURN(port_, FindMasterPort(place.port));
    if (port_.guid != opened || broken_) {
      Close();
      device_ = umad_open_port(port_.adapter.c_str(), port_.number);
      agent_ = device_ < 0
                   ? device_
                   : umad_register(device_, UMAD_CLASS_SUBN_ADM, UMAD_SA_CLASS_VERSION, 0, nullptr);
    }
    broken_ = agent_ < 0;
    prepared_ = !broken_;
    if (prepared_) return absl::OkStatus();
    return Unavailable("cannot use ", port_.adapter, " (", std::generic_category().message(-agent_),
                       "); gpupart-opensm needs /dev/infiniband/umad*");
  }

  Guid own_port() const { return port_.guid; }

  absl::StatusOr<std::optional<PkeyTable>> TableOf(Guid port, Instant deadline) {
    NodeRecord node{.port_guid = htobe64(port)};
    ASSIGN_OR_RETURN(const bool known, Get(node, deadline));
    if (!known) return std::optional<PkeyTable>();
    PkeyTable table;
    while (table.size() < be16toh(node.partition_capacity)) {
      PkeyTableRecord record{.lid = node.lid, .block = htobe16(table.size() / kKeysInBlock)};
      ASSIGN_OR_RETURN(const bool has_table, Get(record, deadline));
      if (!has_table) return std::optional(PkeyTable());
      for (const uint16_t key : record.keys) table.push_back(be16toh(key));
    }
    return std::optional(table);
  }

 private:
  void Close() const {
    if (agent_ >= 0) umad_unregister(device_, agent_);
    if (device_ >= 0) umad_close_port(device_);
  }

  // Fills in the rest of the record. False if there is no such record.
  template <typename Record>
  absl::StatusOr<bool> Get(Record& record, Instant deadline) {
    umad_sa_packet query{.mad_hdr = {.base_version = UMAD_BASE_VERSION,
                                     .mgmt_class = UMAD_CLASS_SUBN_ADM,
                                     .class_version = UMAD_SA_CLASS_VERSION,
                                     .method = UMAD_METHOD_GET,
                                     .attr_id = htobe16(Record::kAttribute)},
                         .comp_mask = htobe64(Record::kSelector)};
    std::memcpy(query.sm_key, &sa_key_, sizeof sa_key_);
    std::memcpy(query.data, &record, sizeof record);
    for (int attempt = 0; attempt < kAttempts && Clock::now() < deadline; ++attempt) {
      const std::optional<umad_sa_packet> answer = Exchange(query, deadline);
      if (!answer) continue;
      const uint16_t status = be16toh(answer->mad_hdr.status);
      if (status == UMAD_STATUS_BUSY) continue;
      if (status == UMAD_SA_STATUS_NO_RECORDS << 8) return false;
      if (status != UMAD_STATUS_SUCCESS) {
        return Unavailable("OpenSM refuses a query, with status 0x", absl::Hex(status),
                           "; see its log");
      }
      std::memcpy(&record, answer->data, sizeof record);
      return true;
    }
    prepared_ = false;
    return Silent();
  }

  std::optional<umad_sa_packet> Exchange(umad_sa_packet packet, Instant deadline) {
    // The kernel owns the upper half of the id.
    const uint32_t id = ++last_id_;
    packet.mad_hdr.tid = htobe64(id);
    std::vector<char> buffer(umad_size() + sizeof packet);
    std::memcpy(umad_get_mad(buffer.data()), &packet, sizeof packet);
    umad_set_addr(buffer.data(), port_.lid, kAdministratorQueuePair, port_.service_level,
                  static_cast<int>(UMAD_QKEY));
    if (umad_send(device_, agent_, buffer.data(), sizeof packet, kAttemptMilliseconds, 0) != 0) {
      broken_ = true;
      return std::nullopt;
    }
    const Instant end = std::min(deadline, Clock::now() + Milliseconds(kAttemptMilliseconds));
    while (true) {
      const auto left = std::chrono::ceil<Milliseconds>(end - Clock::now()).count();
      int length = sizeof packet;
      if (left <= 0 || umad_recv(device_, buffer.data(), &length, static_cast<int>(left)) < 0) {
        return std::nullopt;
      }
      std::memcpy(&packet, umad_get_mad(buffer.data()), sizeof packet);
      if (static_cast<uint32_t>(be64toh(packet.mad_hdr.tid)) == id &&
          umad_status(buffer.data()) == 0 && packet.mad_hdr.method == UMAD_METHOD_GET_RESP) {
        return packet;
      }
    }
  }

  LocalPort port_;
  uint64_t sa_key_ = 0;
  int device_ = -1;
  int agent_ = -1;
  bool prepared_ = false;
  // The device must be opened again, as after its driver has been reloaded.
  bool broken_ = false;
  uint32_t last_id_ = 0;
};

RunningOpenSm::RunningOpenSm(OpenSmPlace place)
    : place_(std::move(place)), administrator_(std::make_unique<Administrator>()) {}
RunningOpenSm::~RunningOpenSm() = default;

absl::StatusOr<pid_t> RunningOpenSm::FindProcess() const {
  const int64_t pid = ReadNumber(place_.pid_file).value_or(0);
  if (pid <= 0 || pid > INT_MAX) {
    return Unavailable("OpenSM is not running, or has not written its process id to ",
                       place_.pid_file, "; start it with --daemon and --pidfile");
  }
  // "<pid> (<name>) <state> ...", where Z is a process that has ended.
  const std::string status = ReadAttribute(absl::StrCat("/proc/", pid, "/stat")).value_or("");
  const std::string start = absl::StrCat(pid, " (opensm) ");
  if (status.starts_with(start) && !status.starts_with(start + "Z")) return static_cast<pid_t>(pid);
  return Unavailable("OpenSM is not running: process ", pid, ", named in ", place_.pid_file,
                     ", is gone or is another program; start OpenSM");
}

absl::Status RunningOpenSm::Reload() const {
  ASSIGN_OR_RETURN(const pid_t pid, FindProcess());
  if (kill(pid, SIGHUP) == 0) return absl::OkStatus();
  const int error = errno;
  return Unavailable(ErrnoError(error, "signal OpenSM").message(),
                     "; run gpupart-opensm as the same user");
}

absl::StatusOr<std::optional<PkeyTable>> RunningOpenSm::Ask(Guid& port, Instant deadline) {
  // ThreadSanitizer cannot follow a timed lock on the steady clock.
  const std::unique_lock lock(mutex_, std::chrono::system_clock::now() + (deadline - Clock::now()));
  if (!lock.owns_lock()) return Silent();
  RETURN_IF_ERROR(administrator_->Prepare(place_));
  if (port == 0) port = administrator_->own_port();
  return administrator_->TableOf(port, deadline);
}

absl::StatusOr<std::optional<PkeyTable>> RunningOpenSm::TableOf(Guid port, Instant deadline) {
  return Ask(port, deadline);
}

absl::StatusOr<Guid> RunningOpenSm::Check(Instant deadline) {
  RETURN_IF_ERROR(FindProcess().status());
  Guid own_port = 0;
  ASSIGN_OR_RETURN(const std::optional<PkeyTable> table, Ask(own_port, deadline));
  // The SA hides the ports that the asker cannot reach, and those would pass for unplugged.
  if (table && std::ranges::count(*table, kDefaultPkey | kFullMember) > 0) return own_port;
  return Unavailable(
      "OpenSM's own port is no full member of the default partition; end that rule with "
      "SELF=full, and send OpenSM a SIGHUP");
}

absl::StatusOr<std::vector<std::string>> RunningOpenSm::DefaultKeys() const {
  ASSIGN_OR_RETURN(const auto keys, ReadKeys(place_.options_file));
  std::vector<std::string> names;
  for (const auto& [name, unsafe] : kUnsafeDefaults) {
    if (keys.at(name) == unsafe) names.push_back(name);
  }
  return names;
}

}  // namespace gpupart::opensm
