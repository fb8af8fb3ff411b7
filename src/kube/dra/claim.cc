#include "gpupart/kube/claim.h"

#include <algorithm>
#include <map>
#include <set>

#include "gpupart/base/json.h"
#include "gpupart/base/text.h"

namespace gpupart::kube {
namespace {

constexpr char kPodClaimAnnotation[] = "resource.kubernetes.io/pod-claim-name";

template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return Error(Reason::kInvalidRequest, parts...);
}

absl::StatusOr<std::string> Name(absl::string_view what, std::string text) {
  if (IsObjectName(text)) return text;
  return Invalid("the claim's ", what, " ", Quote(text), " is not a Kubernetes name");
}

absl::StatusOr<Claim::Device> ParseResult(const Json& result, const std::string& node) {
  const std::string device = result.at("device");
  const std::string pool = result.at("pool");
  const std::optional<DeviceName> name = DeviceName::Parse(device);
  if (!name || pool != node) {
    return Invalid("the claim has the device ", Quote(device), " of ", Quote(pool), ", which ",
                   node, " does not publish; delete the pod, so that it is scheduled afresh");
  }
  if (result.value("adminAccess", false)) {
    return Invalid("each device has one user, so adminAccess is not possible; leave it out");
  }
  // One of several alternatives is named REQUEST/ALTERNATIVE, but pods name only the request.
  const std::string request = result.at("request");
  Claim::Device parsed{.name = *name};
  ASSIGN_OR_RETURN(parsed.request, Name("request", request.substr(0, request.find('/'))));
  return parsed;
}

// Whether the config says that the request's GPU is for a container. A later entry prevails.
absl::StatusOr<bool> IsForContainer(const Json& configs, const std::string& request) {
  bool container = false;
  for (const Json& config : configs) {
    if (config.value("/opaque/driver"_json_pointer, "") != kDriverName) continue;
    const Json parameters = config.value("/opaque/parameters"_json_pointer, Json());
    if (parameters.size() != 1 || !parameters.contains("container") ||
        !parameters["container"].is_boolean()) {
      return Invalid(kDriverName,
                     " takes only the parameter \"container\", true or false: the namespace is the "
                     "tenant, and the host's config gives each tenant its network; correct the "
                     "config of the claim or its DeviceClass");
    }
    const std::vector<std::string> named = config.value("requests", Json::array());
    if (named.empty() || std::ranges::count(named, request) > 0 ||
        std::ranges::count(named, request.substr(0, request.find('/'))) > 0)
      container = parameters["container"];
  }
  return container;
}

absl::StatusOr<Claim> ParseOrThrow(const Json& object, const std::string& node) {
  Claim claim{.pool = node};
  const Json& metadata = object.at("metadata");
  ASSIGN_OR_RETURN(claim.namespace_name, Name("namespace", metadata.at("namespace")));
  ASSIGN_OR_RETURN(claim.name, Name("name", metadata.at("name")));
  ASSIGN_OR_RETURN(claim.uid, Name("UID", metadata.at("uid")));
  if (const Json notes = metadata.value("annotations", Json());
      notes.contains(kPodClaimAnnotation)) {
    ASSIGN_OR_RETURN(claim.pod_claim_name, Name("pod-claim-name", notes.at(kPodClaimAnnotation)));
  }

  const Json allocated = object.value("/status/allocation/devices"_json_pointer, Json::object());
  std::set<bool> uses;
  for (const Json& result : allocated.value("results", Json::array())) {
    if (result.at("driver") != kDriverName) continue;
    ASSIGN_OR_RETURN(const Claim::Device device, ParseResult(result, node));
    ASSIGN_OR_RETURN(const bool container, IsForContainer(allocated.value("config", Json::array()),
                                                          result.at("request")));
    (device.name.IsSlice() ? claim.slices : claim.devices).push_back(device);
    if (!device.name.IsSlice()) uses.insert(container);
  }
  if (uses.size() > 1) {
    return Invalid("the claim has GPUs for a container beside devices on VFIO; make two claims");
  }
  claim.container = uses.contains(true);
  if (claim.devices.empty() && claim.slices.empty()) {
    return Invalid("the claim is allocated no device of ", kDriverName,
                   "; leave it to the scheduler to place the pod");
  }
  return claim;
}

std::vector<std::string> NicsOf(const v1::Allocation& allocation, const std::string& gpu) {
  std::vector<std::string> nics;
  for (const v1::NicPair& pair : allocation.nic_pairs()) {
    if (pair.gpu_address() == gpu) nics.push_back(pair.nic_address());
  }
  return nics;
}

}  // namespace

absl::StatusOr<Claim> ParseClaim(const Json& object, const std::string& node) {
  try {
    return ParseOrThrow(object, node);
  } catch (const Json::exception& error) {
    return Invalid("the API server's answer is not a ResourceClaim: ", Printable(error.what()));
  }
}

