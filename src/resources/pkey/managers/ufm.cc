// UFM's partition calls. It uses none that replaces or deletes a partition, since other hosts have
// ports there too.

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <thread>

#include "backends.h"
#include "gpupart/base/json.h"
#include "gpupart/base/mutex.h"
#include "ufm_session.h"

namespace gpupart {
namespace {

constexpr Milliseconds kFirstPollPause(50);
constexpr Milliseconds kLongestPause(2000);
// Keeps the URL of a removal short.
constexpr size_t kGuidsPerRequest = 64;
constexpr int kMaxDepth = 32;
constexpr char kUnknownReply[] = "check that the url is UFM's";

using Memberships = std::vector<PartitionMember>;

std::string KeyText(Pkey pkey) { return absl::StrFormat("0x%x", pkey); }

std::optional<uint64_t> Hexadecimal(const std::string& text) {
  uint64_t number = 0;
  if (!absl::SimpleHexAtoi(text, &number)) return std::nullopt;
  return number;
}

// Null if there is no such field.
const Json& Field(const Json& object, const char* name) {
  static const Json kAbsent;
  const auto found = object.find(name);
  return found == object.end() ? kAbsent : *found;
}

bool IsWord(const Json& json, absl::string_view word) {
  return json.is_string() && absl::EqualsIgnoreCase(json.get<std::string>(), word);
}

// Each level costs the parser many times the one byte that opens it.
bool NestsTooDeep(const std::string& text) {
  int depth = 0;
  bool in_string = false;
  for (size_t at = 0; at < text.size() && depth <= kMaxDepth; ++at) {
    const char letter = text[at];
    if (letter == '\\') ++at;
    if (letter == '"') in_string = !in_string;
    if (!in_string) depth += (letter == '[' || letter == '{') - (letter == ']' || letter == '}');
  }
  return depth > kMaxDepth;
}

// Adds those of `ports` that are in the partition. False if it cannot be understood, which must
// never pass for an empty one.
bool CollectMembers(Pkey pkey, const Json& partition, const std::set<Guid>& ports,
                    Memberships& members) {
  const Json& list = Field(partition, "guids");
  if (!partition.is_object() || !(list.is_null() || list.is_array())) return false;
  for (const Json& entry : list) {
    const Json& text = Field(entry, "guid");
    const std::optional<Guid> guid =
        text.is_string() ? Hexadecimal(text.get<std::string>()) : std::nullopt;
    if (!guid) return false;
    if (ports.contains(*guid)) {
      members.push_back(
          {pkey, *guid,
           !IsWord(Field(entry, "membership"), "limited") && Field(entry, "index0") != false});
    }
  }
  return true;
}

// A setting as a number, be it written as one, as a flag or as text.
std::optional<uint64_t> Setting(const Json& json) {
  if (json.is_number_unsigned()) return json.get<uint64_t>();
  if (json == true || IsWord(json, "true")) return 1;
  if (json == false || IsWord(json, "false")) return 0;
  return json.is_string() ? Hexadecimal(json.get<std::string>()) : std::nullopt;
}

class Ufm final : public SubnetManager {
 public:
  Ufm(std::unique_ptr<UfmSession> session, const UfmOptions& options, Milliseconds limit)
      : ip_over_ib_(options.ip_over_ib), poll_interval_(options.poll_interval), limit_(limit) {
    session_.Set(std::move(session));
  }

  std::string Kind() const override { return "ufm"; }
  std::optional<Milliseconds> ListingInterval() const override { return poll_interval_; }

  absl::StatusOr<Memberships> Members(const std::set<Guid>& ports) override {
    const Instant deadline = Clock::now() + limit_;
    Memberships members;
    if (ports.empty()) {
      RETURN_IF_ERROR(Probe(deadline));
      return members;
    }
    const UfmRequest request{"GET", "/resources/pkeys?guids_data=true"};
    ASSIGN_OR_RETURN(const Json all, Decode(request, session()->Send(request, deadline)));
    for (const auto& entry : all.items()) {
      const std::optional<uint64_t> number = Hexadecimal(entry.key());
      const auto pkey = static_cast<Pkey>(number.value_or(0) & kDefaultPkey);
      if (pkey == kDefaultPkey) continue;
      if (pkey == 0 || !CollectMembers(pkey, entry.value(), ports, members)) {
        return session()->Unexpected(request, "no list of partitions", kUnknownReply);
      }
    }
    std::sort(members.begin(), members.end());
    return members;
  }

