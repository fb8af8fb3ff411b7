#include "gpupart/base/text.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <utf8cpp/utf8.h>

#include <algorithm>
#include <clocale>
#include <cwchar>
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

bool IsControl(uint32_t code) { return code < 0x20 || (code >= 0x7f && code < 0xa0); }

// These break the line, or change the order in which the text around them is shown.
bool MovesText(uint32_t code) {
  return code == 0x61c || code == 0x200e || code == 0x200f || (code >= 0x2028 && code <= 0x202e) ||
         (code >= 0x2066 && code <= 0x2069);
}

}  // namespace

bool IsPlainText(absl::string_view text) {
  if (!utf8::is_valid(text.begin(), text.end())) return false;
  for (const char* next = text.begin(); next != text.end();) {
    if (IsControl(utf8::unchecked::next(next))) return false;
  }
  return true;
}

size_t TerminalWidth(absl::string_view printable) {
  static const auto kUnicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  const auto before = uselocale(kUnicode);
  size_t width = 0;
  for (const char* next = printable.begin(); next != printable.end();) {
    const int columns = wcwidth(static_cast<wchar_t>(utf8::unchecked::next(next)));
    width += columns < 0 ? 1 : columns;
  }
  uselocale(before);
  return width;
}

std::string Printable(absl::string_view text) {
  std::string out;
  const char* invalid = utf8::find_invalid(text.begin(), text.end());
  for (const char* next = text.begin(); next != text.end();) {
    if (next > invalid) invalid = utf8::find_invalid(next, text.end());
    const char* const start = next;
    const uint32_t code = next == invalid ? (++next, 0) : utf8::unchecked::next(next);
    if (!IsControl(code) && !MovesText(code)) {
      out.append(start, next);
      continue;
    }
    for (const char byte : absl::string_view(start, next - start)) {
      absl::StrAppendFormat(&out, "\\x%02x", static_cast<unsigned char>(byte));
    }
  }
  return out;
}

std::string Quote(absl::string_view text) {
  return absl::StrCat("\"", Printable(text.substr(0, kMaxQuotedBytes)),
                      text.size() > kMaxQuotedBytes ? "...\"" : "\"");
}

std::string Nearest(absl::string_view word, const std::vector<std::string>& candidates) {
  if (candidates.empty()) return "";
  return *std::ranges::min_element(candidates, {}, [&](const std::string& candidate) {
    return EditDistance(word.substr(0, kMaxQuotedBytes), candidate);
  });
}

std::string Count(size_t count, absl::string_view noun) {
  return absl::StrCat(count, " ", noun, count == 1 ? "" : "s");
}

}  // namespace gpupart
