// The commands that describe the host.

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <map>
#include <set>

#include "gpupart/base/text.h"
#include "gpupart/cli/json.h"
#include "gpupart/cli/session.h"
#include "gpupart/cli/table.h"
#include "gpupart/cli/topology_view.h"
#include "gpupart/cli/wording.h"

namespace gpupart::cli {
namespace {

std::string FabricWords(const v1::Fabric& fabric) {
  std::string words = Words(fabric.mode());
  if (fabric.experimental()) words += " (experimental on this board)";
  if (fabric.state() == v1::FABRIC_STATE_NOT_USED) return words;
  absl::StrAppend(&words, ", ", Words(fabric.state()));
  if (!fabric.detail().empty()) absl::StrAppend(&words, ": ", fabric.detail());
  return words;
}

std::string SubnetManagerWords(const v1::SubnetManager& manager) {
  return absl::StrCat(manager.kind(), ", ", Words(manager.state()),
                      manager.detail().empty() ? "" : ": ", manager.detail());
}

std::string GpuCountWords(const v1::GpuCounts& gpus) {
  std::string words = absl::StrCat(gpus.total(), " (", gpus.free(), " free");
  for (const auto& [count, state] : {std::pair{gpus.allocated(), "allocated"},
                                     {gpus.cleaning(), "being cleaned"},
                                     {gpus.quarantined(), "quarantined"},
                                     {gpus.foreign(), "foreign"},
                                     {gpus.cordoned(), "cordoned"},
                                     {gpus.held(), "held"},
                                     {gpus.blocked(), "blocked"},
                                     {gpus.lost(), "off the bus"}}) {
    if (count > 0) absl::StrAppend(&words, ", ", count, " ", state);
  }
  return words + ")";
}

std::string RenderCapacity(const v1::Host& host) {
  Table sizes({"SIZE", "FREE", "TOTAL"});
  for (const v1::Capacity& size : host.capacity()) {
    sizes.AddRow(
        {Count(size.gpu_count(), "GPU"), absl::StrCat(size.free()), absl::StrCat(size.total())});
  }
  Table offers({"SLICE", "KIND", "MEMORY", "ISOLATION", "FREE"});
  for (const v1::Offer& offer : host.offers()) {
    offers.AddRow({offer.type(), Words(offer.kind()), MemoryWords(offer.memory_mib()),
                   Words(offer.isolation()), absl::StrCat(offer.free())});
  }
  const std::string text = sizes.RenderSection() + offers.RenderSection();
  return text.empty() ? "\nThis host offers no allocations; `gpupartctl check` says why.\n" : text;
}

std::string RenderVersions(const v1::Versions& versions) {
  Table fields;
  fields.AddField("Kernel:", versions.kernel());
  fields.AddField("BIOS:", versions.bios());
  const std::map<std::string, std::string> drivers(versions.drivers().begin(),
                                                   versions.drivers().end());
  fields.AddField("Drivers:", absl::StrJoin(drivers, ", ", absl::PairFormatter(" ")));
  std::set<std::string> firmware;
  for (const v1::GpuFirmware& gpu : versions.gpus()) {
    if (gpu.vbios().empty()) continue;
    firmware.insert("VBIOS " + gpu.vbios() + (gpu.gsp().empty() ? "" : ", GSP " + gpu.gsp()));
  }
  fields.AddField("GPU firmware:", absl::StrJoin(firmware, "; "));
  fields.AddField("Fabric Manager:", versions.fabric_manager());
  return versions.kernel().empty() ? "" : "\n" + fields.Render();
}

std::string RenderHost(const v1::Host& host) {
  Table fields;
  fields.AddRow({"Host:", host.name() + (host.simulated() ? " (simulated)" : "")});
  fields.AddRow({"Daemon:", host.version() + (host.ready() ? ", ready" : ", starting")});
  if (!host.commit().empty()) fields.AddRow({"Commit:", host.commit()});
  fields.AddRow({"Fabric:", FabricWords(host.fabric())});
  const v1::FabricMode mode = host.fabric().mode();
  if ((mode == v1::FABRIC_MODE_SHARED || mode == v1::FABRIC_MODE_VGPU) &&
      !host.fabric().module_map_complete()) {
    fields.AddRow({"Module map:", "incomplete; `gpupartctl check` gives the remedy"});
  }
  if (!host.subnet_manager().kind().empty()) {
    fields.AddRow({"Subnet manager:", SubnetManagerWords(host.subnet_manager())});
  }
  fields.AddRow({"GPUs:", GpuCountWords(host.gpus())});
  if (!host.lost_addresses().empty())
    fields.AddRow({"Off the bus:", absl::StrJoin(host.lost_addresses(), ", ")});
  if (host.mending() == v1::MENDING_STATE_STOPPED)
    fields.AddRow({"Mending:", "stopped, since many devices failed at once"});
  if (host.cordoned()) {
    fields.AddRow({"Cordoned:", host.cordon_reason().empty() ? "yes" : host.cordon_reason()});
  }
  return fields.Render() + RenderCapacity(host) + RenderVersions(host.versions());
}

size_t CountResults(const v1::CheckHostResponse& response, v1::CheckResult result) {
  return std::ranges::count(response.checks(), result, &v1::Check::result);
}

std::string RenderChecks(const v1::CheckHostResponse& response) {
  Table table({"RESULT", "CHECK", "DETAIL"});
  for (const v1::Check& check : response.checks()) {
    std::string result = Words(check.result());
    if (check.result() != v1::CHECK_RESULT_PASS) absl::AsciiStrToUpper(&result);
    table.AddRow({result, check.name(), check.detail()});
    if (!check.remedy().empty()) table.AddRow({"", "", "Remedy: " + check.remedy()});
  }
  return absl::StrCat(table.Render(), "\n", CountResults(response, v1::CHECK_RESULT_PASS),
                      " passed, ", Count(CountResults(response, v1::CHECK_RESULT_WARN), "warning"),
                      ", ", CountResults(response, v1::CHECK_RESULT_FAIL), " failed.\n");
}

std::string PartitionStateWords(const v1::Partition& partition) {
  if (partition.active()) {
    return partition.allocation_id().empty() ? "active, foreign"
                                             : "active for " + partition.allocation_id();
  }
  return partition.available() ? "available" : "unavailable: " + partition.unavailable_reason();
}

std::string RenderPartitions(const v1::ListPartitionsResponse& response, const v1::Host& host) {
  if (response.partitions().empty()) {
    return Printable("No partitions. Fabric: " + FabricWords(host.fabric())) + "\n";
  }
  Table partitions({"ID", "GPUS", "MODULES", "STATE"});
  for (const v1::Partition& partition : response.partitions()) {
    partitions.AddRow(
        {absl::StrCat(partition.partition_id()),
         absl::StrCat(std::max(partition.module_ids_size(), partition.gpu_addresses_size())),
         absl::StrJoin(partition.module_ids(), ","), PartitionStateWords(partition)});
  }
  return partitions.Render();
}

// Eight addresses in a row would be unreadable, so the table names modules and this decodes them.
std::string RenderModules(const v1::GetTopologyResponse& topology) {
  std::map<uint32_t, std::string> addresses;
  for (const v1::Device& device : topology.devices()) {
    if (device.has_module_id()) addresses[device.module_id()] = device.address();
  }
  Table modules({"MODULE", "GPU"});
  for (const auto& [module_id, address] : addresses) {
    modules.AddRow({absl::StrCat(module_id), address});
  }
  return modules.RenderSection();
}

}  // namespace

Outcome RunStatus(const Arguments& /*arguments*/, Session& session) {
  ASSIGN_OR_RETURN(const auto response, session.ReadQuietly(v1::GetHostRequest()));
  return session.Reply(response, RenderHost(response.host()));
}

Outcome RunCheck(const Arguments& /*arguments*/, Session& session) {
  ASSIGN_OR_RETURN(const auto response, session.Read(v1::CheckHostRequest()));
  const bool failed = CountResults(response, v1::CHECK_RESULT_FAIL) > 0;
  return session.Reply(response, RenderChecks(response),
                       failed ? ExitCode::kCheckFailed : ExitCode::kOk);
}

Outcome RunReload(const Arguments& /*arguments*/, Session& session) {
  ASSIGN_OR_RETURN(const auto response, session.Change(v1::ReloadConfigRequest(), "Reloading"));
  const std::string waiting = Printable(absl::StrJoin(response.restart_keys(), ", "));
  return session.Reply(
      response,
      absl::StrCat("Reloaded.", waiting.empty() ? "" : " Only a restart applies the change of ",
                   waiting, waiting.empty() ? "\n" : ".\n"));
}

Outcome RunTopology(const Arguments& arguments, Session& session) {
  ASSIGN_OR_RETURN(const auto response, session.Read(v1::GetTopologyRequest()));
  const TreeStyle style = {.every_function = arguments.all, .unicode = Console::Unicode()};
  return session.Reply(response, RenderTopology(response, style));
}

Outcome RunPartitions(const Arguments& /*arguments*/, Session& session) {
  ASSIGN_OR_RETURN(const v1::Host host, session.GetHost());
  ASSIGN_OR_RETURN(const auto response, session.Read(v1::ListPartitionsRequest()));
  std::string text = RenderPartitions(response, host);
  if (!session.console().json() && !response.partitions().empty()) {
    ASSIGN_OR_RETURN(const auto topology, session.Read(v1::GetTopologyRequest()));
    text += RenderModules(topology);
  }
  return session.Reply(response, text);
}

Outcome RunModuleMap(const Arguments& /*arguments*/, Session& session) {
  ASSIGN_OR_RETURN(const v1::Host host, session.GetHost());
  if (host.fabric().mode() == v1::FABRIC_MODE_NONE) {
    return Error(Reason::kNoFabric, "this host uses no NVSwitch, so it needs no module map");
  }
  ASSIGN_OR_RETURN(const auto topology, session.Read(v1::GetTopologyRequest()));
  std::map<PciAddress, uint32_t> module_ids;
  std::vector<PciAddress> unmapped;
  for (const v1::Device& device : topology.devices()) {
    if (device.kind() != v1::DEVICE_KIND_GPU) continue;
    ASSIGN_OR_RETURN(const PciAddress address, PciAddress::Parse(device.address()));
    if (device.has_module_id()) {
      module_ids[address] = device.module_id();
    } else {
      unmapped.push_back(address);
    }
  }
  if (!host.fabric().module_map_complete()) {
    return Error(Reason::kModuleMapUnknown, "the module map is incomplete: ",
                 unmapped.empty() ? "a GPU of the board is missing"
                                  : "no module id is known for " + JoinAddresses(unmapped),
                 "; `gpupartctl check` gives the remedy");
  }
  OrderedJson config;
  OrderedJson& map = config["fabric"]["module_map"] = OrderedJson::object();
  for (const auto& [address, module_id] : module_ids) map[address.ToString()] = module_id;
  session.console().Print(Dump(config));
  return ExitCode::kOk;
}

}  // namespace gpupart::cli
