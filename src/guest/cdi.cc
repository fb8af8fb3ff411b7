#include <absl/strings/ascii.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "gpupart/base/text.h"
#include "gpupart/guest/guest.h"

namespace gpupart {
namespace {

using OrderedJson = nlohmann::ordered_json;

// The oldest that lets a device's name start with a digit.
constexpr char kCdiVersion[] = "0.5.0";

// A name may hold all that an id may, but must end in a letter or digit.
std::string NameOf(const Guest& guest, const std::string& otherwise) {
  const std::string& id = guest.allocation_id;
  return !id.empty() && absl::ascii_isalnum(id.back()) ? id : otherwise;
}

// With its type and numbers given, the runtime makes a node that the host has yet to create.
void AddNodes(const std::vector<ContainerDevice>& files, OrderedJson& edits) {
  for (const ContainerDevice& file : files) {
    OrderedJson node = {{"path", file.path}};
    if (file.major != 0) node.update({{"type", "c"}, {"major", file.major}, {"minor", file.minor}});
    OrderedJson& nodes = edits["deviceNodes"];
    if (std::ranges::find(nodes, node) == nodes.end()) nodes.push_back(std::move(node));
  }
}

// The hook refuses the container unless the daemon finds `option` to be `value` still.
OrderedJson Hook(const Guest& guest, const char* option, const std::string& value) {
  return {{"hookName", "createRuntime"},
          {"path", guest.client_program},
          {"args",
           {"gpupartctl", "--address", "unix:" + guest.daemon_socket, "container-hook",
            guest.allocation_id, "--created", absl::StrCat(guest.created_unix_ms), option, value}}};
}

OrderedJson MigSpec(const Guest& guest) {
  const SliceAccess& access = guest.slice->access;
  OrderedJson edits = {{"env", {"CUDA_VISIBLE_DEVICES=" + access.mig_uuid}}};
  AddNodes(access.container_devices, edits);
  edits["hooks"].push_back(Hook(guest, "--mig-uuid", access.mig_uuid));
  OrderedJson spec = {{"cdiVersion", kCdiVersion}, {"kind", "gpupart.local/mig"}};
  spec["devices"].push_back({{"name", NameOf(guest, access.mig_uuid)}, {"containerEdits", edits}});
  return spec;
}

OrderedJson FunctionsSpec(const Guest& guest) {
  OrderedJson spec = {{"cdiVersion", kCdiVersion},
                      {"kind", guest.for_containers ? "gpupart.local/gpu" : "gpupart.local/vfio"}};
  AddNodes(guest.common_files, spec["containerEdits"]);
  spec["containerEdits"]["hooks"].push_back(
      Hook(guest, "--prepared", absl::StrCat(guest.prepared_unix_ms.value_or(0))));
  spec["devices"].push_back(
      {{"name", NameOf(guest, absl::StrCat(guest.allocation_id, guest.created_unix_ms))}});
  for (const auto& [address, files] : guest.device_files) {
    AddNodes(files, spec["devices"][0]["containerEdits"]);
    OrderedJson device = {{"name", guest.allocation_id + "_" + address.ToString()}};
    AddNodes(files, device["containerEdits"]);
    spec["devices"].push_back(std::move(device));
  }
  return spec;
}

}  // namespace

absl::StatusOr<std::string> RenderCdi(const Guest& guest) {
  const bool is_mig = guest.slice && guest.slice->plan.kind == Slice::Kind::kMig;
  if (is_mig ? guest.slice->access.mig_uuid.empty() || guest.slice->access.container_devices.empty()
             : !guest.prepared_unix_ms) {
    return Error(Reason::kAllocationWaiting, "the device files of allocation ",
                 Quote(guest.allocation_id), " do not exist yet; wait until it is ready");
  }
  if (!is_mig && guest.device_files.empty()) {
    return Error(Reason::kUnsupported, "the devices of allocation ", Quote(guest.allocation_id),
                 " are not on VFIO, so they have no files to give; see \"gpupartctl show\"");
  }
  if (guest.daemon_socket.empty()) {
    return Error(Reason::kUnsupported,
                 "a container's start must be reported to the daemon on a unix socket; add one to "
                 "\"listen\" in the config");
  }
  const OrderedJson spec = is_mig ? MigSpec(guest) : FunctionsSpec(guest);
  return spec.dump(2, ' ', false, OrderedJson::error_handler_t::replace) + "\n";
}

}  // namespace gpupart
