// NIC pairing on generated hosts.

#include "gpupart/allocator/pairing.h"

#include <random>

#include "support/status_matchers.h"

namespace gpupart::testing {
namespace {

// Two NUMA nodes of two switches, each with up to two GPUs and three NICs, and a spare NIC or none.
Topology RandomHost(std::mt19937& random) {
  std::vector<PciFunction> functions;
  const auto add = [&](uint16_t vendor, uint32_t class_id, std::optional<PciAddress> parent,
                       int root) {
    const int index = static_cast<int>(functions.size()) + 1;
    functions.push_back(
        {.address = {0, static_cast<uint8_t>(index), 0, 0},
         .parent = parent,
         .root_bus = std::to_string(root),
         .vendor_id = vendor,
         .class_code = class_id << 8,
         .numa_node = root / 3,
         .iommu_group = index,
         .can_reset = true,
         .capabilities = {class_id == 0x0604 ? PortType::kSwitchUpstream : PortType::kNone, true}});
    return functions.back().address;
  };
  for (const int root : {0, 1, 3, 4}) {
    const PciAddress above = add(0, 0x0604, std::nullopt, root);
    for (size_t left = random() % 3; left > 0; --left) add(kVendorNvidia, 0x0302, above, root);
    for (size_t left = random() % 4; left > 0; --left) add(kVendorMellanox, 0x0207, above, root);
  }
  if (random() % 2 == 0) add(kVendorMellanox, 0x0207, std::nullopt, 2);
  return {functions, {}, {}};
}

// For each switch, how many of its free GPUs could still get a NIC of that switch.
std::map<Location, int> OwnNicsLeft(const Supply& supply) {
  std::map<Location, int> gpus;
  std::map<Location, int> nics;
  for (size_t index = 0; index < supply.topology->units().size(); ++index) {
    const Unit& unit = supply.topology->units()[index];
    if (!supply.obstacles.contains(index)) ++(unit.gpus.empty() ? nics : gpus)[unit.location];
  }
  for (auto& [location, count] : gpus) count = std::min(count, nics[location]);
  return gpus;
}

TEST(Pairing, NoRequestCostsAnotherGpuItsOwnNicOrPassesOverANearOne) {
  std::mt19937 random(1);
  int granted = 0;
  int far = 0;
  int refused = 0;
  for (int round = 0; round < 400; ++round) {
    const Topology host = RandomHost(random);
    Supply supply{&host};
    for (int call = 0; call < 5; ++call) {
      const auto count = static_cast<uint32_t>(1 + random() % 2);
      const auto per_gpu = static_cast<uint32_t>(1 + random() % 4 / 3);
      const absl::StatusOr<Choice> choice = ChooseWithSurroundings(supply, {count}, {per_gpu});
      refused += !choice.ok() && Choose(supply, {count}).ok();
      if (!choice.ok()) continue;
      ++granted;
      ASSERT_EQ(choice->nics.size(), count * per_gpu);
      const std::map<Location, int> before = OwnNicsLeft(supply);
      std::map<Location, int> taken;
      std::map<Location, int> near;
      for (const size_t unit : choice->units) {
        ASSERT_TRUE(supply.obstacles.emplace(unit, Obstacle{Obstacle::kAllocated}).second);
        ++taken[host.units()[unit].location];
      }
      for (const NicPair& pair : choice->nics) {
        ASSERT_TRUE(supply.obstacles.emplace(*host.UnitOf(pair.nic), Obstacle{Obstacle::kAllocated})
                        .second);
        const Location location = host.LocationOf(pair.gpu);
        ++(location == host.LocationOf(pair.nic) ? near[location] : far);
      }
      std::map<Location, int> after = OwnNicsLeft(supply);
      for (const auto& [location, own] : before) {
        ASSERT_GE(after[location], own - taken[location]) << "round " << round;
        ASSERT_GE(near[location], std::min(own, taken[location])) << "round " << round;
      }
    }
  }
  EXPECT_GT(granted, 500);
  EXPECT_GT(far, 50);
  EXPECT_GT(refused, 50);
}

}  // namespace
}  // namespace gpupart::testing
