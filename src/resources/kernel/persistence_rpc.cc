#include <arpa/inet.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <cerrno>
#include <span>

#include "gpupart/base/unique_fd.h"
#include "linux_calls.h"

namespace gpupart {
namespace {

constexpr uint32_t kLastFragment = 0x80000000;
constexpr uint32_t kCallId = 1;
constexpr uint32_t kRpcVersion = 2;
constexpr uint32_t kPersistenceProgram = 35006;
constexpr uint32_t kProgramVersion = 1;
// Our id, "reply", "accepted", an empty verifier, "success".
constexpr uint32_t kAcceptedHeader[] = {kCallId, 1, 0, 0, 0, 0};
constexpr size_t kMostReplyWords = 16;

bool ReceiveWords(int socket, std::span<uint32_t> words) {
  const ssize_t count =
      TEMP_FAILURE_RETRY(recv(socket, words.data(), words.size_bytes(), MSG_WAITALL));
  std::ranges::transform(words, words.begin(), ntohl);
  return count == static_cast<ssize_t>(words.size_bytes());
}

}  // namespace

absl::StatusOr<std::vector<uint32_t>> CallPersistenceSocket(
    const std::string& path, uint32_t procedure, const std::vector<uint32_t>& arguments) {
  const std::string what = "call nvidia-persistenced at " + path;
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.size() >= sizeof address.sun_path) return ErrnoError(ENOENT, what);
  path.copy(address.sun_path, path.size());
  const UniqueFd fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  // A stuck daemon is no fault of the GPU's, so this ends well before a helper's time limit.
  const timeval patience{.tv_sec = 20};
  for (const int direction : {SO_SNDTIMEO, SO_RCVTIMEO}) {
    setsockopt(fd.get(), SOL_SOCKET, direction, &patience, sizeof patience);
  }
  if (connect(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    return ErrnoError(errno, what);
  }

  // The daemon asks the kernel who is calling, so the credential and the verifier are empty.
  std::vector<uint32_t> call = {
      0, kCallId, 0, kRpcVersion, kPersistenceProgram, kProgramVersion, procedure, 0, 0, 0, 0};
  call.insert(call.end(), arguments.begin(), arguments.end());
  call[0] = kLastFragment | (call.size() - 1) * sizeof(uint32_t);
  std::ranges::transform(call, call.begin(), htonl);
  if (send(fd.get(), call.data(), call.size() * sizeof(uint32_t), MSG_NOSIGNAL) < 0) {
    return ErrnoError(errno, what);
  }

  uint32_t mark = 0;
  if (!ReceiveWords(fd.get(), {&mark, 1})) return ErrnoError(EPROTO, what);
  const size_t words = (mark ^ kLastFragment) / sizeof(uint32_t);
  constexpr size_t kHeaderWords = std::size(kAcceptedHeader);
  if (words <= kHeaderWords || words > kMostReplyWords) return ErrnoError(EPROTO, what);
  std::vector<uint32_t> reply(words);
  if (!ReceiveWords(fd.get(), reply) ||
      !std::ranges::equal(std::span(reply).first(kHeaderWords), kAcceptedHeader)) {
    return ErrnoError(EPROTO, what);
  }
  return std::vector(reply.begin() + kHeaderWords, reply.end());
}

}  // namespace gpupart
