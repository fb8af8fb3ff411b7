// Discovery against public captures of real machines, which are not part of the project.

#include <absl/strings/str_split.h>

#include <regex>

#include "gpupart/base/files.h"
#include "gpupart/resources/pci/discovery.h"
#include "support/boards.h"
#include "support/process.h"
#include "support/status_matchers.h"
#include "support/test_files.h"

namespace gpupart::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

class Capture : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!PathExists(ReferenceDataPath("captures"))) {
      GTEST_SKIP() << "there are no captures in " << ReferenceDataPath("");
    }
  }

  void Run(const std::vector<std::string>& command, const std::string& root) {
    const Finished result = RunProgram(command);
    ASSERT_EQ(result.exit_code, 0) << result.err;
    host_ = Discover({root});
  }
  void Convert(const std::string& path) {
    Run({ReferenceDataPath("tools/capture-to-sysfs"), path, dir_ / "root"}, dir_ / "root");
  }
  void Load(const std::string& name) { Convert(ReferenceDataPath("captures/" + name)); }
  void Unpack(const std::string& name, const std::string& folder) {
    Run({"tar", "--no-same-owner", "-xf", ReferenceDataPath("captures/" + name), "-C", dir_.path()},
        dir_ / folder);
  }

  // An lspci hex dump: a heading with the address, then lines of "offset: byte byte ...".
  void LoadDump(const std::string& name) {
    std::map<std::string, std::string> spaces;
    std::string address;
    const std::string text = ReadFile(ReferenceDataPath("captures/" + name)).value();
    for (absl::string_view line : absl::StrSplit(text, '\n')) {
      const std::vector<std::string> words = absl::StrSplit(line, ' ');
      if (line.empty() || line[0] == '\t') continue;
      if (PciAddress::Parse(words[0]).ok()) address = Pci(words[0]).ToString();
      for (size_t index = 1; words[0].ends_with(':') && index < words.size(); ++index) {
        spaces[address] += static_cast<char>(std::stoi(words[index], nullptr, 16));
      }
    }
    for (const auto& [function, space] : spaces) {
      dir_.Write("sys/bus/pci/devices/" + function + "/config", space);
    }
    host_ = Discover({dir_.path()});
  }

  std::vector<PciAddress> Of(DeviceKind kind) const { return host_->AddressesOf(kind); }
  std::vector<PciAddress> GpusOn(int node) const {
    std::vector<PciAddress> gpus = Of(DeviceKind::kGpu);
    std::erase_if(gpus, [&](const PciAddress& gpu) { return host_->At(gpu).numa_node != node; });
    return gpus;
  }
  int Apart(const std::string& a, const std::string& b) const {
    return Distance(host_->LocationOf(Pci(a)), host_->LocationOf(Pci(b)));
  }
  // The devices of a kind that share a tree of switches with the GPU.
  std::vector<PciAddress> Beside(const std::string& gpu, DeviceKind kind) const {
    std::vector<PciAddress> found = Of(kind);
    std::erase_if(found, [&](const PciAddress& each) { return Apart(gpu, each.ToString()) > 1; });
    return found;
  }
  const Device& At(const std::string& address) const { return host_->At(Pci(address)); }

  TempDir dir_;
  std::optional<Topology> host_;
};

TEST_F(Capture, DellHgxH100) {
  ASSERT_NO_FATAL_FAILURE(Load("dell-hgx-h100-8gpu.lspci-vvv.txt"));
  EXPECT_EQ(host_->devices().size(), 517);
  EXPECT_EQ(std::count_if(host_->devices().begin(), host_->devices().end(),
                          [](const Device& device) { return device.class_id() == 0x0604; }),
            59);
  EXPECT_EQ(Of(DeviceKind::kGpu).size(), 8);
  EXPECT_EQ(GpusOn(0), Pcis("19 3b 4c 5d"));
  EXPECT_EQ(GpusOn(1), Pcis("9b bb cb db"));
  EXPECT_EQ(Of(DeviceKind::kNvSwitch), Pcis("83 84 85 86"));
  EXPECT_EQ(At("83").numa_node, 1);
  EXPECT_EQ(host_->fabric_mode(), FabricMode::kShared);
  EXPECT_EQ(host_->board_generation(), HgxGeneration::kHopper);
  EXPECT_EQ(At("03").kind, DeviceKind::kOther);
  EXPECT_EQ(At("19").model, "H100 SXM5 80GB");
  ASSERT_EQ(At("19").bars.size(), 3);
  EXPECT_EQ(At("19").bars[1].size, uint64_t{128} << 30);
  EXPECT_EQ(Beside("19", DeviceKind::kNic), Pcis("1a 1b 1b:00.1"));
  EXPECT_EQ(Beside("9b", DeviceKind::kNic), Pcis("9c 9d 9d:00.1"));
  for (const char* pair : {"3b 3c", "4c 4d", "5d 5e", "bb bc", "cb cc", "db dc"}) {
    const std::string gpu = Pcis(pair)[0].ToString();
    EXPECT_THAT(Beside(gpu, DeviceKind::kNic), ElementsAre(Pcis(pair)[1]));
    EXPECT_THAT(Beside(gpu, DeviceKind::kGpu), ElementsAre(Pcis(pair)[0]));
  }
  // The converted tree has no extended configuration space, which must not read as "no ACS".
  EXPECT_FALSE(At("19").capabilities.extended_known);
  for (const Unit& unit : host_->gpu_units()) EXPECT_THAT(unit.blockers, IsEmpty());
}

