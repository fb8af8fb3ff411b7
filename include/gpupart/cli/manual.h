#pragma once

#include <string>
#include <vector>

// The command line as data, read from the parser's definitions, and what is generated from it.
namespace gpupart::cli {

struct OptionManual {
  // With their dashes, short ones first. Empty for a positional argument.
  std::vector<std::string> names;
  // Such as "FILE". Empty for a flag.
  std::string value_name;
  // For a value name such as "bash|zsh|fish", "bash zsh fish"; otherwise empty.
  std::string choices;
  std::string description;
  bool required = false;
  bool repeatable = false;

  bool positional() const { return names.empty(); }
  bool takes_file() const { return value_name.ends_with("FILE"); }
};

struct CommandManual {
  std::string name;
  std::string summary;
  std::string details;
  std::vector<OptionManual> options;
};

struct Manual {
  CommandManual program;
  std::vector<CommandManual> commands;
};

std::string BashCompletion(const Manual& manual);
std::string ZshCompletion(const Manual& manual);
std::string FishCompletion(const Manual& manual);

// gpupartctl(1), in roff.
std::string ManPage(const Manual& manual);

}  // namespace gpupart::cli
