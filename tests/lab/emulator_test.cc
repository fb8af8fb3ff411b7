// The lab's own footing. With a thread for each emulated CPU, QEMU crashes in this test.

#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "gpupart/base/files.h"
#include "lab/guest_devices.h"
#include "support/status_matchers.h"

namespace gpupart::lab {
namespace {

void RunOnlyOn(int cpu) {
  cpu_set_t set;
  CPU_ZERO(&set);
  CPU_SET(cpu, &set);
  ASSERT_EQ(sched_setaffinity(0, sizeof set, &set), 0);
}

TEST(Emulator, ADeviceCanBeReadWhileAnotherCpuChangesTheMemoryMap) {
  constexpr off_t kCommandRegister = 4;
  constexpr size_t kBarBytes = 16384;
  constexpr size_t kWordInTheLastPage = 3072;
  // The root port of the first two GPUs, and the NVSwitch whose BAR lies above all others.
  const UniqueFd port = OpenFile(SysfsPath({0, 0x40}, "config"), O_RDWR).value();
  const UniqueFd bar = OpenFile(SysfsPath({0, 0x01}, "resource4"), O_RDWR | O_SYNC).value();
  void* mapped = mmap(nullptr, kBarBytes, PROT_READ, MAP_SHARED, bar.get(), 0);
  ASSERT_NE(mapped, MAP_FAILED);
  const volatile uint32_t& word = static_cast<uint32_t*>(mapped)[kWordInTheLastPage];
  const uint32_t expected = word;

  std::atomic<bool> done = false;
  int wrong_reads = 0;
  std::jthread reader([&] {
    RunOnlyOn(1);
    while (!done) wrong_reads += word != expected ? 1 : 0;
  });
  std::jthread([&] {
    RunOnlyOn(0);
    uint16_t command = 0;
    EXPECT_EQ(pread(port.get(), &command, sizeof command, kCommandRegister), 2);
    for (int turn = 0; turn < 300; ++turn) {
      for (const uint16_t value : {uint16_t{0}, command})
        EXPECT_EQ(pwrite(port.get(), &value, sizeof value, kCommandRegister), 2);
    }
  }).join();
  done = true;
  reader.join();
  EXPECT_EQ(wrong_reads, 0);
  munmap(mapped, kBarBytes);
}

}  // namespace
}  // namespace gpupart::lab
