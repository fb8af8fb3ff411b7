#include "unix_listener.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <cerrno>

#include "gpupart/base/clock.h"
#include "gpupart/base/files.h"
#include "gpupart/base/text.h"

namespace gpupart {
namespace {

constexpr mode_t kSocketMode = 0660;
constexpr Milliseconds kPauseWhenOutOfDescriptors(50);

absl::Status RemoveStaleSocket(const std::string& path, const sockaddr_un& address) {
  struct stat info {};
  if (lstat(path.c_str(), &info) != 0) return absl::OkStatus();
  if (!S_ISSOCK(info.st_mode)) {
    return Error(Reason::kBadConfiguration, path,
                 " exists and is not a socket; choose another --listen");
  }
  const UniqueFd probe(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (connect(probe.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0 ||
      errno == EAGAIN) {
    return Error(Reason::kBadConfiguration, "another program is listening on ", path,
                 "; stop it first, or choose another --listen");
  }
  if (errno == ECONNREFUSED) unlink(path.c_str());
  return absl::OkStatus();
}

std::string DescribePeer(int connection) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0)
    return "an unknown process";
  const auto command = ReadAttribute(absl::StrCat("/proc/", peer.pid, "/comm"));
  return absl::StrCat("uid ", peer.uid, ", pid ", peer.pid,
                      command ? ", " + Quote(*command) : std::string());
}

}  // namespace

absl::StatusOr<std::unique_ptr<UnixListener>> UnixListener::Start(const std::string& path,
                                                                  std::optional<gid_t> group,
                                                                  Handler handler) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.size() >= sizeof address.sun_path) {
    return Error(Reason::kBadConfiguration, "the socket path ", path, " is longer than ",
                 sizeof address.sun_path - 1, " bytes; choose a shorter one with --listen");
  }
  path.copy(address.sun_path, path.size());
  const size_t slash = path.rfind('/');
  if (slash != std::string::npos && slash > 0) MakeDirectories(path.substr(0, slash)).IgnoreError();
  RETURN_IF_ERROR(RemoveStaleSocket(path, address));

  // Nobody can connect before listen(), so there is no moment of wider access.
  UniqueFd fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (bind(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      (group && chown(path.c_str(), static_cast<uid_t>(-1), *group) != 0) ||
      chmod(path.c_str(), kSocketMode) != 0 || listen(fd.get(), SOMAXCONN) != 0) {
    const int error = errno;
    return Error(Reason::kBadConfiguration, ErrnoError(error, "listen on " + path).message(),
                 "; run as root, or choose another --listen");
  }
  return std::unique_ptr<UnixListener>(new UnixListener(path, std::move(fd), std::move(handler)));
}

UnixListener::UnixListener(std::string path, UniqueFd socket, Handler handler)
    : path_(std::move(path)),
      socket_(std::move(socket)),
      handler_(std::move(handler)),
      thread_([this] { Accept(); }) {}

UnixListener::~UnixListener() {
  unlink(path_.c_str());
  shutdown(socket_.get(), SHUT_RDWR);
  thread_.join();
}

void UnixListener::Accept() {
  while (true) {
    UniqueFd connection(accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (connection.valid()) {
      std::string caller = DescribePeer(connection.get());
      handler_(std::move(connection), std::move(caller));
    } else if (errno == EINVAL) {
      return;  // The socket was shut down.
    } else if (errno != EINTR && errno != ECONNABORTED) {
      std::this_thread::sleep_for(kPauseWhenOutOfDescriptors);
    }
  }
}

}  // namespace gpupart
