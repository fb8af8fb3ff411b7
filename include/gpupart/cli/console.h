#pragma once

#include <absl/time/time.h>

#include <string>
#include <vector>

#include "gpupart/base/status.h"

namespace gpupart::cli {

// Results go to standard output, and everything else to standard error.
class Console {
 public:
  // What a console has kept instead of writing it.
  struct Transcript {
    std::string output;
    std::vector<std::string> notes;
  };

  // With a `transcript` it writes nothing, and shows no progress.
  explicit Console(bool json, Transcript* transcript = nullptr);
  Console(const Console&) = delete;
  Console& operator=(const Console&) = delete;
  ~Console();

  bool json() const { return json_; }
  // Whether the locale can show line-drawing characters.
  static bool Unicode();

  // Writes a result at once and as it is: the caller has made it printable.
  void Print(absl::string_view text);
  // The first failure of Print, if there was one.
  const absl::Status& output_status() const { return output_status_; }

  // One line on standard error, made printable.
  void Note(absl::string_view text);
  // Reports the error that ends the command: as a note, or with --json as the result.
  void Fail(const absl::Status& status);

  // Says what the command has been waiting for; call it often. A terminal gets one live line.
  // Anything else gets a plain line when `text` changes, and now and then. Silent with --json.
  void Progress(absl::string_view text, absl::Duration elapsed);

 private:
  void EraseLiveLine();

  const bool json_;
  const bool live_;
  Transcript* const transcript_;
  absl::Status output_status_;
  bool live_line_shown_ = false;
  std::string last_progress_;
  absl::Duration last_progress_at_;
};

}  // namespace gpupart::cli
