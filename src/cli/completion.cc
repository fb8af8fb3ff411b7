#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <set>

#include "gpupart/cli/manual.h"

namespace gpupart::cli {
namespace {

constexpr char kBashTemplate[] = R"sh(# bash completion for gpupartctl
_gpupartctl() {
  local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]}
  local command='' options='' values='' word
  COMPREPLY=()
  # Bash splits --name=value into three words.
  if [[ $current == = ]]; then
    current=''
  elif [[ $previous == = ]]; then
    previous=${COMP_WORDS[COMP_CWORD - 2]}
  fi
  case $previous in
    @FILE_OPTIONS@)
      compopt -o default 2>/dev/null
      return 0
      ;;
@CHOICE_CASES@    @VALUE_OPTIONS@) return 0 ;;
  esac
  for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
    if [[ ' @COMMANDS@ ' == *" $word "* ]]; then
      command=$word
      break
    fi
  done
  case $command in
    '') values='@COMMANDS@' ;;
@CASES@  esac
  if [[ $current == -* ]]; then values="$options @GLOBAL_OPTIONS@"; fi
  mapfile -t COMPREPLY < <(compgen -W "$values" -- "$current")
}
complete -F _gpupartctl gpupartctl
)sh";

constexpr char kZshTemplate[] = R"sh(#compdef gpupartctl
_gpupartctl() {
  local curcontext=$curcontext state state_descr line
  local -A opt_args
  local -a global=(@GLOBAL_OPTIONS@
  )
  local -a subcommands=(@COMMANDS@
  )
  _arguments -C $global '1:command:->command' '*::argument:->argument' && return
  case $state:$words[1] in
    command:*) _describe command subcommands ;;
@CASES@  esac
}
if [[ $funcstack[1] == _gpupartctl ]]; then
  _gpupartctl "$@"
else
  compdef _gpupartctl gpupartctl
fi
)sh";

// In single quotes, in a way that bash, zsh and fish all read.
std::string ShellQuote(absl::string_view text) {
  return absl::StrCat("'", absl::StrReplaceAll(text, {{"'", "'\\''"}}), "'");
}

std::string CommandNames(const Manual& manual) {
  return absl::StrJoin(manual.commands, " ", [](std::string* out, const CommandManual& command) {
    *out += command.name;
  });
}

std::string OptionNames(const CommandManual& command) {
  std::vector<std::string> names;
  for (const OptionManual& option : command.options) {
    names.insert(names.end(), option.names.begin(), option.names.end());
  }
  return absl::StrJoin(names, " ");
}

std::string PositionalChoices(const CommandManual& command) {
  for (const OptionManual& option : command.options) {
    if (option.positional()) return option.choices;
  }
  return "";
}

// A case pattern for every option whose value is a file, or for every one with another value.
std::string BashValuePattern(const Manual& manual, bool files) {
  std::set<std::string> names;
  const auto collect = [&](const CommandManual& command) {
    for (const OptionManual& option : command.options) {
      if (option.value_name.empty() || option.takes_file() != files) continue;
      if (!option.choices.empty()) continue;
      names.insert(option.names.begin(), option.names.end());
    }
  };
  collect(manual.program);
  for (const CommandManual& command : manual.commands) collect(command);
  return absl::StrJoin(names, " | ");
}

std::string BashChoiceCases(const Manual& manual) {
  std::string cases;
  for (const CommandManual& command : manual.commands) {
    for (const OptionManual& option : command.options) {
      if (option.positional() || option.choices.empty()) continue;
      absl::StrAppend(&cases, "    ", absl::StrJoin(option.names, " | "),
                      ")\n      mapfile -t COMPREPLY < <(compgen -W ", ShellQuote(option.choices),
                      " -- \"$current\")\n      return 0\n      ;;\n");
    }
  }
  return cases;
}

bool TakesPositionalFile(const CommandManual& command) {
  return std::ranges::any_of(command.options, [](const OptionManual& option) {
    return option.positional() && option.takes_file();
  });
}

