#include "gpupart/cli/input.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>

#include "gpupart/base/files.h"
#include "gpupart/base/text.h"
#include "gpupart/client/errors.h"

namespace gpupart::cli {
namespace {

// Past the daemon's own limit, so that the daemon is the one to explain that.
constexpr size_t kMaxInputBytes = 3 << 20;

}  // namespace

absl::StatusOr<std::string> ReadInput(const std::string& path) {
  // Opening /dev/stdin would fail for a socket, or for another user's pipe.
  absl::StatusOr<std::string> text = path == "-"
                                         ? ReadToEnd(STDIN_FILENO, "standard input", kMaxInputBytes)
                                         : ReadFile(path, kMaxInputBytes);
  return text.ok() ? text : FileError(text.status().message());
}

absl::StatusOr<std::string> ReadDomain(const std::string& path) {
  ASSIGN_OR_RETURN(std::string xml, ReadInput(path));
  // To the daemon, empty means "make up a domain", which would hide a failed export.
  if (absl::StripAsciiWhitespace(xml).empty()) {
    return UsageError(path + " is empty; export the domain with \"virsh dumpxml --inactive NAME\"");
  }
  const std::string flat = absl::StrReplaceAll(xml, {{"\n", " "}, {"\r", " "}, {"\t", " "}});
  if (Printable(flat) != flat) {
    return UsageError(path + " has control characters or is not UTF-8; save it as UTF-8");
  }
  return xml;
}

}  // namespace gpupart::cli