  absl::Status Join(Pkey pkey, const std::set<Guid>& ports) override {
    return Change(pkey, ports, /*join=*/true);
  }

  absl::Status Leave(Pkey pkey, const std::set<Guid>& ports) override {
    RETURN_IF_ERROR(Change(pkey, ports, /*join=*/false));
    const MutexLock lock(mutex_);
    std::erase_if(unconfirmed_, [](const auto& join) { return Clock::now() >= join.second; });
    for (const Guid port : ports) {
      if (!unconfirmed_.contains({pkey, port})) continue;
      return session()->Problem(absl::StrCat("may yet act on a request to add port ",
                                             GuidText(port), " to ", PkeyText(pkey),
                                             "; try again shortly"));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<SubnetSecurity> Security() override {
    const Instant deadline = Clock::now() + limit_;
    SubnetSecurity security;
    ASSIGN_OR_RETURN(const Json partition, ReadPartition(kDefaultPkey, deadline));
    const Json& membership = Field(partition, "membership");
    if (membership.is_string()) security.default_is_full = !IsWord(membership, "limited");

    // An older UFM, or a lesser role, has no answer to this.
    const UfmRequest request{"GET", "/app/smconf"};
    const absl::StatusOr<Json> settings = Decode(request, session()->Send(request, deadline));
    if (!settings.ok() || !Setting(Field(*settings, "m_key"))) return security;
    std::vector<std::string> names;
    constexpr std::pair<const char*, uint64_t> kDefaults[] = {
        {"m_key", 0}, {"sm_key", 1}, {"sa_key", 1}, {"m_key_per_port", 0}};
    for (const auto& [name, unsafe] : kDefaults) {
      if (Setting(Field(*settings, name)) == unsafe) names.emplace_back(name);
    }
    security.default_keys = std::move(names);
    return security;
  }

  void TakeCredentialsOf(const SubnetManager& fresh) override {
    session_.Set(dynamic_cast<const Ufm&>(fresh).session());
  }

 private:
  std::shared_ptr<UfmSession> session() const { return *session_.Get(); }

  absl::Status Expect(const UfmRequest& request, const absl::StatusOr<HttpReply>& reply) const {
    if (!reply.ok() || reply->ok()) return reply.status();
    return session()->Unexpected(request, absl::StrCat("HTTP ", reply->status),
                                 request.method == "GET" ? kUnknownReply : "see UFM's log");
  }

  absl::StatusOr<Json> Decode(const UfmRequest& request,
                              const absl::StatusOr<HttpReply>& reply) const {
    RETURN_IF_ERROR(Expect(request, reply));
    if (!NestsTooDeep(reply->body)) {
      Json json = Json::parse(reply->body, nullptr, /*allow_exceptions=*/false);
      if (json.is_object() && !json.contains("error")) return json;
    }
    return session()->Unexpected(request, "something other than the JSON expected", kUnknownReply);
  }

  absl::Status Probe(Instant deadline) {
    const UfmRequest request{"GET", "/app/ufm_version"};
    ASSIGN_OR_RETURN(const Json version, Decode(request, session()->Send(request, deadline)));
    if (version.contains("ufm_release_version")) return absl::OkStatus();
    return session()->Unexpected(request, "no version", kUnknownReply);
  }

  // An empty object for a partition that does not exist.
  absl::StatusOr<Json> ReadPartition(Pkey pkey, Instant deadline) {
    const UfmRequest request{"GET",
                             absl::StrCat("/resources/pkeys/", KeyText(pkey), "?guids_data=true")};
    const absl::StatusOr<HttpReply> reply = session()->Send(request, deadline);
    if (!reply.ok() || reply->status != 404) return Decode(request, reply);
    // A web server with no UFM behind it says 404 too.
    RETURN_IF_ERROR(Probe(deadline));
    return Json::object();
  }

  // The ports that have yet to join or leave, as UFM writes them.
  absl::StatusOr<std::vector<std::string>> Outstanding(Pkey pkey, const std::set<Guid>& ports,
                                                       bool join, Instant deadline) {
    ASSIGN_OR_RETURN(const Json partition, ReadPartition(pkey, deadline));
    Memberships members;
    if (!CollectMembers(pkey, partition, ports, members)) {
      return session()->Problem(absl::StrCat("lists the members of ", PkeyText(pkey),
                                             " in an unknown form; ", kUnknownReply));
    }
    std::vector<std::string> guids;
    for (const Guid port : ports) {
      const auto found = std::ranges::find(members, port, &PartitionMember::guid);
      const bool member = found != members.end();
      if (join ? !member || !found->as_joined : member) {
        guids.push_back(absl::StrFormat("%016x", port));
      }
    }
    return guids;
  }

  absl::Status Add(Pkey pkey, const std::vector<std::string>& guids, Instant deadline) {
    Json body = {{"pkey", KeyText(pkey)}, {"index0", true}, {"ip_over_ib", ip_over_ib_}};
    const UfmRequest create{"POST", "/resources/pkeys/add", Serialize(body)};
    body["guids"] = guids;
    body["membership"] = "full";
    const UfmRequest add{"POST", "/resources/pkeys", Serialize(body)};
    absl::StatusOr<HttpReply> reply = session()->Send(add, deadline);
    if (reply.ok() && reply->status == 404) {
      // Its status does not matter: another host may have made the partition meanwhile.
      RETURN_IF_ERROR(session()->Send(create, deadline).status());
      reply = session()->Send(add, deadline);
    }
    return Expect(add, reply);
  }

  absl::Status Remove(Pkey pkey, const std::vector<std::string>& guids, Instant deadline) {
    UfmRequest request{"DELETE", absl::StrCat("/resources/pkeys/", KeyText(pkey), "/guids/",
                                              absl::StrJoin(guids, ","))};
    absl::StatusOr<HttpReply> reply = session()->Send(request, deadline);
    if (reply.ok() && (reply->status == 404 || reply->status == 405)) {
      // All that an older UFM has.
      request = {"POST", "/actions/remove_guids_from_pkey",
                 Serialize({{"pkey", KeyText(pkey)}, {"guids", guids}})};
      reply = session()->Send(request, deadline);
    }
    return Expect(request, reply);
  }

  absl::Status Change(Pkey pkey, const std::set<Guid>& ports, bool join) {
    if (pkey == 0 || pkey > kLastTenantPkey) {
      return session()->Problem(absl::StrCat("was not asked: ", PkeyText(pkey),
                                             " is no tenant's key; use 0x0001 to 0x7ffe"));
    }
    const Instant deadline = Clock::now() + limit_;
    ASSIGN_OR_RETURN(std::vector<std::string> guids, Outstanding(pkey, ports, join, deadline));
    if (guids.empty()) return absl::OkStatus();

    absl::Status written;
    for (size_t first = 0; first < guids.size() && written.ok(); first += kGuidsPerRequest) {
      std::vector<std::string> some(std::min(kGuidsPerRequest, guids.size() - first));
      std::copy_n(&guids[first], some.size(), some.begin());
      written = join ? Add(pkey, some, deadline) : Remove(pkey, some, deadline);
    }
    const absl::Status status = ReadBack(pkey, ports, join, written, deadline);
    if (!join) return status;
    const MutexLock lock(mutex_);
    for (const Guid port : ports) {
      unconfirmed_[{pkey, port}] = status.ok() ? Instant() : Clock::now() + limit_;
    }
    return status;
  }

  // Reading back decides, whatever the write said: its answer may be all that was lost.
  absl::Status ReadBack(Pkey pkey, const std::set<Guid>& ports, bool join,
                        const absl::Status& written, Instant deadline) {
    for (Milliseconds pause = kFirstPollPause;; pause = std::min(pause * 2, kLongestPause)) {
      const auto left = Outstanding(pkey, ports, join, deadline);
      if (left.ok() && left->empty()) return absl::OkStatus();
      RETURN_IF_ERROR(written);
      RETURN_IF_ERROR(left.status());
      if (Clock::now() + pause + limit_ / 4 > deadline) {
        return session()->Problem(absl::StrCat(
            "accepted the change, but ", join ? "does not show" : "still shows", " port 0x",
            left->front(), join ? " as a full member at index 0 of " : " in ", PkeyText(pkey),
            "; see UFM's log, and try again"));
      }
      std::this_thread::sleep_for(pause);
    }
  }

  Published<std::shared_ptr<UfmSession>> session_;
  const bool ip_over_ib_;
  const Milliseconds poll_interval_;
  const Milliseconds limit_;

  Mutex mutex_;
  // Until when a join that was sent and never seen may still take effect.
  std::map<PartitionMember, Instant> unconfirmed_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

absl::StatusOr<std::unique_ptr<SubnetManager>> MakeUfm(const UfmOptions& options,
                                                       Milliseconds limit) {
  ASSIGN_OR_RETURN(std::unique_ptr<UfmSession> session, UfmSession::Make(options));
  return std::make_unique<Ufm>(std::move(session), options, limit);
}

}  // namespace gpupart
