#pragma once

#include <absl/strings/string_view.h>

#include <string>
#include <vector>

namespace gpupart {

// Whether it is valid UTF-8 without control characters, and so will do as a name.
bool IsPlainText(absl::string_view text);

// `text` as valid UTF-8 on one line. Invalid bytes, control characters and the marks that change
// the direction of writing become \xNN.
std::string Printable(absl::string_view text);

// How many columns a terminal gives a result of Printable.
size_t TerminalWidth(absl::string_view printable);

// Someone else's text for use in a message: printable, shortened and in double quotes.
std::string Quote(absl::string_view text);

// The candidate with the smallest edit distance to `word`; empty if there are none.
std::string Nearest(absl::string_view word, const std::vector<std::string>& candidates);

// "1 GPU", "2 GPUs".
std::string Count(size_t count, absl::string_view noun);

}  // namespace gpupart