TEST_F(Capture, Dgx2) {
  ASSERT_NO_FATAL_FAILURE(Load("nvidiaDGX2.xml"));
  EXPECT_EQ(GpusOn(0), Pcis("34 36 39 3b 57 59 5c 5e"));
  EXPECT_EQ(GpusOn(1), Pcis("b7 b9 bc be e0 e2 e5 e7"));
  EXPECT_EQ(Of(DeviceKind::kNvSwitch).size(), 11);
  EXPECT_THAT(
      (std::vector{Apart("34", "36"), Apart("34", "39"), Apart("34", "57"), Apart("34", "b7")}),
      ElementsAre(0, 1, 3, 4));
  EXPECT_EQ(host_->LocationOf(Pci("34"))[2], "0000:2c:00.0");
}

TEST_F(Capture, Power9WithSparseNodesAndManyDomains) {
  ASSERT_NO_FATAL_FAILURE(Load("lassen-power9-4x-v100.xml"));
  EXPECT_EQ(GpusOn(0), Pcis("0004:04:00.0 0004:05:00.0"));
  EXPECT_EQ(GpusOn(8), Pcis("0035:03:00.0 0035:04:00.0"));
  ASSERT_EQ(host_->numa_nodes().size(), 2);
  EXPECT_EQ(host_->numa_nodes()[1].id, 8);
  EXPECT_EQ(Apart("0004:04:00.0", "0004:05:00.0"), 0);
  EXPECT_EQ(At("0003:01:00.1").kind, DeviceKind::kNic);
  EXPECT_GT(Apart("0004:04:00.0", "0003:01:00.0"), 1);
  EXPECT_EQ(host_->fabric_mode(), FabricMode::kNone);
}

TEST_F(Capture, AmdMi250x) {
  ASSERT_NO_FATAL_FAILURE(Load("tioga-4x-mi250x.xml"));
  EXPECT_THAT((std::vector{GpusOn(0), GpusOn(1), GpusOn(2), GpusOn(3)}),
              ElementsAre(Pcis("d1 d6"), Pcis("c9 ce"), Pcis("d9 de"), Pcis("c1 c6")));
  EXPECT_THAT(
      (std::vector{Apart("d5", "d6"), Apart("cd", "ce"), Apart("dd", "de"), Apart("c5", "c6")}),
      Each(2));
  EXPECT_EQ(Of(DeviceKind::kStorage).size(), 16);
}

TEST_F(Capture, AwsP5) {
  ASSERT_NO_FATAL_FAILURE(Load("aws-p5-8x-h100.xml"));
  EXPECT_EQ(host_->devices().size(), 179);
  EXPECT_EQ(GpusOn(0), Pcis("53 64 75 86"));
  EXPECT_EQ(GpusOn(1), Pcis("97 a8 b9 ca"));
  for (const PciAddress& gpu : Of(DeviceKind::kGpu)) {
    EXPECT_EQ(Beside(gpu.ToString(), DeviceKind::kNic).size(), 8);
    EXPECT_EQ(Beside(gpu.ToString(), DeviceKind::kStorage).size(), 1);
  }
  EXPECT_EQ(host_->fabric_mode(), FabricMode::kNone);
}

TEST_F(Capture, AwsP6) {
  ASSERT_NO_FATAL_FAILURE(Load("aws-p6-8x-b200.xml"));
  EXPECT_EQ(GpusOn(0), Pcis("51 52 62 63"));
  EXPECT_EQ(GpusOn(1), Pcis("75 76 86 87"));
  EXPECT_EQ(Beside("51", DeviceKind::kGpu), Pcis("51 52"));
  EXPECT_THAT(
      (std::vector{Apart("51", "4f"), Apart("62", "61"), Apart("75", "73"), Apart("87", "85")}),
      Each(0));
  EXPECT_EQ(At("51").model, "B200");
  EXPECT_THAT(Of(DeviceKind::kNvSwitch), IsEmpty());
  EXPECT_EQ(host_->fabric_mode(), FabricMode::kShared);
}

