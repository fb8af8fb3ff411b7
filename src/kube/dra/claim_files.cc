#include "gpupart/kube/claim_files.h"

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
  std::set<uint32_t> groups;
};

Json GroupNodes(const std::set<uint32_t>& groups) {
  Json nodes = Json::array();
  for (const uint32_t group : groups)
    nodes.push_back({{"path", absl::StrCat("/dev/vfio/", group)}});
  return nodes;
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

absl::Status ClaimFiles::Write(const Claim& claim, const v1::Allocation& allocation) const {
  ASSIGN_OR_RETURN(const std::vector<v1::Device> functions, FunctionsFor(claim, allocation));
  // Such as a GPU's audio function: no request names it, but a bus reset needs its group.
  std::set<uint32_t> other_groups;
  for (const v1::Device& device : allocation.devices()) {
    if (device.has_iommu_group()) other_groups.insert(device.iommu_group());
  }
  std::map<std::string, Share> shares;
  for (size_t index = 0; index < functions.size(); ++index) {
    const v1::Device& function = functions[index];
    Json device = {{"driver", kDriverName},
                   {"pool", claim.pool},
                   {"name", claim.devices[index].name.ToString()}};
    device["attributes"][kPciAddressAttribute]["string"] = function.address();
    Share& share = shares[claim.devices[index].request];
    share.devices.push_back(std::move(device));
    share.groups.insert(function.iommu_group());
    other_groups.erase(function.iommu_group());
  }

  const std::string folder = metadata_dir + "/" + claim.uid;
  RETURN_IF_ERROR(MakeDirectories(folder));
  Json spec = {{"cdiVersion", kCdiVersion}, {"kind", CdiKind()}};
  Json& common_nodes = spec["containerEdits"]["deviceNodes"] = GroupNodes(other_groups);
  common_nodes.push_back({{"path", "/dev/vfio/vfio"}});
  spec["containerEdits"]["hooks"].push_back(
      {{"hookName", "createRuntime"},
       {"path", client_program},
       {"args", Json::array({"gpupartctl", "--address", daemon_address, "container-hook",
                             allocation.allocation_id()})}});
  for (const auto& [request, share] : shares) {
    const std::string path = absl::StrCat(folder, "/", request, ".json");
    RETURN_IF_ERROR(ReplaceFile(path, Serialize(Metadata(claim, request, share)) + "\n"));
    Json edits = {{"deviceNodes", GroupNodes(share.groups)}};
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
