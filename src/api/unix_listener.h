#pragma once

#include <sys/types.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "gpupart/base/status.h"
#include "gpupart/base/unique_fd.h"

namespace gpupart {

// A unix socket of mode 0660. gRPC's own listener would not tell who is calling, and would take the
// path from a daemon that is still serving on it.
class UnixListener {
 public:
  // Gets each connection, and who made it as the kernel vouches for them.
  using Handler = std::function<void(UniqueFd connection, std::string caller)>;

  static absl::StatusOr<std::unique_ptr<UnixListener>> Start(const std::string& path,
                                                             std::optional<gid_t> group,
                                                             Handler handler);
  UnixListener(const UnixListener&) = delete;
  UnixListener& operator=(const UnixListener&) = delete;
  // Removes the socket.
  ~UnixListener();

 private:
  UnixListener(std::string path, UniqueFd socket, Handler handler);
  void Accept();

  const std::string path_;
  const UniqueFd socket_;
  const Handler handler_;
  std::thread thread_;
};

}  // namespace gpupart