TEST_F(Capture, AwsP4dWithNoBridges) {
  ASSERT_NO_FATAL_FAILURE(Load("aws-p4d-8x-a100-flat.xml"));
  EXPECT_EQ(GpusOn(0), Pcis("10:1c.0 10:1d.0 20:1c.0 20:1d.0"));
  EXPECT_EQ(GpusOn(1), Pcis("90:1c.0 90:1d.0 a0:1c.0 a0:1d.0"));
  EXPECT_EQ(At("10:1c.0").parent, std::nullopt);
  EXPECT_EQ(Apart("10:1c.0", "10:1b.0"), 2);
  EXPECT_EQ(host_->gpu_units().size(), 8);
}

// The file is a hint for NCCL with invented switches, so only its endpoints are laid out.
TEST_F(Capture, AzureWithADomainForEachDevice) {
  const std::string hint = ReadFile(ReferenceDataPath("captures/azure-ndv5.xml")).value();
  const std::regex element(R"re(numaid="(\d)"|busid="(0\w+:00:00.0)" class="0x(\w{4}))re");
  std::string description;
  std::string node;
  for (std::sregex_iterator match(hint.begin(), hint.end(), element), end; match != end; ++match) {
    if ((*match)[1].matched) {
      node = match->str(1);
    } else {
      absl::StrAppend(&description, match->str(2), " ", match->str(3),
                      match->str(3) == "0302" ? " 10de:2330" : " 15b3:101e", " numa=", node, "\n");
    }
  }
  ASSERT_NO_FATAL_FAILURE(Convert(dir_.Write("azure.pci", description)));
  EXPECT_EQ(GpusOn(0), Pcis("1:00:00.0 2:00:00.0 3:00:00.0 8:00:00.0"));
  EXPECT_EQ(GpusOn(1), Pcis("9:00:00.0 a:00:00.0 b:00:00.0 c:00:00.0"));
  EXPECT_EQ(Of(DeviceKind::kNic).size(), 8);
  EXPECT_EQ(host_->gpu_units().size(), 8);
}

TEST_F(Capture, FiveDigitDomain) {
  ASSERT_NO_FATAL_FAILURE(Unpack("pci-domain-10000.tar.bz2", "2pa-pcidomain32bits"));
  EXPECT_EQ(host_->devices().size(), 9);
  EXPECT_EQ(At("10000:00:04.0").numa_node, -1);
  EXPECT_THAT(Of(DeviceKind::kGpu), IsEmpty());
  EXPECT_THAT(host_->groups(), IsEmpty());
}

TEST_F(Capture, GuestWithAP100AndNoConfigSpace) {
  ASSERT_NO_FATAL_FAILURE(Unpack("ghw-vm-p100.tar.gz", "."));
  EXPECT_EQ(host_->devices().size(), 29);
  EXPECT_EQ(Of(DeviceKind::kGpu), Pcis("06"));
  EXPECT_EQ(At("06").numa_node, -1);
  EXPECT_TRUE(MatchesModel(At("06"), "P100"));
  EXPECT_EQ(At("06").blockers.at(0).cause, Blocker::kNoIommu);
}

TEST_F(Capture, AcsOfARealRootPort) {
  LoadDump("cap-aer-root");
  const Capabilities& port = At("00:02.0").capabilities;
  EXPECT_EQ(port.port_type, PortType::kRoot);
  EXPECT_EQ(port.acs.value().control, 0x1f);
  EXPECT_EQ(port.acs.value().capability & 0x40, 0);
  EXPECT_TRUE(At("03").capabilities.extended_known);
  EXPECT_FALSE(At("03").capabilities.acs);
}

TEST_F(Capture, AtsOfARealGpu) {
  LoadDump("cap-rebar");
  EXPECT_EQ(At("09").capabilities.ats_enabled, true);
}

TEST_F(Capture, SriovOfARealNic) {
  LoadDump("cap-pcie-2");
  EXPECT_EQ(At("01").total_vfs, 8);
  EXPECT_EQ(At("01").enabled_vfs, 1);
  EXPECT_THAT(At("01").capabilities.serial, ::testing::StartsWith("00-1b-21-ff-ff"));
}

}  // namespace
}  // namespace gpupart::testing