// The specifications of a command's options for _arguments, each after `separator`.
std::string ZshSpecifications(const CommandManual& command, absl::string_view separator) {
  std::string text;
  for (const OptionManual& option : command.options) {
    std::string value;
    if (!option.value_name.empty()) {
      const std::string action = option.choices.empty() ? " " : "(" + option.choices + ")";
      value = absl::StrCat(":", option.value_name, ":", option.takes_file() ? "_files" : action);
    }
    if (option.positional()) absl::StrAppend(&text, separator, ShellQuote(value));
    const std::string description =
        absl::StrReplaceAll(option.description, {{"[", "\\["}, {"]", "\\]"}, {":", "\\:"}});
    for (const std::string& name : option.names) {
      const bool joins_value = !value.empty() && absl::StartsWith(name, "--");
      absl::StrAppend(&text, separator,
                      ShellQuote(absl::StrCat(option.repeatable ? "*" : "", name,
                                              joins_value ? "=[" : "[", description, "]", value)));
    }
  }
  return text;
}

std::string FishOptions(const CommandManual& command, absl::string_view condition) {
  std::string text;
  for (const OptionManual& option : command.options) {
    if (option.positional() && option.choices.empty() && !option.takes_file()) continue;
    absl::StrAppend(&text, "complete -c gpupartctl", condition);
    for (const std::string& name : option.names) {
      const bool is_long = absl::StartsWith(name, "--");
      absl::StrAppend(&text, is_long ? " -l " : " -s ", name.substr(is_long ? 2 : 1));
    }
    if (!option.positional() && !option.value_name.empty()) {
      text += option.takes_file() ? " -r -F" : " -x";
    }
    if (option.positional() && option.takes_file()) text += " -F";
    if (!option.choices.empty()) absl::StrAppend(&text, " -a ", ShellQuote(option.choices));
    absl::StrAppend(&text, " -d ", ShellQuote(option.description), "\n");
  }
  return text;
}

}  // namespace

std::string BashCompletion(const Manual& manual) {
  std::string cases;
  for (const CommandManual& command : manual.commands) {
    absl::StrAppend(&cases, "    ", command.name, ") options=", ShellQuote(OptionNames(command)),
                    " values=", ShellQuote(PositionalChoices(command)),
                    TakesPositionalFile(command) ? "; compopt -o default 2>/dev/null" : "",
                    " ;;\n");
  }
  return absl::StrReplaceAll(kBashTemplate,
                             {{"@FILE_OPTIONS@", BashValuePattern(manual, /*files=*/true)},
                              {"@VALUE_OPTIONS@", BashValuePattern(manual, /*files=*/false)},
                              {"@COMMANDS@", CommandNames(manual)},
                              {"@CASES@", cases},
                              {"@CHOICE_CASES@", BashChoiceCases(manual)},
                              {"@GLOBAL_OPTIONS@", OptionNames(manual.program)}});
}

std::string ZshCompletion(const Manual& manual) {
  std::string commands;
  std::string cases;
  for (const CommandManual& command : manual.commands) {
    absl::StrAppend(&commands, "\n    ", ShellQuote(command.name + ":" + command.summary));
    absl::StrAppend(&cases, "    argument:", command.name, ") _arguments $global",
                    ZshSpecifications(command, " \\\n      "), " ;;\n");
  }
  return absl::StrReplaceAll(kZshTemplate,
                             {{"@GLOBAL_OPTIONS@", ZshSpecifications(manual.program, "\n    ")},
                              {"@COMMANDS@", commands},
                              {"@CASES@", cases}});
}

std::string FishCompletion(const Manual& manual) {
  std::string text = absl::StrCat(
      "# fish completion for gpupartctl\n"
      "function __gpupartctl_needs_command\n"
      "    not __fish_seen_subcommand_from ",
      CommandNames(manual), "\nend\ncomplete -c gpupartctl -f\n", FishOptions(manual.program, ""));
  for (const CommandManual& command : manual.commands) {
    absl::StrAppend(&text, "complete -c gpupartctl -n __gpupartctl_needs_command -a ", command.name,
                    " -d ", ShellQuote(command.summary), "\n");
    text +=
        FishOptions(command, " -n " + ShellQuote("__fish_seen_subcommand_from " + command.name));
  }
  return text;
}

}  // namespace gpupart::cli
