#include "gpupart/base/text.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <utf8cpp/utf8.h>

#include <algorithm>
#include <limits>
#include <numeric>

namespace gpupart {
namespace {

constexpr size_t kMaxQuotedBytes = 140;

size_t EditDistance(absl::string_view a, absl::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const bool same = absl::ascii_tolower(letter) == absl::ascii_tolower(b[j - 1]);
      const size_t replace = diagonal + (same ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replace, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::string Printable(absl::string_view text) {
  std::string out;
  const char* invalid = utf8::find_invalid(text.begin(), text.end());
  for (const char* next = text.begin(); next != text.end();) {
    if (next > invalid) invalid = utf8::find_invalid(next, text.end());
    const char* const start = next;
    const uint32_t code = next == invalid ? (++next, 0) : utf8::unchecked::next(next);
    const bool is_control = code < 0x20 || (code >= 0x7f && code < 0xa0);
    for (const char byte : absl::string_view(start, next - start)) {
      out += is_control ? absl::StrFormat("\\x%02x", static_cast<unsigned char>(byte))
                        : std::string(1, byte);
    }
  }
  return out;
}

std::string Quote(absl::string_view text) {
  return absl::StrCat("\"", Printable(text.substr(0, kMaxQuotedBytes)),
                      text.size() > kMaxQuotedBytes ? "...\"" : "\"");
}

std::string Nearest(absl::string_view word, const std::vector<std::string>& candidates) {
  std::string nearest;
  size_t best = std::numeric_limits<size_t>::max();
  for (const std::string& candidate : candidates) {
    const size_t distance = EditDistance(word.substr(0, kMaxQuotedBytes), candidate);
    if (distance < best) {
      best = distance;
      nearest = candidate;
    }
  }
  return nearest;
}

std::string Count(size_t count, absl::string_view noun) {
  return absl::StrCat(count, " ", noun, count == 1 ? "" : "s");
}

}  // namespace gpupart
