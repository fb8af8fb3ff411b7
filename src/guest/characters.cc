#include "characters.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>
#include <utf8cpp/utf8.h>

#include <iterator>
#include <optional>

#include "gpupart/base/text.h"

namespace gpupart::guest {

std::string OneLine(absl::string_view text) {
  // A name in a script that is written from right to left may need its marks of direction.
  return absl::StrReplaceAll(
      IsPlainText(text) ? std::string(text) : Printable(text),
      {{"\xef\xbf\xbe", R"(\xef\xbf\xbe)"}, {"\xef\xbf\xbf", R"(\xef\xbf\xbf)"}});
}

std::string YamlString(absl::string_view text) {
  std::string out = "\"";
  std::string valid;
  utf8::unchecked::replace_invalid(text.begin(), text.end(), std::back_inserter(valid));
  for (auto next = valid.begin(); next != valid.end();) {
    const uint32_t code = utf8::unchecked::next(next);
    if (code == '\n') {
      out += "\\n";
    } else if (code < 0x20 || code > 0x7e) {
      absl::StrAppendFormat(&out, "\\U%08x", code);
    } else {
      if (code == '"' || code == '\\') out += '\\';
      out += static_cast<char>(code);
    }
  }
  return out + '"';
}

std::string VmName(absl::string_view allocation_id) {
  constexpr size_t kMaxNameBytes = 128;
  std::string name = "gpupart-";
  for (const char letter : allocation_id.substr(0, kMaxNameBytes)) {
    name += absl::ascii_isalnum(letter) || letter == '-' || letter == '.' ? letter : '_';
  }
  return name;
}

}  // namespace gpupart::guest
