#include "config_hand_over.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <chrono>

#include "gpupart/base/clock.h"
#include "gpupart/base/json.h"
#include "gpupart/base/text.h"
#include "gpupart/host/baseline.h"

namespace gpupart {
namespace {

using config::Value;

constexpr size_t kMostChecks = 32;

config::Reader Duration(Milliseconds& target, Milliseconds unit, double least, double most) {
  return [=, &target](const Value& value) {
    target =
        Milliseconds(std::llround(value.Number(least, most) * static_cast<double>(unit.count())));
  };
}

config::Reader Wanted(HandOverOptions& options) {
  config::Keys keys;
  for (const FactRule& rule : FactRules()) {
    const std::string name = rule.name;
    // These differ for each part.
    if (rule.kind == FactRule::kCounter || absl::StrContains(name, "guid")) continue;
    keys[name] = [&options, &rule, name](const Value& value) {
      std::vector<std::string>& values = options.wanted[name];
      if (rule.kind == FactRule::kFirmware) {
        value.Each([&](const Value& each) { values.push_back(each.Text()); });
        return value.Require(!values.empty(), "list at least one version");
      }
      std::vector<std::string> words = {"off", "on"};
      if (name == "cc") words.emplace_back("devtools");
      values = {words[value.json().is_boolean() ? static_cast<size_t>(value.json().get<bool>())
                                                : value.OneOf(words)]};
    };
  }
  return config::Section(keys);
}

CheckProgram ReadCheck(const Value& section) {
  CheckProgram check;
  const auto command = [&](const Value& list) {
    list.Require(list.json().is_array(),
                 "expected the program and its arguments as a list, since no shell is run");
    list.Each([&](const Value& word) {
      check.command.push_back(word.json().is_number() ? Serialize(word.json()) : word.Text());
    });
  };
  const auto when = [&](const Value& list) {
    check.when.clear();
    list.Each([&](const Value& word) {
      check.when.insert(static_cast<CheckProgram::When>(
          word.OneOf({"after_tenant", "intake", "repair", "idle"})));
    });
    list.Require(!check.when.empty(), "it would never run; list an occasion, or remove the check");
  };
  section.Fields(
      {{"name", config::Text(check.name)},
       {"command", command},
       {"devices", config::Word(check.devices, {"gpu", "nic"})},
       {"when", when},
       {"on_vfio", config::Flag(check.on_vfio)},
       {"timeout_seconds", Duration(check.limit, std::chrono::seconds(1), 0.01, 86400)}});
  section.Require(!check.command.empty() && check.command[0].starts_with('/'),
                  "give a command that starts with the program's full path");
  if (check.name.empty()) check.name = check.command[0].substr(check.command[0].rfind('/') + 1);
  section.Require(!check.on_vfio || !check.when.contains(CheckProgram::When::kIdle),
                  "an idle check must be able to give way at once, so it cannot be on_vfio");
  return check;
}

}  // namespace

config::Reader HandOverSection(HandOverOptions& target) {
  const auto checks = [&target](const Value& list) {
    list.Each([&](const Value& section) {
      CheckProgram check = ReadCheck(section);
      section.Require(
          std::ranges::count(target.checks, check.name, &CheckProgram::name) == 0,
          "another check is called " + Quote(check.name) + "; give each a name of its own");
      section.Require(
          target.checks.size() < kMostChecks,
          absl::StrCat("there can be ", kMostChecks, " checks; put the rest in a script"));
      target.checks.push_back(std::move(check));
    });
  };
  return config::Section(
      {{"wanted", Wanted(target)},
       {"require_confirmation", config::Flag(target.require_confirmation)},
       {"checks", checks},
       {"idle_check_hours", Duration(target.idle_interval, std::chrono::hours(1), 0.0001, 10000)}});
}

config::Reader HistorySection(JournalLimits& target) {
  const auto size = [&target](const Value& value) {
    target.bytes = int64_t{value.WholeNumber(16, 1 << 20)} << 20;
  };
  return config::Section(
      {{"days", Duration(target.age, std::chrono::days(1), 0.00001, 36500)}, {"max_mib", size}});
}

}  // namespace gpupart