absl::StatusOr<v1::AllocateRequest> RequestFor(const Claim& claim) {
  std::map<PciAddress, uint32_t> nics_by_gpu;
  for (const Claim::Device& device : claim.devices) {
    if (device.name.kind == DeviceName::kGpu) nics_by_gpu[device.name.address] = 0;
  }
  if (nics_by_gpu.empty()) {
    return Invalid("the claim has no GPU; ask for NICs and switches in the same claim as the GPUs");
  }
  const char* remedy = "; ask for the same number of NICs for each GPU, under one matchAttribute";
  for (const Claim::Device& device : claim.devices) {
    const auto is_its_card = [&](const Claim::Device& other) {
      return other.name.kind == DeviceName::kNic && other.name.address == device.name.address &&
             other.name.index == device.name.index;
    };
    if (device.name.kind == DeviceName::kNicPort &&
        std::ranges::none_of(claim.devices, is_its_card)) {
      return Invalid("the claim has ", device.name.ToString(),
                     " without that NIC; give both requests the same selector");
    }
    if (device.name.kind != DeviceName::kNic) continue;
    if (!nics_by_gpu.contains(device.name.address)) {
      return Invalid("the claim has ", device.name.ToString(), " without that GPU", remedy);
    }
    ++nics_by_gpu[device.name.address];
  }

  v1::AllocateRequest request;
  request.set_allocation_id(AllocationIdOf(claim.uid));
  request.set_tenant(claim.namespace_name);
  const auto& [first_gpu, per_gpu] = *nics_by_gpu.begin();
  for (const auto& [gpu, nics] : nics_by_gpu) {
    request.mutable_gpus()->add_addresses(gpu.ToString());
    if (nics == per_gpu) continue;
    return Invalid("the claim has ", Count(per_gpu, "NIC"), " for ", first_gpu.ToString(), " but ",
                   nics, " for ", gpu.ToString(), remedy);
  }
  if (per_gpu > 0) request.mutable_nics()->set_per_gpu(per_gpu);
  request.set_container(claim.container);
  return request;
}

absl::StatusOr<v1::AllocateRequest> RequestForSlice(const Claim& claim, size_t index,
                                                    const v1::GetTopologyResponse& topology) {
  const DeviceName& name = claim.slices.at(index).name;
  v1::AllocateRequest request;
  request.set_allocation_id(SliceIdOf(claim.uid, index));
  request.set_tenant(claim.namespace_name);
  for (const v1::SliceMenu& menu : topology.slice_menus()) {
    if (menu.gpu_address() != name.address.ToString()) continue;
    for (const v1::SlicePlace& place : menu.places()) {
      const bool is_mig = place.kind() == v1::SLICE_KIND_MIG;
      if (SlugOf(place.type()) != name.slug || is_mig != (name.kind == DeviceName::kMig)) continue;
      const auto put = [&](auto& slice) {
        slice.set_gpu_address(menu.gpu_address());
        if (place.has_mig_start()) slice.set_mig_start(name.index);
      };
      is_mig ? request.mutable_mig()->set_profile(place.type())
             : request.mutable_vgpu()->set_type(place.type());
      is_mig ? put(*request.mutable_mig()) : put(*request.mutable_vgpu());
      return request;
    }
  }
  return Error(Reason::kTypeNotOffered, "the daemon does not offer ", name.ToString(),
               " now; if that lasts, delete the pod, so that it is scheduled afresh");
}

std::string SecondPortOf(const std::string& nic_address) {
  return nic_address.substr(0, nic_address.rfind('.')) + ".1";
}

absl::StatusOr<std::vector<v1::Device>> FunctionsFor(const Claim& claim,
                                                     const v1::Allocation& allocation) {
  std::vector<v1::Device> functions;
  // The claim's places beside a GPU get that GPU's NICs in turn.
  std::map<std::pair<PciAddress, uint32_t>, std::string> nic_at;
  std::map<PciAddress, size_t> nics_given;
  for (const auto& [request, name] : claim.devices) {
    if (name.kind != DeviceName::kNic) continue;
    const std::vector<std::string> nics = NicsOf(allocation, name.address.ToString());
    const size_t next = nics_given[name.address]++;
    if (next < nics.size()) nic_at[{name.address, name.index}] = nics[next];
  }
  for (const Claim::Device& device : claim.devices) {
    const std::string& nic = nic_at[{device.name.address, device.name.index}];
    const std::string address = device.name.kind == DeviceName::kNic ? nic
                                : device.name.kind == DeviceName::kNicPort
                                    ? SecondPortOf(nic)
                                    : device.name.address.ToString();
    const auto found = std::ranges::find(allocation.devices(), address, &v1::Device::address);
    if (found == allocation.devices().end() || !found->has_iommu_group()) {
      return Invalid(device.name.ToString(), " is not part of the allocation ",
                     allocation.allocation_id(),
                     ", as after a repair; delete the pod, so that it is scheduled afresh");
    }
    functions.push_back(*found);
  }
  const auto claimed = std::ranges::count_if(functions, IsBoardSwitch);
  const auto needed = std::ranges::count_if(allocation.devices(), IsBoardSwitch);
  if (claimed == needed) return functions;
  return Invalid("this board goes to one VM with its ", needed, " switches, and the claim has ",
                 claimed, "; give it a request for each");
}

bool IsBoardSwitch(const v1::Device& device) {
  return device.kind() == v1::DEVICE_KIND_NVSWITCH ||
         device.kind() == v1::DEVICE_KIND_NVLINK_MANAGEMENT;
}

}  // namespace gpupart::kube
