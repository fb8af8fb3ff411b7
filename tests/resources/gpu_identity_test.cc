#include "gpupart/resources/gpu/identity.h"
#include "support/boards.h"
#include "support/status_matchers.h"

namespace gpupart::testing {
namespace {

using Modules = std::map<PciAddress, uint32_t>;

// H100s, each given as a bus and a serial number.
Topology Board(const std::vector<std::pair<std::string, std::string>>& gpus) {
  std::vector<PciFunction> functions;
  functions.reserve(gpus.size());
  for (const auto& [bus, serial] : gpus) {
    functions.push_back({.address = Pci(bus),
                         .vendor_id = kVendorNvidia,
                         .device_id = 0x2330,
                         .class_code = 0x030200,
                         .capabilities = {.serial = serial}});
  }
  return {functions, {}, {.fabric_mode = FabricMode::kShared}};
}

// NVML gave module ids 2 and 1 in the first boot, and sees nothing in the second.
Modules AfterReboot(const Topology& before, const Topology& after, const Modules& configured = {}) {
  GpuNotes notes = AlignNotes({}, before, "first");
  for (GpuNote& note : notes.gpus) {
    note.module_id = &note == &notes.gpus[0] ? 2 : 1;
    note.module_source = GpuNote::Source::kNvml;
  }
  return ResolveModules(AlignNotes(notes, after, "second"), after, configured).ids;
}

TEST(ModuleMap, OutlivesARebootOnlyWhereTheSlotIsProvablyTheSame) {
  const Modules both = {{Pci("10"), 2}, {Pci("20"), 1}};
  const Topology named = Board({{"10", "a"}, {"20", "b"}});
  const Topology anonymous = Board({{"10", ""}, {"20", ""}});
  EXPECT_EQ(AfterReboot(named, named), both);
  EXPECT_EQ(AfterReboot(anonymous, anonymous), both);
  EXPECT_EQ(AfterReboot(named, Board({{"10", "new"}, {"20", "b"}})), both);
  EXPECT_EQ(AfterReboot(named, Board({{"20", "b"}})), (Modules{{Pci("20"), 1}}));
  EXPECT_EQ(AfterReboot(named, Board({{"10", "b"}, {"20", "a"}})), Modules());
  EXPECT_EQ(AfterReboot(anonymous, Board({{"20", ""}, {"30", ""}})), Modules());
}

TEST(ModuleMap, TheConfigOutranksAnEarlierBootUnlessItIsForOtherAddresses) {
  const Topology board = Board({{"10", "a"}, {"20", "b"}});
  const Modules swapped = {{Pci("10"), 1}, {Pci("20"), 2}};
  EXPECT_EQ(AfterReboot(board, board, swapped), swapped);
  EXPECT_EQ(AfterReboot(board, Board({{"20", "a"}, {"30", "b"}}), swapped), Modules());
}

TEST(ModuleMap, GpusThatClaimOneIdBothLoseIt) {
  const Topology board = Board({{"10", "a"}, {"20", "b"}});
  EXPECT_EQ(AfterReboot(board, board, {{Pci("10"), 1}}), Modules());
}

TEST(ModuleMap, AServiceVmsAddressesAreNotTakenForTheHosts) {
  const Topology board = Board({{"10", "a"}, {"20", "b"}});
  GpuNotes notes = AlignNotes({}, board, "boot");
  LearnFromFabric(notes, board, {{Pci("10"), {1}}, {Pci("05"), {2}}});
  EXPECT_EQ(ResolveModules(notes, board, {}).ids, Modules());
}

TEST(PartIdentity, ASerialNumberThatGpusShareIdentifiesNone) {
  EXPECT_EQ(AlignNotes({}, Board({{"10", "same"}, {"20", "same"}}), "boot").gpus[0].part.serial,
            "");
}

}  // namespace
}  // namespace gpupart::testing
