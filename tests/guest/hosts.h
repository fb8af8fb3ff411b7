#pragma once

#include <functional>
#include <string>
#include <vector>

#include "gpupart/guest/guest.h"

// Hosts, guests and domains for the tests of this folder. Failures throw.
namespace gpupart::testing {

// From a simulator profile's name, or the text of a description.
Topology SimulatedHost(const std::string& profile_or_description);

bool HaveCaptures();
// From a file in the captures folder: an hwloc export, lspci's output or an archive of sysfs.
Topology CapturedHost(const std::string& file);
std::string VelaDomain();

// `count` units from `first` on, each with the nearest NIC that is left if `with_nics`.
Guest GuestOf(const Topology& host, size_t first, size_t count, bool with_nics = true);
Guest GuestWith(const Topology& host, const std::vector<std::string>& addresses);
// A vGPU of a unit's GPU: this mediated device, or without one the GPU's function 4 as its VF.
Guest SliceOf(const Topology& host, size_t unit, const std::string& mdev_uuid);
inline constexpr char kMdevUuid[] = "aaaaaaaa-0000-4000-8000-000000000001";

// A small q35 domain with more children of <domain> and of <devices>.
std::string Domain(const std::string& settings = "", const std::string& devices = "");
// In the style of `virt-install --print-xml`: controllers without indexes, no addresses.
std::string VirtInstallDomain();

// The text of every node that an XPath selects.
std::vector<std::string> Select(const std::string& xml, const std::string& xpath);

std::vector<std::string> Lines(const std::string& text);

// `text` without any stretch that runs from `from` to the next `to`.
std::string Without(std::string text, const std::string& from, const std::string& to);

// RenderQemu's arguments for a machine with neither KVM nor the host's NUMA nodes. Each passed
// function gives way to the arguments of `stand_in`, which is told the id of its port.
using StandInMaker = std::function<std::vector<std::string>(const PciAddress&, const std::string&)>;
std::vector<std::string> EmulatedArguments(const std::string& rendered,
                                           const StandInMaker& stand_in);

// Writes the files of a cloud-config below `folder`, and gives a line for each of its other keys.
// Needs python3-yaml.
std::vector<std::string> UnpackCloudConfig(const std::string& config, const std::string& folder);

inline constexpr char kHostileText[] =
    "a'b\"c\\ <x/>&amp;]]>--> ,file=/x\n-device\r\nruncmd: [y] #{{z}} $(id) "
    "\x01\xff\xef\xbf\xbe\xe2\x80\xa8\xc3\xa9\xf0\x9f\x98\x80";
// As it reads back from XML and YAML.
inline constexpr char kHostileTextAsKept[] =
    R"(a'b"c\ <x/>&amp;]]>--> ,file=/x\x0a-device\x0d\x0aruncmd: [y] #{{z}} $(id) )"
    R"(\x01\xff\xef\xbf\xbe\xe2\x80\xa8)"
    "\xc3\xa9\xf0\x9f\x98\x80";

}  // namespace gpupart::testing
