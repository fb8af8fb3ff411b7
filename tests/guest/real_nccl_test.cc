// What NCCL's own topology code makes of the file, for allocations that the daemon has chosen.

#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include "gpupart/base/files.h"
#include "gpupart/sim/machine.h"
#include "hosts.h"
#include "support/daemon_fixture.h"

namespace gpupart::testing {
namespace {

// By a GPU's address and a NIC's or "cpu": the rest of the probe's line.
using NcclPaths = std::map<std::pair<std::string, std::string>, std::string>;

// NCCL counts 3 GB/s for a lane at 32 GT/s.
double NcclBandwidth(const Device& device) {
  return device.link_speed_gts * device.link_width * 3 / 32;
}

class RealNcclTest : public DaemonFixture, public ::testing::WithParamInterface<std::string> {
 protected:
  void SetUp() override {
    const char* library = getenv("GPUPART_NCCL");
    if (library == nullptr || !PathExists(library))
      GTEST_SKIP() << "needs NCCL's library in GPUPART_NCCL";
    library_ = library;
  }

  NcclPaths Probe(const std::string& file) const {
    const Finished run = RunProgram({"python3", SourcePath("tests/guest/nccl_probe.py"), library_,
                                     daemon_->dir().Write("nccl.xml", file)});
    EXPECT_EQ(run.exit_code, 0) << run.err;
    NcclPaths paths;
    for (const std::string& line : Lines(run.out)) {
      const std::vector<std::string> words = absl::StrSplit(line, absl::MaxSplits(' ', 2));
      paths[{words.at(0), words.at(1)}] = words.at(2);
    }
    return paths;
  }

  std::string Render(const std::string& request) const {
    return client()
        .Ask<v1::RenderGuestResponse>("allocation_id: 'vm' " + request)
        .value()
        .content();
  }

  // By the host's address. Both hypervisors number the devices in the order of their arguments.
  std::map<std::string, std::string> AddressesInGuest(const std::string& file) const {
    const std::vector<std::string> in_guest = Select(file, "//pci[not(pci)]/@busid");
    std::map<std::string, std::string> addresses;
    for (const std::string& line : Lines(Render("format: GUEST_FORMAT_QEMU"))) {
      if (!line.starts_with("vfio-pci,host=")) continue;
      const std::string& place = in_guest.at(addresses.size());
      addresses[line.substr(line.find('=') + 1, sizeof "0000:00:00.0" - 1)] = place;
    }
    return addresses;
  }

  void ExpectEachGpuBesideItsNic(const Topology& host, const v1::Allocation& allocation,
                                 std::string file) const {
    // RCCL is NCCL with another number for the file's version.
    const bool amd = host.At(GpusOf(allocation).front()).vendor_id == kVendorAmd;
    EXPECT_THAT(Select(file, "/system/@version"), ElementsAre(amd ? "2" : "1"));
    file = absl::StrReplaceAll(
        file, {{"version=\"2\"", "version=\"1\""}, {"\"0x120000\"", "\"0x030200\""}});
    NcclPaths paths = Probe(file);
    std::map<std::string, std::string> in_guest = AddressesInGuest(file);
    for (const v1::NicPair& pair : allocation.nic_pairs()) {
      SCOPED_TRACE(pair.gpu_address());
      const Device& gpu = host.At(Pci(pair.gpu_address()));
      const double link =
          std::min(NcclBandwidth(gpu), NcclBandwidth(host.At(Pci(pair.nic_address()))));
      const std::string& own = in_guest[pair.gpu_address()];
      EXPECT_EQ(paths[std::pair(own, in_guest[pair.nic_address()])],
                absl::StrCat("PIX ", link, ".0 on"));
      const double uplink =
          std::min(NcclBandwidth(gpu), NcclBandwidth(*host.SwitchesAbove(gpu).front()));
      EXPECT_EQ(paths[std::pair(own, "cpu")], absl::StrCat("PHB ", uplink, ".0"));
    }
  }

  std::string library_;
};

TEST_P(RealNcclTest, EachGpuIsUnderOneSwitchWithItsNicAtTheHostsSpeed) {
  Start(GetParam(), R"("network": {"isolated_elsewhere": true})");
  const Topology host = SimulatedHost(GetParam());
  int sizes = 0;
  for (const v1::Host shown = client().Host(); const v1::Capacity& size : shown.capacity()) {
    SCOPED_TRACE(size.gpu_count());
    const auto allocation = client().Allocate(
        "vm", absl::StrCat("gpus {count: ", size.gpu_count(), "} nics {per_gpu: 1}"));
    if (!allocation.ok()) continue;
    ++sizes;
    for (const char* hypervisor : {"", " for_cloud_hypervisor: true"}) {
      ExpectEachGpuBesideItsNic(host, *allocation,
                                Render(absl::StrCat("format: GUEST_FORMAT_NCCL", hypervisor)));
    }
    ASSERT_OK(client().Release("vm"));
  }
  EXPECT_GE(sizes, 4);
}

INSTANTIATE_TEST_SUITE_P(Profiles, RealNcclTest, ::testing::ValuesIn(sim::ProfileNames()),
                         [](const auto& each) {
                           return absl::StrReplaceAll(each.param, {{"-", "_"}});
                         });

using FlatNcclTest = RealNcclTest;

TEST_F(FlatNcclTest, WithoutASwitchGpuDirectIsOff) {
  Build("hgx-h100");
  Restart();
  const std::string link = R"( link_speed="32.0 GT/s PCIe" link_width="16"/>)";
  const NcclPaths paths =
      Probe(R"(<system version="1"><cpu numaid="0"><pci busid="0001:00:01.0" class="0x030200")" +
            link + R"(<pci busid="0001:00:02.0" class="0x020000")" + link + "</cpu></system>");
  EXPECT_THAT(paths.at({"0001:00:01.0", "0001:00:02.0"}), ::testing::MatchesRegex("PHB .* off"));
}

}  // namespace
}  // namespace gpupart::testing
