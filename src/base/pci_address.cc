#include "gpupart/base/pci_address.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <charconv>
#include <optional>
#include <ostream>

#include "gpupart/base/text.h"

namespace gpupart {
namespace {

// Removes and returns the hexadecimal field after the last `separator`, or all of `text`.
std::optional<uint32_t> TakeLastField(absl::string_view& text, char separator, size_t max_digits) {
  const size_t cut = text.rfind(separator);
  if (cut == 0) return std::nullopt;
  const absl::string_view field = cut == absl::string_view::npos ? text : text.substr(cut + 1);
  text = text.substr(0, cut == absl::string_view::npos ? 0 : cut);
  uint32_t value = 0;
  const auto [end, error] = std::from_chars(field.begin(), field.end(), value, 16);
  if (error != std::errc() || end != field.end() || field.size() > max_digits) return std::nullopt;
  return value;
}

}  // namespace

absl::StatusOr<PciAddress> PciAddress::Parse(absl::string_view text) {
  absl::string_view rest = absl::StripAsciiWhitespace(text);
  const bool libvirt_name = absl::ConsumePrefix(&rest, "pci_");
  const char separator = libvirt_name ? '_' : ':';
  const auto function = TakeLastField(rest, libvirt_name ? '_' : '.', 1);
  const auto device = TakeLastField(rest, separator, 2);
  const auto bus = TakeLastField(rest, separator, 2);
  const auto domain = rest.empty() ? std::optional<uint32_t>(0) : TakeLastField(rest, separator, 8);
  if (!function || !device || !bus || !domain || !rest.empty() || *function > 7 || *device > 31) {
    return Error(Reason::kInvalidRequest, Quote(text),
                 " is not a PCI address; write it as 0000:3b:00.0");
  }
  return PciAddress{*domain, static_cast<uint8_t>(*bus), static_cast<uint8_t>(*device),
                    static_cast<uint8_t>(*function)};
}

std::string PciAddress::ToString() const {
  if (domain > 0xffff) return absl::StrFormat("%04x:%02x:%02x.%x", domain, bus, device, function);
  // Every path and reply is made of these, and formatting them showed in profiles.
  std::string text = "0000:00:00.0";
  const auto put = [&](size_t last, uint32_t value) {
    for (; value != 0; value >>= 4) text[last--] = "0123456789abcdef"[value & 0xf];
  };
  put(3, domain);
  put(6, bus);
  put(9, device);
  put(11, function & 0xf);
  return text;
}

std::ostream& operator<<(std::ostream& out, const PciAddress& address) {
  return out << address.ToString();
}

Mention MentionOf(const PciAddress& address) {
  return {address.ToString(), {{"device", address.ToString()}}};
}

Mention MentionOf(const std::vector<PciAddress>& addresses) {
  // Details travel in a call's trailers, which are small.
  constexpr size_t kMostInADetail = 32;
  Mention mention{JoinAddresses(addresses)};
  for (size_t index = 0; index < std::min(addresses.size(), kMostInADetail); ++index) {
    mention.details.emplace("device", addresses[index].ToString());
    absl::StrAppend(&mention.details["devices"], index > 0 ? "," : "", addresses[index].ToString());
  }
  return mention;
}

std::string JoinAddresses(const std::vector<PciAddress>& addresses) {
  return absl::StrJoin(addresses, ", ", [](std::string* out, const PciAddress& address) {
    out->append(address.ToString());
  });
}

}  // namespace gpupart
