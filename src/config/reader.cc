#include "gpupart/config/reader.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <cmath>
#include <iterator>
#include <ranges>
#include <stdexcept>

#include "gpupart/base/files.h"
#include "gpupart/base/status.h"
#include "gpupart/base/text.h"
#include "gpupart/config/credentials.h"

namespace gpupart::config {

absl::Status Value::Read(const Document& document, const Reader& reader) {
  try {
    reader(Value(document, document.root, nullptr, "", {}));
  } catch (const std::invalid_argument& refusal) {
    return Error(Reason::kBadConfiguration, refusal.what());
  }
  return absl::OkStatus();
}

void Value::Refuse(absl::string_view what) const {
  constexpr size_t kMaxPathBytes = 200;
  std::string path;
  for (const Value* value = this; value != nullptr; value = value->parent_)
    path.insert(0, value->name_);
  const std::string place =
      path.empty() ? ""
                   : absl::StrCat(":", key_.line, ": ", Printable(path.substr(1, kMaxPathBytes)));
  throw std::invalid_argument(absl::StrCat(document_.file, place, ": ", what));
}

void Value::Expected(absl::string_view what) const {
  const std::string found = json_.is_object()   ? "an object"
                            : json_.is_array()  ? "a list"
                            : json_.is_string() ? "the text " + Quote(json_.get<std::string>())
                                                : Serialize(json_);
  Refuse(absl::StrCat("expected ", what, ", found ", found));
}

void Value::Entries(const std::function<void(const std::string&, const Value&)>& reader) const {
  if (!json_.is_object()) Expected("an object in { }");
  for (const auto& [name, member] : json_.items()) {
    const auto key = document_.keys.find({key_.id, name});
    reader(name, Value(document_, member, this, "." + name,
                       key != document_.keys.end() ? key->second : key_));
  }
}

void Value::Fields(const Keys& keys) const {
  Entries([&](const std::string& name, const Value& value) {
    if (!keys.contains(name)) {
      std::vector<std::string> known;
      std::ranges::copy(std::views::keys(keys), std::back_inserter(known));
      value.Refuse(absl::StrCat("unknown key; did you mean \"", Nearest(name, known),
                                "\"? The keys here are: ", absl::StrJoin(known, ", ")));
    }
    if (!value.json_.is_null()) keys.at(name)(value);
  });
}

void Value::Each(const Reader& reader) const {
  if (json_.is_string()) return reader(*this);
  if (!json_.is_array()) Expected("a list in [ ]");
  for (size_t index = 0; index < json_.size(); ++index) {
    reader(Value(document_, json_[index], this, absl::StrCat("[", index, "]"), key_));
  }
}

std::string Value::Text() const {
  if (!json_.is_string()) Expected("text in quotes");
  std::string text = json_.get<std::string>();
  if (text.empty() || !IsPlainText(text) || text.front() == ' ' || text.back() == ' ') {
    Expected("text with no control characters and no spaces around it");
  }
  return text;
}

double Value::Number(double least, double most) const {
  if (!json_.is_number() || json_.get<double>() < least || json_.get<double>() > most) {
    Expected(absl::StrCat("a number from ", least, " to ", most, ", without quotes"));
  }
  return json_.get<double>();
}

uint32_t Value::WholeNumber(uint32_t least, uint32_t most) const {
  const double number = Number(least, most);
  if (number != std::floor(number)) Expected("a whole number");
  return static_cast<uint32_t>(number);
}

size_t Value::OneOf(const std::vector<std::string>& words) const {
  for (size_t index = 0; json_.is_string() && index < words.size(); ++index) {
    if (absl::EqualsIgnoreCase(json_.get<std::string>(), words[index])) return index;
  }
  Expected(absl::StrCat("one of \"", absl::StrJoin(words, "\", \""), "\""));
}

std::string Value::Anchored(const std::string& path) const {
  return path.starts_with('/') ? path
                               : document_.file.substr(0, document_.file.rfind('/') + 1) + path;
}

absl::StatusOr<std::string> ReadConfigFile(const std::string& file) {
  absl::StatusOr<std::string> text = ReadFile(file);
  if (text.ok()) return text;
  return Error(Reason::kBadConfiguration, "cannot read the config: ", text.status().message());
}

Reader Section(Keys keys) {
  return [keys = std::move(keys)](const Value& value) { value.Fields(keys); };
}

Reader Text(std::string& target) {
  return [&target](const Value& value) { target = value.Text(); };
}

Reader Flag(bool& target) {
  return [&target](const Value& value) {
    if (!value.json().is_boolean()) value.Expected("true or false, without quotes");
    target = value.json().get<bool>();
  };
}

Reader Path(std::string& target) {
  return [&target](const Value& value) { target = value.Anchored(value.Text()); };
}

Reader SecretPath(std::string& target) {
  return [&target](const Value& value) {
    try {
      target = value.Text();
    } catch (const std::invalid_argument&) {
      value.Refuse("expected the path of a file, in quotes");
    }
    if (!target.starts_with(kCredentialPrefix)) target = value.Anchored(target);
  };
}

Reader Seconds(Milliseconds& target, double least) {
  constexpr double kLongestSeconds = 3600;
  return [&target, least](const Value& value) {
    target = Milliseconds(std::llround(value.Number(least, kLongestSeconds) * 1000));
  };
}

Reader Names(std::set<std::string>& target) {
  return [&target](const Value& list) {
    list.Each([&](const Value& value) { target.insert(value.Text()); });
  };
}

Reader NetworkKey(uint16_t& target, LinkLayer link) {
  return [&target, link](const Value& value) {
    const bool infiniband = link == LinkLayer::kInfiniBand;
    // JSON has no hexadecimal, so a key may be text. "0101" could be meant either way.
    const std::string text =
        value.json().is_string() ? absl::AsciiStrToLower(value.Text()) : Serialize(value.json());
    uint32_t key = 0;
    const bool parsed =
        text.starts_with("0x")
            ? absl::SimpleHexAtoi(text, &key)
            : !text.starts_with('0') && absl::SimpleAtoi(absl::StripSuffix(text, ".0"), &key);
    value.Require(
        parsed && key >= 1 && key <= (infiniband ? kLastTenantPkey : kLastVlan),
        infiniband
            ? "expected a pkey from \"0x0001\" to \"0x7ffe\", without the membership bit 0x8000"
            : "expected a VLAN from 1 to 4094");
    target = key;
  };
}

Reader NetworkKeys(KeyRange& target, LinkLayer link) {
  return [&target, link](const Value& section) {
    section.Fields(
        {{"first", NetworkKey(target.first, link)}, {"last", NetworkKey(target.last, link)}});
    section.Require(target.first != 0 && target.first <= target.last,
                    "give both first and last, the lower one first");
  };
}

}  // namespace gpupart::config
