#include "gpupart/kube/claim_files.h"

#include <absl/strings/str_join.h>

#include <filesystem>
#include <map>
#include <set>
#include <vector>

#include "gpupart/base/files.h"
#include "gpupart/base/json.h"

namespace gpupart::kube {
namespace {

// The oldest that lets a device's name start with a digit.
constexpr char kCdiVersion[] = "0.5.0";
constexpr char kContainerMetadataDir[] = "/var/run/kubernetes.io/dra-device-attributes";

std::string CdiKind() { return absl::StrCat(kDriverName, "/vfio"); }

std::string CdiName(const Claim& claim, const std::string& request) {
  return claim.uid + "_" + request;
}

std::string SpecPath(const std::string& cdi_dir, const std::string& uid) {
  return absl::StrCat(cdi_dir, "/", kDriverName, "-vfio_", uid, ".json");
}

// What one request is given.
struct Share {
  Json devices = Json::array();
  std::set<Json> nodes;
  std::vector<std::string> mig_uuids;
};

// All that a claim's containers are given. Each gets what is common, and the shares that it names.
struct Shares {
  std::map<std::string, Share> by_request;
  std::set<Json> common_nodes;
  Json hooks = Json::array();

  Share& Add(const Claim& claim, const Claim::Device& device, const char* attribute,
             const std::string& value) {
    Json entry = {{"driver", kDriverName}, {"pool", claim.pool}, {"name", device.name.ToString()}};
    entry["attributes"][attribute]["string"] = value;
    Share& share = by_request[device.request];
    share.devices.push_back(std::move(entry));
    return share;
  }
};

std::set<Json> NodesIn(const Json& owner) {
  const Json nodes = owner.value("/containerEdits/deviceNodes"_json_pointer, Json::array());
  return {nodes.begin(), nodes.end()};
}

void AddSlice(const Claim& claim, size_t index, const v1::Slice& slice, const Json& spec,
              Shares& shares) {
  const std::string& function =
      slice.vf_address().empty() ? slice.gpu_address() : slice.vf_address();
  Share& share = slice.mdev_uuid().empty()
                     ? shares.Add(claim, claim.slices[index], kPciAddressAttribute, function)
                     : shares.Add(claim, claim.slices[index], "mdevUUID", slice.mdev_uuid());
  share.nodes.merge(NodesIn(spec.at("devices").at(0)));
  if (slice.kind() == v1::SLICE_KIND_MIG) share.mig_uuids.push_back(slice.mig_uuid());
}

absl::Status AddFunctions(const Claim& claim, const v1::Allocation& allocation, const Json& spec,
                          Shares& shares) {
  ASSIGN_OR_RETURN(const std::vector<v1::Device> functions, FunctionsFor(claim, allocation));
  // Such as a GPU's audio function: no request names it, but a bus reset needs its group.
  std::set<Json> unnamed = NodesIn(spec.at("devices").at(0));
  for (size_t index = 0; index < functions.size(); ++index) {
    const std::string& address = functions[index].address();
    Share& share = shares.Add(claim, claim.devices[index], kPciAddressAttribute, address);
    for (const Json& device : spec.at("devices")) {
      if (device.at("name") == allocation.allocation_id() + "_" + address)
        share.nodes.merge(NodesIn(device));
    }
    for (const Json& node : share.nodes) unnamed.erase(node);
  }
  shares.common_nodes.merge(unnamed);
  return absl::OkStatus();
}

absl::StatusOr<Shares> ShareOut(const Claim& claim, const std::vector<Granted>& granted) try {
  Shares shares;
  for (size_t index = 0; index < granted.size(); ++index) {
    const v1::Allocation& allocation = granted[index].allocation;
    const Json spec = Json::parse(granted[index].spec);
    shares.common_nodes.merge(NodesIn(spec));
    const Json& hooked = spec.contains("containerEdits") ? spec : spec.at("devices").at(0);
    shares.hooks.push_back(hooked.at("/containerEdits/hooks/0"_json_pointer));
    if (index < claim.slices.size()) {
      AddSlice(claim, index, allocation.slice(), spec, shares);
    } else {
      RETURN_IF_ERROR(AddFunctions(claim, allocation, spec, shares));
    }
  }
  return shares;
} catch (const Json::exception& error) {
  return Error(Reason::kInternal,
               "the daemon's CDI spec is not as this driver expects: ", error.what(),
               "; run the same release of both");
}

Json Metadata(const Claim& claim, const std::string& request, const Share& share) {
  Json metadata = {
      {"apiVersion", "metadata.resource.k8s.io/v1alpha1"},
      {"kind", "DeviceMetadata"},
      {"metadata",
       {{"name", claim.name}, {"namespace", claim.namespace_name}, {"uid", claim.uid}}}};
  if (!claim.pod_claim_name.empty()) metadata["podClaimName"] = claim.pod_claim_name;
  metadata["requests"].push_back({{"name", request}, {"devices", share.devices}});
  return metadata;
}

std::string PathInContainer(const Claim& claim, const std::string& request) {
  const std::string owner = claim.pod_claim_name.empty()
                                ? "resourceclaims/" + claim.name
                                : "resourceclaimtemplates/" + claim.pod_claim_name;
  return absl::StrCat(kContainerMetadataDir, "/", owner, "/", request, "/", kDriverName,
                      "-metadata.json");
}

}  // namespace

std::string ClaimFiles::CdiDeviceId(const Claim& claim, const std::string& request) {
  return CdiKind() + "=" + CdiName(claim, request);
}

absl::Status ClaimFiles::Write(const Claim& claim, const std::vector<Granted>& granted) const {
  ASSIGN_OR_RETURN(Shares shares, ShareOut(claim, granted));
  for (Json& hook : shares.hooks) {
    if (!client_program.empty()) hook["path"] = client_program;
  }
  const std::string folder = metadata_dir + "/" + claim.uid;
  RETURN_IF_ERROR(MakeDirectories(folder));
  Json spec = {{"cdiVersion", kCdiVersion}, {"kind", CdiKind()}};
  spec["containerEdits"] = {{"deviceNodes", shares.common_nodes}, {"hooks", shares.hooks}};
  for (const auto& [request, share] : shares.by_request) {
    const std::string path = absl::StrCat(folder, "/", request, ".json");
    RETURN_IF_ERROR(ReplaceFile(path, Serialize(Metadata(claim, request, share)) + "\n"));
    Json edits = {{"deviceNodes", share.nodes}};
    if (!share.mig_uuids.empty())
      edits["env"].push_back("CUDA_VISIBLE_DEVICES=" + absl::StrJoin(share.mig_uuids, ","));
    edits["mounts"].push_back({{"hostPath", path},
                               {"containerPath", PathInContainer(claim, request)},
                               {"options", Json::array({"ro", "bind"})}});
    spec["devices"].push_back({{"name", CdiName(claim, request)}, {"containerEdits", edits}});
  }
  RETURN_IF_ERROR(MakeDirectories(cdi_dir));
  return ReplaceFile(SpecPath(cdi_dir, claim.uid), Serialize(spec) + "\n");
}

absl::Status ClaimFiles::Remove(const std::string& uid) const {
  for (const std::string& path : {SpecPath(cdi_dir, uid), metadata_dir + "/" + uid}) {
    std::error_code error;
    std::filesystem::remove_all(path, error);
    if (error) return ErrnoError(error.value(), "remove " + path);
  }
  return absl::OkStatus();
}

}  // namespace gpupart::kube
