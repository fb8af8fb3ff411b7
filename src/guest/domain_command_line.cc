#include "domain_command_line.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "gpupart/base/status.h"
#include "gpupart/base/text.h"
#include "sizing.h"
#include "xml.h"

namespace gpupart::guest {
namespace {

void SetQemuValue(QemuOption& option, absl::string_view key, absl::string_view value) {
  option.values[absl::StrReplaceAll(key, {{"_", "-"}})] = std::string(value);
}

void ReadJsonValue(absl::string_view text, QemuOption& option) {
  const auto object = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!object.is_object()) return;
  for (const auto& [key, value] : object.items()) {
    if (value.is_primitive()) {
      SetQemuValue(option, key, value.is_string() ? value.get<std::string>() : value.dump());
    }
  }
}

void ReadListValue(absl::string_view text, QemuOption& option) {
  // A doubled comma is part of a value, and no value that is read here has one.
  const std::string list = absl::StrReplaceAll(text, {{",,", ";"}});
  bool first = true;
  for (absl::string_view item : absl::StrSplit(list, ',')) {
    if (const size_t equals = item.find('='); equals != item.npos) {
      SetQemuValue(option, item.substr(0, equals), item.substr(equals + 1));
    } else if (first) {
      option.head = std::string(item);
    } else {
      const bool off = absl::ConsumePrefix(&item, "-");
      SetQemuValue(option, absl::StripPrefix(item, "+"), off ? "off" : "on");
    }
    first = false;
  }
}

// It is written as DRIVER.PROPERTY=VALUE, or as driver=DRIVER,property=PROPERTY,value=VALUE.
void NormaliseGlobal(QemuOption& option) {
  const QemuOption given = option;
  option.values.clear();
  if (!given.Get("property").empty()) {
    return SetQemuValue(option, given.Get("property"), given.Get("value"));
  }
  for (const auto& [key, value] : given.values) {
    option.head = key.substr(0, key.find('.'));
    option.values[key.substr(key.find('.') + 1)] = value;
  }
}

}  // namespace

std::string QemuOption::Get(const std::string& key) const {
  const auto found = values.find(key);
  return found == values.end() ? "" : found->second;
}

std::optional<bool> QemuOption::IsOn(const std::string& key) const {
  const std::string value = Get(key);
  if (value.empty()) return std::nullopt;
  return value == "on" || value == "yes" || value == "true" || value == "y";
}

bool QemuOption::Mentions(absl::string_view text) const {
  return absl::StrContains(head, text) || std::ranges::any_of(values, [&](const auto& entry) {
           return absl::StrContains(entry.first, text) || absl::StrContains(entry.second, text);
         });
}

QemuCommandLine::QemuCommandLine(pugi::xml_node domain) {
  bool awaits_value = false;
  for (const pugi::xml_node list : ChildrenInNamespace(domain, kQemuNamespace, "commandline")) {
    for (const pugi::xml_node argument : ChildrenInNamespace(list, kQemuNamespace, "arg")) {
      absl::string_view word = argument.attribute("value").value();
      if (absl::StartsWith(word, "-")) {
        if (absl::StartsWith(word, "--")) word.remove_prefix(1);
        options.push_back({word == "-M" ? "-machine" : std::string(word)});
        awaits_value = true;
      } else if (std::exchange(awaits_value, false)) {
        QemuOption& option = options.back();
        (absl::StartsWith(word, "{") ? ReadJsonValue : ReadListValue)(word, option);
        if (option.head.empty()) option.head = option.Get("driver");
        if (option.flag == "-global") NormaliseGlobal(option);
      }
    }
  }
}

const QemuOption* QemuCommandLine::Last(absl::string_view flag) const {
  const QemuOption* last = nullptr;
  for (const QemuOption& option : options) {
    if (option.flag == flag) last = &option;
  }
  return last;
}

std::optional<std::string> QemuCommandLine::Global(const std::string& property) const {
  std::optional<std::string> last;
  for (const QemuOption& option : options) {
    if (option.flag == "-global" && option.values.contains(property)) last = option.Get(property);
  }
  return last;
}

std::vector<const QemuOption*> QemuCommandLine::Devices(absl::string_view driver) const {
  std::vector<const QemuOption*> devices;
  for (const QemuOption& option : options) {
    if (option.flag == "-device" && option.head == driver) devices.push_back(&option);
  }
  return devices;
}

bool QemuCommandLine::Mentions(absl::string_view text) const {
  return std::ranges::any_of(options, [&](const QemuOption& each) { return each.Mentions(text); });
}

absl::StatusOr<uint64_t> ReadQemuSize(absl::string_view text, uint64_t unit,
                                      absl::string_view what) {
  const std::string lower = absl::AsciiStrToLower(text);
  absl::string_view number = lower;
  double count = -1;
  auto scale = static_cast<double>(unit);
  if (absl::StartsWith(number, "0x")) {
    if (const auto whole = ParseNumber(number, 0)) count = static_cast<double>(*whole);
  } else if (!number.empty()) {
    if (const size_t power = absl::string_view("bkmgtpe").find(number.back());
        power != lower.npos) {
      scale = std::pow(1024, power);
      number.remove_suffix(1);
    }
    if (!absl::SimpleAtod(number, &count)) count = -1;
  }
  if (count >= 0 && count * scale <= static_cast<double>(kMaxSize)) {
    return static_cast<uint64_t>(count * scale);
  }
  return Error(Reason::kDomainUnsuitable, "the domain's ", what, " is ", Quote(text),
               "; give a size such as 512G, up to 4P");
}

pugi::xml_node AddQemuElement(pugi::xml_node domain, const std::string& name) {
  const bool prefix_is_free =
      !domain.attribute("xmlns:qemu") || AttributeIs(domain, "xmlns:qemu", kQemuNamespace);
  if (prefix_is_free) SetAttributes(domain, {{"xmlns:qemu", kQemuNamespace}});
  const pugi::xml_node element = AppendElement(domain, "qemu:" + name);
  if (!prefix_is_free) SetAttributes(element, {{"xmlns:qemu", kQemuNamespace}});
  return element;
}

}  // namespace gpupart::guest
