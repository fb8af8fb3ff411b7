// Follows what OpenSM's osm_prtn_config.c does, which is looser and stricter than its manual.

#include "gpupart/opensm/partition_file.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_split.h>
#include <arpa/inet.h>

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <utility>

#include "gpupart/base/text.h"

namespace gpupart::opensm {
namespace {

constexpr char kMark[] = " gpupart host ";
// OpenSM reads the rest of a longer line as a new one.
constexpr size_t kMaxLineBytes = 4094;
constexpr size_t kMaxNameBytes = 31;
constexpr Guid kEveryAdapter = 0;

// A carriage return is no space to OpenSM.
absl::string_view Trim(absl::string_view text) {
  const size_t first = text.find_first_not_of(" \t");
  if (first == absl::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(" \t") + 1 - first);
}

// "name" or "name=value".
struct Item {
  explicit Item(absl::string_view text) : name(Trim(text.substr(0, text.find('=')))) {
    if (absl::StrContains(text, '=')) value = Trim(text.substr(text.find('=') + 1));
  }

  absl::string_view name;
  std::optional<absl::string_view> value;
};

// OpenSM takes any start of a keyword for the whole, even an empty one.
bool Means(absl::string_view text, absl::string_view keyword) {
  return absl::StartsWith(keyword, text);
}

bool MeansFull(absl::string_view text) { return Means(text, "full") || Means(text, "both"); }

std::optional<uint64_t> Number(absl::string_view text) {
  const std::string digits(text);
  char* end = nullptr;
  const uint64_t number = std::strtoull(digits.c_str(), &end, 0);
  if (digits.empty() || *end != '\0') return std::nullopt;
  return number;
}

template <typename... Parts>
absl::Status Flaw(const Parts&... parts) {
  return Error(Reason::kBadConfiguration, parts...);
}

}  // namespace

class PartitionFile::Parser {
 public:
  explicit Parser(PartitionFile& file) : file_(file) {}

  absl::Status Run() {
    for (const absl::string_view line : absl::StrSplit(file_.text_, '\n')) {
      ++line_;
      const absl::Status status = ReadLine(line);
      if (status.ok()) continue;
      return Flaw("line ", line_, ": ",
                  absl::StrContains(line.substr(0, line.find('#')), '\r')
                      ? "it ends in CRLF; save the file with LF line endings"
                      : status.message());
    }
    if (rule_) return Flaw("line ", rule_->line, ": the rule has no end; add ';'");
    // Otherwise the last tenant to leave would empty the file.
    if (operators_rules_ == 0) {
      return Flaw("it has no rule of its own; start it with the line ",
                  "Default=0x7fff : ALL=limited, SELF=full ;");
    }
    return absl::OkStatus();
  }

 private:
  absl::Status ReadLine(absl::string_view line) {
    if (line.size() > kMaxLineBytes) {
      return Flaw("it is longer than ", kMaxLineBytes, " bytes; break it after a comma");
    }
    if (absl::StrContains(line, '\0')) return Flaw("it holds a zero byte; save the file as ASCII");
    const auto [code, comment] = std::pair<absl::string_view, absl::string_view>(
        absl::StrSplit(line, absl::MaxSplits('#', 1)));
    const bool continues = rule_.has_value();
    const size_t grants_before = file_.grants_.size();
    const size_t rules_before = operators_rules_;
    members_on_line_ = 0;

    const std::vector<absl::string_view> parts = absl::StrSplit(code, ';');
    for (size_t index = 0; index < parts.size(); ++index) {
      const bool ends = index + 1 < parts.size();
      absl::string_view part = Trim(parts[index]);
      if (part.empty() && !ends) break;
      // Here OpenSM reads on into what an earlier line left in its buffer.
      if (part.empty()) return Flaw("nothing comes before ';'; put it right after the last member");
      if (!rule_) {
        const size_t colon = part.find(':');
        if (colon == absl::string_view::npos) {
          return Flaw("a rule starts with NAME=KEY and ':' on one line, not ", Quote(part));
        }
        RETURN_IF_ERROR(ReadHeading(part.substr(0, colon)));
        part.remove_prefix(colon + 1);
      }
      RETURN_IF_ERROR(ReadMembers(part, ends));
      if (ends) rule_.reset();
    }

    // A marked line that someone has added to is the operator's from then on.
    if (absl::StartsWith(comment, kMark) && !continues && !rule_ && members_on_line_ == 1 &&
        operators_rules_ == rules_before + 1 && file_.grants_.size() == grants_before + 1 &&
        last_port_ != kEveryAdapter) {
      file_.grants_.back().host =
          std::string(absl::StripAsciiWhitespace(comment.substr(sizeof kMark - 1)));
      --operators_rules_;
    }
    return absl::OkStatus();
  }

  absl::Status ReadHeading(absl::string_view heading) {
    const std::vector<absl::string_view> items = absl::StrSplit(heading, ',');
    Item title(items.front());
    if (!title.value && !title.name.empty() && absl::ascii_isdigit(title.name.front())) {
      title.value = std::exchange(title.name, "");
    }
    const std::optional<uint64_t> number = title.value ? Number(*title.value) : 0;
    if (!number) return Flaw(Quote(*title.value), " is not a key; write one such as 0x0101");
    Grant rule{.pkey = static_cast<Pkey>(*number & kDefaultPkey), .line = line_};
    const std::string name(title.name);
    if (rule.pkey == 0) {
      if (keys_by_name_.contains(name)) rule.pkey = keys_by_name_[name];
      if (rule.pkey == 0) {
        return Flaw(
            "the rule has no key, so OpenSM would pick one, perhaps a tenant's; give it "
            "one, as in storage=0x0010");
      }
    } else if (keys_.insert(rule.pkey).second && !name.empty() && name.size() <= kMaxNameBytes) {
      // A name that two keys share stands for neither of them.
      if (!keys_by_name_.emplace(name, rule.pkey).second) keys_by_name_[name] = 0;
    }

    for (size_t index = 1; index < items.size(); ++index) {
      const Item flag(items[index]);
      rule.index0 |= flag.name == "indx0";
      if (!flag.name.empty() && Means(flag.name, "defmember") && flag.value &&
          (MeansFull(*flag.value) || Means(*flag.value, "limited"))) {
        rule.full = MeansFull(*flag.value);
      }
    }
    rule_ = rule;
    ++operators_rules_;
    return absl::OkStatus();
  }

