#include "characters.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>

#include <optional>

#include "gpupart/base/text.h"

namespace gpupart::guest {
namespace {

constexpr size_t kMaxNameBytes = 128;

// Removes one character from `text`, or one byte if no UTF-8 character starts there.
std::optional<uint32_t> TakeCharacter(absl::string_view& text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  text.remove_prefix(1);
  if (lead < 0x80) return lead;
  const size_t following = lead >= 0xf0 ? 3 : lead >= 0xe0 ? 2 : 1;
  if (lead < 0xc0 || lead > 0xf4 || text.size() < following) return std::nullopt;
  uint32_t code = lead & (0x3fU >> following);
  for (const char byte : text.substr(0, following)) {
    if ((byte & 0xc0) != 0x80) return std::nullopt;
    code = code << 6 | (byte & 0x3f);
  }
  constexpr uint32_t kSmallest[] = {0, 0x80, 0x800, 0x10000};
  const bool surrogate = code >= 0xd800 && code <= 0xdfff;
  if (code < kSmallest[following] || code > 0x10ffff || surrogate) return std::nullopt;
  text.remove_prefix(following);
  return code;
}

}  // namespace

bool IsXmlCharacter(uint32_t code) {
  return code == '\t' || code == '\n' || code == '\r' || (code >= 0x20 && code < 0xd800) ||
         (code >= 0xe000 && code <= 0xfffd) || (code >= 0x10000 && code <= 0x10ffff);
}

bool IsXmlText(absl::string_view text) {
  while (!text.empty()) {
    if (!IsXmlCharacter(TakeCharacter(text).value_or(0))) return false;
  }
  return true;
}

std::string OneLine(absl::string_view text) {
  return absl::StrReplaceAll(
      Printable(text), {{"\xef\xbf\xbe", R"(\xef\xbf\xbe)"}, {"\xef\xbf\xbf", R"(\xef\xbf\xbf)"}});
}

std::string YamlString(absl::string_view text) {
  std::string out = "\"";
  while (!text.empty()) {
    const uint32_t code = TakeCharacter(text).value_or(0xfffd);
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
  std::string name = "gpupart-";
  for (const char letter : allocation_id.substr(0, kMaxNameBytes)) {
    name += absl::ascii_isalnum(letter) || letter == '-' || letter == '.' ? letter : '_';
  }
  return name;
}

}  // namespace gpupart::guest
