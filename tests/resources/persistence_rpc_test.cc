#include <arpa/inet.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cerrno>
#include <random>
#include <thread>

#include "gpupart/base/files.h"
#include "gpupart/resources/kernel/kernel.h"
#include "support/status_matchers.h"
#include "support/test_files.h"

namespace gpupart::testing {
namespace {

TEST(PersistenceRpc, ADamagedReplyGivesAnErrorOrItsOwnWords) {
  const TempDir dir;
  ASSERT_OK(MakeDirectories(dir / "run/nvidia-persistenced"));
  sockaddr_un address{.sun_family = AF_UNIX};
  (dir / "run/nvidia-persistenced/socket").copy(address.sun_path, sizeof address.sun_path - 1);
  const UniqueFd server(socket(AF_UNIX, SOCK_STREAM, 0));
  ASSERT_EQ(bind(server.get(), reinterpret_cast<sockaddr*>(&address), sizeof address), 0);
  const auto kernel = MakeLinuxKernel(dir / ".");
  EXPECT_EQ(ErrnoOf(kernel->CallPersistenceDaemon(2, {}).status()), ECONNREFUSED);
  ASSERT_EQ(listen(server.get(), 1), 0);

  const std::vector<uint32_t> good = {0x80000020, 1, 1, 0, 0, 0, 0, 0, 1};
  std::mt19937 random(1);
  for (int round = 0; round < 300; ++round) {
    std::vector<uint32_t> reply = good;
    const size_t damaged = random() % reply.size();
    reply[damaged] ^= 1U << (4 + random() % 28);
    const size_t bytes = round % 3 == 0 ? random() % 36 : 36;
    const std::jthread daemon([&] {
      const UniqueFd client(accept(server.get(), nullptr, nullptr));
      char call[256];
      recv(client.get(), call, sizeof call, 0);
      std::vector<uint32_t> wire = reply;
      for (uint32_t& word : wire) word = htonl(word);
      send(client.get(), wire.data(), bytes, MSG_NOSIGNAL);
    });
    const auto result = kernel->CallPersistenceDaemon(2, {0, 0, 0, 0});
    if (bytes == 36 && damaged >= 7) {
      EXPECT_THAT(result.value(), ::testing::ElementsAre(reply[7], reply[8]));
    } else {
      EXPECT_EQ(ErrnoOf(result.status()), EPROTO) << round;
    }
  }
}

}  // namespace
}  // namespace gpupart::testing
