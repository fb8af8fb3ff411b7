#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "gpupart/base/pci_address.h"
#include "gpupart/resources/kernel/kernel.h"

namespace gpupart::conformance {

// InfiniBand, or Ethernet with its embedded switch in that mode.
enum class NicKind { kInfiniBand, kLegacy, kSwitchdev, kNotOwned };
inline constexpr char kNicInterface[] = "labnic0";
inline constexpr uint64_t kNicGuid = 0x0002c90300000021;

// A kernel with the devices of lab/devices.h, and the ways of using them that are not the daemon's.
class Bed {
 public:
  virtual ~Bed() = default;

  virtual Kernel& kernel() = 0;

  // Each holds the GPU until what it returns is closed.
  virtual absl::StatusOr<std::vector<UniqueFd>> StartVm(const PciAddress& gpu) = 0;
  virtual absl::StatusOr<UniqueFd> OpenOnHost(const PciAddress& gpu) = 0;

  // The sysfs folder, without the root, of a mediated device type with several instances free.
  virtual absl::StatusOr<std::string> MdevType() = 0;

  // For as long as the bed lasts: a GPU that offers mediated devices itself, and
  // lab::kSriovFunction as an Intel GPU.
  virtual absl::StatusOr<PciAddress> MdevGpu() = 0;
  virtual absl::Status MakeSriovGpu() = 0;

  // For as long as the bed lasts: lab::kSriovFunction as an RDMA NIC. The last two kinds can
  // only follow kLegacy, and keep its VFs.
  virtual absl::Status MakeNic(NicKind kind) = 0;
  // What that NIC's driver holds for VF 1, learnt without the Kernel.
  virtual VfConfig SecondVf() = 0;
};

// Each test program links one definition: the simulator's or the real kernel's.
absl::StatusOr<std::unique_ptr<Bed>> MakeBed();

}  // namespace gpupart::conformance
