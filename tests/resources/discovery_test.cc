#include "gpupart/resources/pci/discovery.h"

#include <filesystem>
#include <random>

#include "gpupart/base/files.h"
#include "gpupart/sim/machine.h"
#include "support/boards.h"
#include "support/status_matchers.h"
#include "support/test_files.h"

namespace gpupart::testing {
namespace {

class Discovery : public ::testing::Test {
 protected:
  Topology Boot(const std::string& description) {
    root_ = sim::Machine::Create(dir_ / std::to_string(++machines_), description).value().root();
    return Discover({root_});
  }

  static std::string Blockers(const Topology& host, const std::string& address) {
    std::string names;
    for (const Blocker& blocker : host.At(Pci(address)).blockers) names += blocker.Name();
    return names;
  }

  TempDir dir_;
  std::string root_;
  int machines_ = 0;
};

TEST_F(Discovery, GpusAreOfThreeVendorsAndNeverConsolesOrVfs) {
  const Topology host = Boot(R"(01:00.0 0302 10de:26b9 sriov=4:1 driver=nvidia
01:00.4 0302 10de:26b9 physfn=01:00.0
02:00.0 1200 1002:74a1
03:00.0 0380 8086:56c0
04:00.0 0300 1a03:2000
05:00.0 0300 1002:515e
06:00.0 1200 8086:7d1d
07:00.0 0302 10de:26b9 reset=none
)");
  EXPECT_EQ(host.AddressesOf(DeviceKind::kGpu), Pcis("01 02 03 07"));
  EXPECT_EQ(host.units()[0].functions, Pcis("01"));
  EXPECT_EQ(Blockers(host, "01"), "HAS_VFS");
  EXPECT_EQ(Blockers(host, "07"), "NO_RESET");
}

TEST_F(Discovery, AGpuThatLacksABarIsBlocked) {
  const Topology host = Boot(R"(01:00.0 0302 10de:20b5 bars=0:16M:32:np
02:00.0 0302 10de:20b5 bars=0:16M:32:np,3:32M
03:00.0 0302 10de:20b5 bars=1:128G,3:32M
04:00.0 1200 1002:74a1 bars=2:2M,5:2M:32:np
05:00.0 0302 10de:20b5 bars=0:16M:32:np,1:256M,3:32M
06:00.0 0302 10de:2330 bars=0:16M,2:128G,4:32M
07:00.0 0302 10de:2330 bars=0:16M,2:128G,4:32M
)");
  for (const char* gpu : {"01", "02", "03", "04"}) EXPECT_EQ(Blockers(host, gpu), "BAR_UNASSIGNED");
  for (const char* gpu : {"05", "06", "07"}) EXPECT_EQ(Blockers(host, gpu), "");

  // The kernel either forgets the BARs, or lists one as unset.
  ASSERT_OK(ReplaceFile(root_ + "/sys/bus/pci/devices/0000:06:00.0/resource", "0x0 0x0 0x0\n"));
  ASSERT_OK(ReplaceFile(root_ + "/sys/bus/pci/devices/0000:07:00.0/resource",
                        "0x1000000 0x1ffffff 0x14220c\n0 0 0\n0x0 0x1fffffffff 0x2014220c\n"));
  EXPECT_EQ(Blockers(Discover({root_}), "06"), "BAR_UNASSIGNED");
  EXPECT_EQ(Blockers(Discover({root_}), "07"), "BAR_UNASSIGNED");
}

TEST_F(Discovery, WhatVfioWouldRefuseIsBlocked) {
  const Topology host = Boot(R"(01:00.0 0302 10de:26b9 group=1
02:00.0 0302 10de:26b9 group=2
03:00.0 0b40 8086:37c8 group=2 driver=none
)");
  EXPECT_EQ(Blockers(host, "01"), "");
  EXPECT_EQ(Blockers(host, "02"), "VFIO_REFUSES");
  const auto after = [&](const std::string& path, const std::string& text) {
    EXPECT_OK(MakeDirectories(root_ + path.substr(0, path.rfind('/'))));
    EXPECT_OK(ReplaceFile(root_ + path, text));
    return Blockers(Discover({root_}), "01");
  };

  const std::string regions = "/sys/kernel/iommu_groups/1/reserved_regions";
  EXPECT_EQ(after(regions, "0x6d000000 0x6dffffff direct-relaxable\n0xfee00000 0xfeefffff msi\n"),
            "");
  EXPECT_EQ(after(regions, "0x6d000000 0x6dffffff direct\n"), "VFIO_REFUSES");
  EXPECT_EQ(after("/sys/bus/pci/devices/0000:01:00.0/iommu/amd-iommu/cap", "0"), "");
  EXPECT_EQ(after("/proc/sys/kernel/osrelease", "6.12.0"), "VFIO_REFUSES");
  EXPECT_EQ(after(regions, ""), "");

  EXPECT_EQ(after("/sys/kernel/irq/9/chip_name", "IO-APIC\n"), "");
  EXPECT_EQ(after("/sys/kernel/irq/40/chip_name", "PCI-MSIX-0000:02:00.0\n"), "VFIO_REFUSES");
  EXPECT_EQ(after("/sys/kernel/irq/40/chip_name", "IR-PCI-MSI\n"), "");
}

TEST_F(Discovery, CapabilitiesBarsAndLinksAreRead) {
  const Topology host = Boot(R"(00:01.0 0604 8086:352a acs=5f:1d
  01:00.0 0302 10de:26b9 ats=on bars=0:16M:32:np,1:64G link=16x8 sriov=32 serial=01-02-03-04-05-06-07-08
)");
  EXPECT_EQ(host.At(Pci("00:01.0")).capabilities.acs.value().control, 0x1d);
  const Device& gpu = host.At(Pci("01"));
  EXPECT_EQ(gpu.capabilities.ats_enabled, true);
  EXPECT_EQ(gpu.capabilities.serial, "01-02-03-04-05-06-07-08");
  EXPECT_EQ(gpu.total_vfs, 32);
  EXPECT_EQ(std::pair(gpu.link_speed_gts, gpu.link_width), std::pair(16.0, 8));
  ASSERT_EQ(gpu.bars.size(), 2);
  EXPECT_FALSE(gpu.bars[0].is_64_bit || gpu.bars[0].prefetchable);
  EXPECT_EQ(gpu.bars[1].size, uint64_t{64} << 30);
}

TEST_F(Discovery, AGroupMateGoesAlongUnlessTheHostNeedsIt) {
  const auto with = [&](const std::string& mate) {
    return Boot("01:00.0 0302 10de:26b9 group=1\n02:00.0 " + mate + " group=1\n");
  };
  EXPECT_EQ(Blockers(with("0c03 1b21:1142 driver=xhci_hcd"), "01"), "SHARES_GROUP");
  EXPECT_EQ(Blockers(with("0108 8086:0b60"), "01"), "SHARES_GROUP");
  EXPECT_EQ(Blockers(with("0680 10de:22a3"), "01"), "SHARES_GROUP");
  EXPECT_EQ(Blockers(with("0200 15b3:1021 driver=mlx5_core net=eth0:up"), "01"), "SHARES_GROUP");
  EXPECT_EQ(Blockers(with("0c03 1b21:1142"), "01"), "");

  const Topology idle_nic = with("0200 15b3:1021 driver=mlx5_core net=eth0");
  EXPECT_EQ(Blockers(idle_nic, "01"), "");
  EXPECT_EQ(idle_nic.units()[0].functions, Pcis("01 02"));
  EXPECT_FALSE(TopologyChanged(root_, idle_nic));
  ASSERT_OK(ReplaceFile(root_ + "/sys/bus/pci/devices/0000:02:00.0/net/eth0/flags", "0x1003\n"));
  EXPECT_TRUE(TopologyChanged(root_, idle_nic));
}

TEST_F(Discovery, ANicIsTheHostsIfItHasAnAddressARouteOrAMaster) {
  Boot("01:00.0 0207 15b3:1021 driver=mlx5_core net=ib0:up\n");
  const std::string net = root_ + "/sys/bus/pci/devices/0000:01:00.0/net/";
  const auto use = [&] { return Discover({root_}).At(Pci("01")).network_use; };
  const auto table = [&](const std::string& name, const std::string& text) {
    ASSERT_OK(MakeDirectories(root_ + "/proc/net"));
    ASSERT_OK(ReplaceFile(root_ + "/proc/net/" + name, text));
  };
  EXPECT_EQ(use(), "ib0 is up");
  table("route", "Iface\tDestination\tGateway\neth9\t00000000\t0100000A\n");
  table("if_inet6", "fe800000000000000000000000000001 02 40 20 80      ib0\n");
  table("ipv6_route", "ff000000000000000000000000000000 08 0 00 0 100 1 0 1      ib0\n");
  EXPECT_EQ(use(), "");

  for (const auto& [name, row] :
       {std::pair{"route", "ib0\t0000000A\t00000000\n"},
        {"if_inet6", "20010db8000000000000000000000001 02 40 00 80      ib0\n"},
        {"ipv6_route", "00000000000000000000000000000000 00 0 00 0 400 1 0 3      ib0\n"}}) {
    table(name, row);
    EXPECT_EQ(use(), "ib0 has an address or a route") << name;
    table(name, "");
  }
  std::filesystem::create_symlink("../vlan7", net + "ib0/upper_vlan7");
  EXPECT_EQ(use(), "ib0 carries vlan7");
  std::filesystem::create_symlink("../bond0", net + "ib0/master");
  EXPECT_EQ(use(), "ib0 belongs to bond0");
  std::filesystem::remove_all(net + "ib0");
  EXPECT_EQ(use(), "its interface is in another namespace");
}

TEST_F(Discovery, ABusyDeviceAndItsBridgeAreNotRead) {
  Boot(SmallPcieHost());
  const Topology host = Discover(
      {.root = root_, .is_busy = [](const PciAddress& address) { return address == Pci("10"); }});
  for (const Device& device : host.devices()) {
    EXPECT_EQ(device.capabilities.extended_known,
              device.address != Pci("10") && device.address != Pci("00:01.0"));
  }
}

TEST_F(Discovery, ANoIommuGroupIsNoIsolation) {
  Boot("01:00.0 0302 10de:26b9 group=0\n");
  ASSERT_OK(ReplaceFile(root_ + "/sys/kernel/iommu_groups/0/name", "vfio-noiommu\n"));
  EXPECT_EQ(Blockers(Discover({root_}), "01"), "NO_IOMMU");
}

TEST_F(Discovery, WithoutPrivilegesTheTreeIsStillKnown) {
  const Topology full = Boot(sim::LoadDescription("pcie-l40s").value());
  for (const Device& device : full.devices()) {
    std::filesystem::resize_file(
        root_ + "/sys/bus/pci/devices/" + device.address.ToString() + "/config", 64);
  }
  const Topology partial = Discover({root_});
  for (const PciAddress& gpu : full.AddressesOf(DeviceKind::kGpu)) {
    EXPECT_EQ(partial.LocationOf(gpu), full.LocationOf(gpu));
    EXPECT_FALSE(partial.At(gpu).capabilities.extended_known);
  }
}

TEST_F(Discovery, FuzzedAttributesNeverStopIt) {
  Boot("01:00.0 0302 10de:26b9 acs=1f:1d ats=on sriov=4 bars=0:16M,2:64G\n");
  const std::string device = root_ + "/sys/bus/pci/devices/0000:01:00.0/";
  std::mt19937 random(3);
  for (const char* name : {"config", "resource", "numa_node", "sriov_totalvfs", "reset_method"}) {
    const std::string original = ReadFile(device + name).value();
    for (int round = 0; round < 60; ++round) {
      std::string content = original;
      for (int edit = 0; edit < 20; ++edit) {
        content[random() % std::min<size_t>(content.size(), 400)] = static_cast<char>(random());
      }
      ASSERT_OK(ReplaceFile(device + name, content));
      ASSERT_EQ(Discover({root_}).AddressesOf(DeviceKind::kGpu), Pcis("01"));
    }
  }
}

}  // namespace
}  // namespace gpupart::testing
