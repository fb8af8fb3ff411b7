#include "announce.h"

#include <absl/strings/match.h>
#include <absl/strings/strip.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <tuple>

#include "layout.h"

namespace gpupart::sim {
namespace {

// A writer that is also a reader gets no SIGPIPE, and a reader that is also a writer no end of
// file.
UniqueFd OpenPipe(const std::string& pipe) {
  return UniqueFd(open(pipe.c_str(), O_RDWR | O_NONBLOCK | O_CLOEXEC));
}

}  // namespace

bool IsAnnounced(absl::string_view path) {
  if (absl::ConsumePrefix(&path, layout::kPciDevices)) return !absl::StrContains(path, '/');
  for (const char* folder : {layout::kDrivers, layout::kGroups, layout::kAddressed,
                             "root/sys/bus/mdev/", "root/sys/class/"}) {
    if (absl::StartsWith(path, folder)) return true;
  }
  return false;
}

void Announce(const std::string& pipe) {
  // A pipe that is full has said enough.
  if (const UniqueFd fd = OpenPipe(pipe); fd.valid()) std::ignore = write(fd.get(), "!", 1);
}

std::vector<UniqueFd> ListenTo(const std::string& pipe) {
  mkfifo(pipe.c_str(), 0600);
  std::vector<UniqueFd> pipes;
  if (UniqueFd fd = OpenPipe(pipe); fd.valid()) pipes.push_back(std::move(fd));
  return pipes;
}

}  // namespace gpupart::sim