  absl::Status ReadMembers(absl::string_view list, bool ends) {
    const std::vector<absl::string_view> items = absl::StrSplit(list, ',');
    for (size_t index = 0; index < items.size(); ++index) {
      const Item member(items[index]);
      if (Means(member.name, "NONE")) continue;
      ++members_on_line_;
      // The rest of the line is the group's flags.
      if (member.name == "mgid") return ReadGroup(member, ends && index + 1 == items.size());
      if (Means(member.name, "ALL_CAS")) {
        Add(kEveryAdapter, member);
      } else if (const uint64_t guid = Number(member.name).value_or(0); guid != 0) {
        Add(guid, member);
      } else if (!Means(member.name, "ALL_SWITCHES") && !Means(member.name, "ALL_ROUTERS") &&
                 !Means(member.name, "SELF")) {
        return Flaw(Quote(member.name),
                    " is no member; write a port GUID with 0x, ALL, ALL_CAS, ALL_SWITCHES, "
                    "ALL_ROUTERS or SELF, with ',' between members and ';' after the last");
      }
    }
    return absl::OkStatus();
  }

  static absl::Status ReadGroup(const Item& group, bool ends_with_no_flags) {
    in6_addr address{};
    if (inet_pton(AF_INET6, std::string(group.value.value_or("")).c_str(), &address) != 1 ||
        address.s6_addr[0] != 0xff) {
      return Flaw(Quote(group.value.value_or("")), " is not a multicast GID, such as ff12::1");
    }
    // OpenSM would look for flags beyond the end of the rule.
    if (ends_with_no_flags) return Flaw("the rule ends with an mgid; put a member after it");
    return absl::OkStatus();
  }

  void Add(Guid port, const Item& member) {
    Grant grant = rule_.value_or(Grant());
    grant.line = line_;
    if (member.value) grant.full = MeansFull(*member.value);
    file_.places_.emplace(port, file_.grants_.size());
    file_.grants_.push_back(std::move(grant));
    last_port_ = port;
  }

  PartitionFile& file_;
  size_t line_ = 0;
  // The heading of the rule that has not ended yet.
  std::optional<Grant> rule_;
  size_t operators_rules_ = 0;
  size_t members_on_line_ = 0;
  Guid last_port_ = 0;
  std::set<Pkey> keys_ = {kDefaultPkey};
  std::map<std::string, Pkey> keys_by_name_ = {{"Default", kDefaultPkey}};
};

absl::StatusOr<PartitionFile> PartitionFile::Parse(std::string text) {
  PartitionFile file;
  file.text_ = std::move(text);
  RETURN_IF_ERROR(Parser(file).Run());
  return file;
}

std::vector<Grant> PartitionFile::GrantsOf(Guid port) const {
  std::set<size_t> places;
  for (const Guid named : {port, kEveryAdapter}) {
    for (auto [each, end] = places_.equal_range(named); each != end; ++each) {
      places.insert(each->second);
    }
  }
  std::vector<Grant> grants;
  grants.reserve(places.size());
  for (const size_t place : places) grants.push_back(grants_[place]);
  return grants;
}

std::map<Pkey, Grant> PartitionFile::PartitionsOf(Guid port) const {
  std::map<Pkey, Grant> partitions = {{kDefaultPkey, {.pkey = kDefaultPkey}}};
  for (const Grant& grant : GrantsOf(port)) {
    for (auto& entry : partitions) entry.second.index0 &= !grant.index0;
    partitions[grant.pkey] = grant;
  }
  return partitions;
}

size_t PartitionFile::CountRulesOf(const std::string& host) const {
  return std::ranges::count(grants_, host, &Grant::host);
}

std::string PartitionFile::Without(Pkey pkey, const std::set<Guid>& ports) const {
  std::set<size_t> dropped;
  for (const Guid port : ports) {
    for (const Grant& grant : GrantsOf(port)) {
      if (grant.pkey == pkey && !grant.host.empty()) dropped.insert(grant.line);
    }
  }
  std::string text;
  for (size_t start = 0, line = 1; start < text_.size(); ++line) {
    const size_t end = std::min(text_.find('\n', start), text_.size() - 1) + 1;
    if (!dropped.contains(line)) text.append(text_, start, end - start);
    start = end;
  }
  return text;
}

std::string PartitionFile::With(Pkey pkey, const std::set<Guid>& ports, const std::string& host,
                                const std::string& flags) const {
  std::string text = Without(pkey, ports);
  if (!text.ends_with('\n')) text += '\n';
  const std::string key = PkeyText(pkey);
  for (const Guid port : ports) {
    absl::StrAppend(&text, "gpupart_", key, "=", key, ",indx0", flags.empty() ? "" : ",", flags,
                    " : ", GuidText(port), "=full ; #", kMark, host, "\n");
  }
  return text;
}

}  // namespace gpupart::opensm
