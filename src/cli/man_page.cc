#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include "gpupart/base/install_paths.h"
#include "gpupart/cli/arguments.h"
#include "gpupart/cli/manual.h"
#include "gpupart/client/errors.h"

namespace gpupart::cli {
namespace {

// Text for one line of roff, which must not be taken for a request.
std::string Roff(absl::string_view text) {
  return "\\&" + absl::StrReplaceAll(text, {{"\\", "\\e"}, {"-", "\\-"}, {"\n", " "}});
}

std::string Bold(absl::string_view text) { return absl::StrCat("\\fB", Roff(text), "\\fR"); }
std::string Italic(absl::string_view text) { return absl::StrCat("\\fI", Roff(text), "\\fR"); }

std::string Item(absl::string_view term, absl::string_view meaning) {
  return absl::StrCat(".TP\n", term, "\n", Roff(meaning), "\n");
}

std::string Options(const CommandManual& command) {
  std::string text;
  for (const OptionManual& option : command.options) {
    if (option.positional()) continue;
    std::string term = Bold(absl::StrJoin(option.names, ", "));
    if (!option.value_name.empty()) absl::StrAppend(&term, " ", Italic(option.value_name));
    text += Item(term, option.description + (option.required ? " (required)." : "."));
  }
  return text;
}

std::string CommandEntry(const CommandManual& command) {
  std::string term = Bold(command.name);
  for (const OptionManual& option : command.options) {
    if (!option.positional()) continue;
    const std::string name = Italic(option.value_name);
    absl::StrAppend(&term, " ", option.required ? name : "[" + name + "]");
  }
  const std::string options = Options(command);
  return Item(term, absl::StrCat(command.summary, ". ", command.details)) +
         (options.empty() ? "" : absl::StrCat(".RS\n", options, ".RE\n"));
}

}  // namespace

std::string ManPage(const Manual& manual) {
  std::string page =
      absl::StrCat(".TH GPUPARTCTL 1 \"\" \"gpupart ", Version(), "\"\n.nh\n.ad l\n");
  absl::StrAppend(&page, ".SH NAME\ngpupartctl \\- allocate and inspect the GPUs of a host\n");
  absl::StrAppend(&page, ".SH SYNOPSIS\n", Bold("gpupartctl"), " [", Italic("OPTIONS"), "] ",
                  Italic("COMMAND"), " [", Italic("ARGUMENTS"), "]\n");
  absl::StrAppend(&page, ".SH DESCRIPTION\n",
                  Roff(manual.program.summary + ". " + manual.program.details), "\n");
  absl::StrAppend(&page, ".SH OPTIONS\n", Options(manual.program), ".SH COMMANDS\n");
  for (const CommandManual& command : manual.commands) page += CommandEntry(command);
  page += ".SH EXIT STATUS\n";
  for (const auto& [code, meaning] : ExitCodeMeanings()) {
    page += Item(Bold(absl::StrCat(static_cast<int>(code))), meaning + ".");
  }
  absl::StrAppend(&page, ".SH ENVIRONMENT\n",
                  Item(Bold(kAddressVariable), "The default for --address."));
  absl::StrAppend(&page, ".SH SEE ALSO\n", Bold("gpupartd"), "(8)\n");
  return page;
}

}  // namespace gpupart::cli
