#include "agent_socket.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "gpupart/base/files.h"
#include "gpupart/base/status.h"
#include "gpupart/guest/guest.h"

namespace gpupart {

absl::Status MakeAgentFolder(const std::string& folder, uid_t owner) {
  if (PathExists(folder)) return absl::OkStatus();
  RETURN_IF_ERROR(MakeDirectories(folder, 0700));
  // The daemon's umask has closed the folder above to the owner.
  if (chmod(folder.substr(0, folder.rfind('/')).c_str(), 0711) == 0 &&
      (owner == geteuid() || chown(folder.c_str(), owner, static_cast<gid_t>(-1)) == 0)) {
    return absl::OkStatus();
  }
  const int error = errno;
  rmdir(folder.c_str());
  return ErrnoError(error, absl::StrCat("give ", folder, " to uid ", owner));
}

// It does not descend, since the owner could swap a folder for a link meanwhile.
void RemoveAgentFolder(const std::string& folder) {
  if (lchown(folder.c_str(), geteuid(), static_cast<gid_t>(-1)) != 0) return;
  chmod(folder.c_str(), 0700);
  for (const std::string& name : ListDirectory(folder))
    remove(absl::StrCat(folder, "/", name).c_str());
  rmdir(folder.c_str());
}

UniqueFd ConnectToAgent(const std::string& path) {
  // connect(2) would follow a link to another tenant's socket.
  const UniqueFd file(open(path.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC));
  struct stat info {};
  if (!file.valid() || fstat(file.get(), &info) != 0 || !S_ISSOCK(info.st_mode)) return {};
  sockaddr_un address{.sun_family = AF_UNIX};
  absl::StrCat("/proc/self/fd/", file.get()).copy(address.sun_path, sizeof address.sun_path - 1);
  UniqueFd connection(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (connect(connection.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    return {};
  }
  if (path.ends_with(absl::StrCat("/", kAgentVsockSocket))) {
    // Cloud Hypervisor then connects to that port of the guest, or hangs up.
    const std::string request = absl::StrCat("CONNECT ", kAgentVsockPort, "\n");
    send(connection.get(), request.data(), request.size(), MSG_NOSIGNAL);
  }
  return connection;
}

}  // namespace gpupart
