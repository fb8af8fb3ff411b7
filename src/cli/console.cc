#include "gpupart/cli/console.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>

#include "gpupart/base/text.h"
#include "gpupart/cli/json.h"
#include "gpupart/cli/wording.h"
#include "gpupart/client/errors.h"

namespace gpupart::cli {
namespace {

constexpr absl::Duration kPlainProgressInterval = absl::Seconds(30);

constexpr char kEraseLine[] = "\r\x1b[K";
// A line that wrapped could not be erased.
constexpr char kWrapOff[] = "\x1b[?7l";
constexpr char kWrapOn[] = "\x1b[?7h";

absl::string_view Environment(const char* name) {
  return absl::NullSafeStringView(std::getenv(name));
}

void WriteError(absl::string_view text) { std::fwrite(text.data(), 1, text.size(), stderr); }

}  // namespace

Console::Console(bool json, Transcript* transcript)
    : json_(json),
      live_(isatty(STDERR_FILENO) == 1 && Environment("TERM") != "dumb"),
      transcript_(transcript) {}

Console::~Console() { EraseLiveLine(); }

bool Console::Unicode() {
  for (const char* name : {"LC_ALL", "LC_CTYPE", "LANG"}) {
    const std::string locale = absl::AsciiStrToLower(Environment(name));
    if (locale.empty()) continue;
    return absl::StrContains(locale, "utf-8") || absl::StrContains(locale, "utf8");
  }
  return false;
}

void Console::Print(absl::string_view text) {
  if (transcript_ != nullptr) return absl::StrAppend(&transcript_->output, text);
  EraseLiveLine();
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    output_status_.Update(FileError(ErrnoError(errno, "cannot write the output").message()));
  }
}

void Console::Note(absl::string_view text) {
  if (transcript_ != nullptr) return transcript_->notes.push_back(std::string(text));
  EraseLiveLine();
  WriteError(Printable(text) + "\n");
}

void Console::Fail(const absl::Status& status) {
  if (json_) Print(ErrorJson(status));
  if (json_ && output_status_.ok()) return;
  Note(absl::StrCat("error: ", InCommandWords(status), " [", ReasonText(status), "]"));
}

void Console::Progress(absl::string_view text, absl::Duration elapsed) {
  if (json_ || transcript_ != nullptr) return;
  const std::string line = absl::StrCat("[", absl::ToInt64Seconds(elapsed), "s] ", Printable(text));
  if (live_) {
    WriteError(absl::StrCat(kEraseLine, kWrapOff, line, kWrapOn));
    live_line_shown_ = true;
  } else if (text != last_progress_ || elapsed - last_progress_at_ >= kPlainProgressInterval) {
    WriteError(line + "\n");
    last_progress_ = std::string(text);
    last_progress_at_ = elapsed;
  }
}

void Console::EraseLiveLine() {
  if (std::exchange(live_line_shown_, false)) WriteError(kEraseLine);
}

}  // namespace gpupart::cli
