#include "gpupart/resources/nvidia/registers.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <chrono>
#include <thread>

#include "gpupart/base/clock.h"
#include "gpupart/base/status.h"

namespace gpupart {
namespace {

constexpr uint64_t kRegisterBytes = 16 << 20;

enum class Chip { kAda, kHopper, kBlackwell };

std::optional<Chip> ChipOf(uint16_t device_id) {
  constexpr uint16_t kAdaIds[] = {0x26b5, 0x26b7, 0x26b8, 0x26b9, 0x26ba, 0x27b6, 0x27b8};
  constexpr std::pair<uint16_t, uint16_t> kBlackwellIds[] = {
      {0x2900, 0x29ff}, {0x2b80, 0x2c7f}, {0x2d00, 0x2dff}, {0x2f00, 0x2f7f}, {0x3180, 0x327f}};
  if (std::ranges::count(kAdaIds, device_id) > 0) return Chip::kAda;
  if (device_id >= 0x22f0 && device_id < 0x2380) return Chip::kHopper;
  for (const auto& [first, last] : kBlackwellIds) {
    if (device_id >= first && device_id <= last) return Chip::kBlackwell;
  }
  return std::nullopt;
}

// Says what the register read instead of `wanted`; empty once it has read that.
absl::StatusOr<std::string> AwaitRegister(const RegisterReader& read, uint32_t offset,
                                          uint32_t wanted, int seconds) {
  const Instant deadline = Clock::now() + std::chrono::seconds(seconds);
  while (true) {
    ASSIGN_OR_RETURN(const uint32_t value, read(offset));
    if (value == wanted) return "";
    if (Clock::now() >= deadline)
      return absl::StrFormat("register %#x read %#x and not %#x for %d s", offset, value, wanted,
                             seconds);
    std::this_thread::sleep_for(Milliseconds(10));
  }
}

}  // namespace

bool HasKnownRegisters(uint16_t device_id) { return ChipOf(device_id).has_value(); }

absl::StatusOr<RegisterReading> ReadGpuRegisters(Kernel& kernel, const PciAddress& gpu,
                                                 uint16_t device_id) {
  const Chip chip = ChipOf(device_id).value();
  const bool blackwell = chip == Chip::kBlackwell;
  const absl::StatusOr<RegisterReader> read = kernel.OpenRegisters(gpu, kRegisterBytes);
  if (!read.ok()) return RegisterReading{std::string(read.status().message())};

  // Blackwell reads as all ones for up to 5 s more, while its firewall is up.
  ASSIGN_OR_RETURN(const std::string boot,
                   chip == Chip::kAda ? AwaitRegister(*read, 0x118234, 0x3ff, 5)
                                      : AwaitRegister(*read, 0x200bc, 0xff, blackwell ? 15 : 5));
  if (!boot.empty()) return RegisterReading{"its firmware was not seen to boot: " + boot};
  RegisterReading reading;
  ASSIGN_OR_RETURN(reading.doubt, AwaitRegister(*read, blackwell ? 0x8a004c : 0x100b20, 1, 5));
  if (chip == Chip::kAda) return reading;

  ASSIGN_OR_RETURN(const uint32_t modes, (*read)(blackwell ? 0x590 : 0x1182cc));
  // The GPU answers so for a register that it will not show.
  if (modes >> 16 == 0xbadf || modes == UINT32_MAX) return reading;
  constexpr const char* kConfidential[] = {"off", "on", "invalid", "devtools"};
  reading.modes["cc"] = kConfidential[modes & 3];
  reading.modes[blackwell ? "bar0_firewall" : "ppcie"] =
      (modes & (blackwell ? 0x4 : 0x20)) != 0 ? "on" : "off";
  return reading;
}

}  // namespace gpupart
