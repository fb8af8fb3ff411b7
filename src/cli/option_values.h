#pragma once

#include <absl/strings/match.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <limits>

#include "gpupart/base/pci_address.h"
#include "gpupart/base/text.h"
#include "gpupart/cli/arguments.h"
#include "gpupart/client/errors.h"

// The kinds of value that an option can take, and how such an option is added to a command.
namespace gpupart::cli {

// Checks an option's value and stores it.
using Store = std::function<absl::Status(const std::string&)>;

inline Store Path(std::string& target) {
  return [&target](const std::string& value) {
    target = value;
    // An unset shell variable must not silently select the default.
    return value.empty() ? UsageError("it must not be empty") : absl::OkStatus();
  };
}

// For the daemon, whose protocol carries only UTF-8.
inline Store Text(std::string& target) {
  return [&target](const std::string& value) {
    target = value;
    if (IsPlainText(value)) return absl::OkStatus();
    return UsageError(Quote(value) + " has control characters or is not UTF-8");
  };
}

// Text that selects something, so that being empty must not pass for being left out.
inline Store Name(std::string& target) {
  return [&target](const std::string& value) {
    return value.empty() ? Path(target)(value) : Text(target)(value);
  };
}

template <typename T, typename Parse>
Store Parsed(std::optional<T>& target, Parse parse) {
  return [&target, parse](const std::string& value) -> absl::Status {
    ASSIGN_OR_RETURN(target, parse(value));
    return absl::OkStatus();
  };
}

template <typename T>
Store Number(std::optional<T>& target, T min = 0, T max = std::numeric_limits<T>::max()) {
  return Parsed(target, [=](absl::string_view text) { return ParseNumber(text, min, max); });
}

inline Store Device(std::string& target) {
  return [&target](const std::string& value) -> absl::Status {
    ASSIGN_OR_RETURN(const PciAddress address, PciAddress::Parse(value));
    target = address.ToString();
    return absl::OkStatus();
  };
}

inline Store Devices(std::vector<std::string>& target) {
  return [&target](const std::string& value) -> absl::Status {
    for (const absl::string_view part : absl::StrSplit(value, ',')) {
      RETURN_IF_ERROR(Device(target.emplace_back())(std::string(absl::StripAsciiWhitespace(part))));
    }
    return absl::OkStatus();
  };
}

inline Store Numbers(std::vector<uint32_t>& target) {
  return [&target](const std::string& value) -> absl::Status {
    for (const absl::string_view part : absl::StrSplit(value, ',')) {
      ASSIGN_OR_RETURN(target.emplace_back(),
                       ParseNumber(absl::StripAsciiWhitespace(part), 0, INT32_MAX));
    }
    return absl::OkStatus();
  };
}

inline Store Names(std::vector<std::string>& target) {
  return [&target](const std::string& value) { return Name(target.emplace_back())(value); };
}

// A value may hold commas and equals signs, so each label takes an option of its own.
inline Store Labels(std::map<std::string, std::string>& target) {
  return [&target](const std::string& label) -> absl::Status {
    std::string text;
    RETURN_IF_ERROR(Text(text)(label));
    const size_t equals = text.find('=');
    if (equals == 0 || equals == std::string::npos)
      return UsageError(Quote(text) + " is not KEY=VALUE");
    const std::string value = text.substr(equals + 1);
    const auto entry = target.emplace(text.substr(0, equals), value).first;
    if (entry->second == value) return absl::OkStatus();
    return UsageError(Quote(entry->first) + " is given two values; keep one");
  };
}

inline CLI::Option* AddOption(CLI::App& app, const std::string& name, const std::string& value_name,
                              const Store& store, const std::string& description) {
  const CLI::callback_t callback = [name, store](const CLI::results_t& values) {
    for (const std::string& value : values) {
      // Otherwise `--tenant $UNSET --dry-run` would allocate.
      if (absl::StartsWith(value, "--")) {
        throw CLI::ValidationError(name, "its value is missing before " + Quote(value));
      }
      const absl::Status status = store(value);
      if (!status.ok()) throw CLI::ValidationError(name, std::string(status.message()));
    }
    return true;
  };
  CLI::Option* option = app.add_option(name, callback, description);
  return option->type_name(option->get_positional() ? "" : value_name);
}

inline void AddPositional(CLI::App& app, const std::string& name, const Store& store,
                          const std::string& description, bool required = true) {
  AddOption(app, name, name, store, description)->required(required);
}

// `choices` is like "a|b|c", which the completions understand.
inline void AddChoice(CLI::App& app, const std::string& name, const std::string& choices,
                      std::string& target, const std::string& description) {
  const Store store = [choices, &target](const std::string& value) {
    target = value;
    const std::vector<std::string> words = absl::StrSplit(choices, '|');
    if (std::ranges::count(words, value) > 0) return absl::OkStatus();
    return UsageError(absl::StrCat(Quote(value), " is not one of ", absl::StrJoin(words, ", ")));
  };
  AddOption(app, name, choices, store, description);
}

}  // namespace gpupart::cli
