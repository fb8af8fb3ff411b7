#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>

#include "gpupart/allocator/allocator.h"
#include "gpupart/allocator/pairing.h"
#include "gpupart/host/checks.h"
#include "gpupart/host/neighbours.h"
#include "gpupart/topology/device.h"

namespace gpupart {
namespace {

struct Obstructions {
  std::vector<std::string> causes;
  std::vector<std::string> remedies;
  // Nothing but the opt-in is missing, and it is on.
  bool set_when_allocated = false;

  void Add(std::string cause, std::string remedy) {
    causes.push_back(std::move(cause));
    remedies.push_back(std::move(remedy));
  }
};

std::vector<NicPair> PairsToCheck(const HostStatus& host) {
  const Topology& topology = host.topology();
  std::vector<NicPair> pairs;
  for (const auto& [id, record] : host.ledger().allocations) {
    for (const NicPair& pair : AllNicPairs(topology, *record)) {
      if (topology.Find(pair.gpu) != nullptr && topology.Find(pair.nic) != nullptr)
        pairs.push_back(pair);
    }
  }
  const std::vector<NicPair> allocated = pairs;
  for (const NicPair& pair : PairsOnEmptyHost(topology)) {
    if (std::ranges::count(allocated, pair.gpu, &NicPair::gpu) == 0) pairs.push_back(pair);
  }
  std::sort(pairs.begin(), pairs.end());
  return pairs;
}

void CheckPorts(const Topology& topology, const std::vector<PciAddress>& ports, bool opted_in,
                Obstructions& found) {
  std::vector<PciAddress> unknown;
  std::vector<PciAddress> blocking;
  std::vector<PciAddress> unable;
  std::vector<PciAddress> unset;
  for (const PciAddress& port : ports) {
    const Capabilities& capabilities = topology.At(port).capabilities;
    const Acs acs = capabilities.acs.value_or(Acs());
    if (!capabilities.extended_known) unknown.push_back(port);
    if ((acs.control & kAcsTranslationBlocking) != 0) blocking.push_back(port);
    if ((acs.control & kAcsRequestRedirect) == 0 || (acs.control & kAcsDirectTranslation) != 0)
      continue;
    ((acs.capability & kAcsDirectTranslation) != 0 ? unset : unable).push_back(port);
  }
  if (!unknown.empty()) {
    found.Add("the ACS settings of " + JoinAddresses(unknown) + " cannot be read",
              "run the daemon with CAP_SYS_ADMIN");
  }
  if (!blocking.empty()) {
    found.Add("ACS blocks translated requests at " + JoinAddresses(blocking),
              "boot without pci=noats, and do not mark the ports as external");
  }
  if (!unable.empty()) {
    found.Add("ACS has no direct translation at " + JoinAddresses(unable),
              "ask the server's maker for switch firmware that has it");
  }
  found.set_when_allocated = opted_in && !unset.empty();
  if (!unset.empty() && !opted_in) {
    found.Add("ACS redirects it through the root complex at " + JoinAddresses(unset),
              "set nics.direct_translation in the config, if the NIC's firmware is trusted");
  }
}

void CheckAts(const Device& nic, Obstructions& found) {
  const std::string card = nic.physical_function.value_or(nic.address).ToString();
  if (!nic.capabilities.extended_known) {
    found.Add("the NIC's ATS setting cannot be read", "run the daemon with CAP_SYS_ADMIN");
  } else if (!nic.capabilities.ats_enabled) {
    found.Add("the NIC has no ATS",
              nic.vendor_id == kVendorMellanox
                  ? absl::StrCat("run \"mlxconfig -d ", card,
                                 " set ATS_ENABLED=true\" and reboot the host")
                  : "turn ATS on in the NIC's firmware and reboot the host");
  } else if (!*nic.capabilities.ats_enabled) {
    found.Add("the NIC's ATS is off",
              "turn ATS on in the host's firmware, and boot without pci=noats");
  }
}

HostCheck CheckPair(const Topology& topology, const NicPair& pair, bool opted_in) {
  Obstructions found;
  const std::vector<PciAddress> ports = topology.PortsBetween(pair.gpu, pair.nic);
  if (ports.empty()) {
    found.Add("they share no PCIe switch", "move the NIC to a slot on the GPU's switch");
  } else {
    CheckPorts(topology, ports, opted_in, found);
    CheckAts(topology.At(pair.nic), found);
  }
  const std::string lead =
      absl::StrCat("GPUDirect from ", pair.nic.ToString(), " to ", pair.gpu.ToString());
  const std::string name =
      absl::StrCat("gpudirect/", pair.gpu.ToString(), "/", pair.nic.ToString());
  if (found.causes.empty()) {
    return {name, HostCheck::kPass,
            absl::StrCat(lead, " crosses the switch directly",
                         found.set_when_allocated ? " once they are allocated" : "")};
  }
  found.remedies.erase(std::unique(found.remedies.begin(), found.remedies.end()),
                       found.remedies.end());
  return {name, HostCheck::kWarn,
          absl::StrCat(lead, " is not direct: ", absl::StrJoin(found.causes, "; ")),
          absl::StrJoin(found.remedies, "; ")};
}

}  // namespace

std::vector<PciAddress> GpuDirectFunctions(const Topology& topology) {
  std::vector<PciAddress> functions;
  for (const NicPair& pair : PairsOnEmptyHost(topology)) {
    functions.push_back(pair.nic);
    for (const PciAddress& port : topology.PortsBetween(pair.gpu, pair.nic))
      functions.push_back(port);
  }
  return functions;
}

std::vector<HostCheck> CheckGpuDirect(const HostStatus& host) {
  std::vector<HostCheck> checks;
  for (const NicPair& pair : PairsToCheck(host)) {
    checks.push_back(CheckPair(host.topology(), pair, host.options().direct_translation));
  }
  return checks;
}

}  // namespace gpupart
