#include "gpupart/cli/arguments.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <absl/time/clock.h>
#include <pwd.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include "gpupart/base/files.h"
#include "gpupart/base/text.h"
#include "gpupart/client/errors.h"

namespace gpupart::cli {
namespace {

constexpr absl::Duration kLongestDuration = absl::Hours(10 * 365 * 24);
constexpr double kLargestMebibytes = 1 << 30;

bool AllDigits(absl::string_view text) {
  return !text.empty() && std::all_of(text.begin(), text.end(), absl::ascii_isdigit);
}

// Past the daemon's own limit, so that the daemon is the one to explain that.
constexpr size_t kMaxInputBytes = 3 << 20;

}  // namespace

absl::StatusOr<uint64_t> ParseNumber(absl::string_view text, uint64_t min, uint64_t max) {
  if (!AllDigits(text)) return UsageError(Quote(text) + " is not a whole number");
  uint64_t number = 0;
  if (!absl::SimpleAtoi(text, &number) || number > max) {
    return UsageError(absl::StrCat(Quote(text), " is more than ", max));
  }
  if (number < min) return UsageError(absl::StrCat("it must be at least ", min));
  return number;
}

absl::StatusOr<uint32_t> ParsePkey(absl::string_view text) {
  constexpr uint32_t kDefaultPartition = 0x7fff;
  const bool hex = absl::StartsWithIgnoreCase(text, "0x") &&
                   std::ranges::all_of(text.substr(2), absl::ascii_isxdigit);
  uint32_t number = 0;
  const bool parsed =
      hex ? absl::SimpleHexAtoi(text, &number) : AllDigits(text) && absl::SimpleAtoi(text, &number);
  const uint32_t pkey = number & kDefaultPartition;
  if (!parsed || number > 0xffff || pkey == 0) {
    return UsageError(Quote(text) + " is not a partition key from 1 to 0x7ffe, such as 0x12 or 18");
  }
  if (pkey == kDefaultPartition) {
    return UsageError(Quote(text) + " is the default partition, which isolates nothing");
  }
  return pkey;
}

absl::StatusOr<absl::Duration> ParseDuration(absl::string_view text) {
  absl::Duration duration;
  if (!absl::ParseDuration(absl::StrCat(text, AllDigits(text) ? "s" : ""), &duration)) {
    return UsageError(Quote(text) + " is not a duration such as 90, 90s, 10m or 1h");
  }
  if (duration <= absl::ZeroDuration() || duration > kLongestDuration) {
    return UsageError("it must be more than 0 and at most ten years; leave it out for the default");
  }
  return duration;
}

absl::StatusOr<absl::Time> ParseTime(absl::string_view text) {
  text = absl::StripAsciiWhitespace(text);
  const std::string stamp = absl::StrReplaceAll(text, {{" ", "T"}});
  for (const char* format : {"%E4Y-%m-%d", "%E4Y-%m-%dT%H:%M", "%E4Y-%m-%dT%H:%M%Ez",
                             "%E4Y-%m-%dT%H:%M:%E*S", "%E4Y-%m-%dT%H:%M:%E*S%Ez"}) {
    absl::Time time;
    if (absl::ParseTime(format, stamp, &time, nullptr) &&
        absl::AbsDuration(time - absl::UnixEpoch()) != absl::InfiniteDuration())
      return time;
  }
  // Abseil's largest unit is the hour.
  const int hours = absl::EndsWith(text, "d") ? 24 : absl::EndsWith(text, "w") ? 24 * 7 : 1;
  absl::Duration ago;
  if (absl::ParseDuration(
          hours == 1 ? std::string(text) : absl::StrCat(text.substr(0, text.size() - 1), "h"),
          &ago) &&
      ago > absl::ZeroDuration()) {
    return std::max(absl::Now() - ago * hours, absl::UnixEpoch());
  }
  return UsageError(
      Quote(text) +
      " is not a time; write 2026-11-01, 2026-11-01T09:30:00Z, or how long ago, such as 7d");
}

absl::StatusOr<uint64_t> ParseMebibytes(absl::string_view text) {
  const std::map<std::string, double> units = {{"m", 1},        {"mb", 1},       {"mi", 1},
                                               {"mib", 1},      {"g", 1024},     {"gb", 1024},
                                               {"gi", 1024},    {"gib", 1024},   {"t", 1 << 20},
                                               {"tb", 1 << 20}, {"ti", 1 << 20}, {"tib", 1 << 20}};
  const size_t digits = std::min(text.find_first_not_of("0123456789."), text.size());
  const auto unit =
      units.find(absl::AsciiStrToLower(absl::StripAsciiWhitespace(text.substr(digits))));
  double number = 0;
  if (unit == units.end() || !absl::SimpleAtod(text.substr(0, digits), &number)) {
    return UsageError(Quote(text) + " is not a size with a unit, such as 10G, 10GiB or 10240M");
  }
  const double mebibytes = std::ceil(number * unit->second);
  if (mebibytes < 1 || mebibytes > kLargestMebibytes) {
    return UsageError("it must be more than 0 and at most 1024 TiB");
  }
  return static_cast<uint64_t>(mebibytes);
}

absl::StatusOr<uint32_t> ParseUser(absl::string_view text) {
  if (AllDigits(text)) {
    // To chown, the largest value means "leave as it is".
    return ParseNumber(text, 0, std::numeric_limits<uint32_t>::max() - 1);
  }
  const passwd* user = getpwnam(std::string(text).c_str());
  if (user == nullptr) return UsageError("there is no user named " + Quote(text));
  return user->pw_uid;
}

absl::StatusOr<std::string> ReadInput(const std::string& path) {
  // Opening /dev/stdin would fail for a socket, or for another user's pipe.
  absl::StatusOr<std::string> text = path == "-"
                                         ? ReadToEnd(STDIN_FILENO, "standard input", kMaxInputBytes)
                                         : ReadFile(path, kMaxInputBytes);
  return text.ok() ? text : FileError(text.status().message());
}

absl::StatusOr<std::string> ReadDomain(const std::string& path) {
  if (path.empty()) return "";
  ASSIGN_OR_RETURN(std::string xml, ReadInput(path));
  // To the daemon, empty means "make up a domain", which would hide a failed export.
  if (absl::StripAsciiWhitespace(xml).empty()) {
    return UsageError(path + " is empty; export the domain with \"virsh dumpxml --inactive NAME\"");
  }
  const std::string flat = absl::StrReplaceAll(xml, {{"\n", " "}, {"\r", " "}, {"\t", " "}});
  if (!IsPlainText(flat)) {
    return UsageError(path + " has control characters or is not UTF-8; save it as UTF-8");
  }
  return xml;
}

}  // namespace gpupart::cli
