#include "fleet/node.h"

#include <absl/time/clock.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <stdexcept>

#include "gpupart/base/files.h"
#include "gpupart/base/json.h"
#include "kubelet/dra.grpc.pb.h"
#include "kubelet/registration.grpc.pb.h"

namespace gpupart::testing {
namespace {

namespace dra = ::k8s::io::kubelet::pkg::apis::dra::v1;

// A kubelet that dials a bare path sends that as the :authority, which strict servers refuse.
std::shared_ptr<grpc::Channel> Dial(const std::string& path) {
  grpc::ChannelArguments arguments;
  arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, path);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  return grpc::CreateCustomChannel("unix:" + path, grpc::InsecureChannelCredentials(), arguments);
}

void Require(bool condition, const std::string& otherwise) {
  if (!condition) throw std::runtime_error(otherwise);
}

void Require(const grpc::Status& status) { Require(status.ok(), status.error_message()); }

template <typename Request>
Request Naming(const Placement& placement) {
  Request request;
  dra::Claim& claim = *request.add_claims();
  claim.set_namespace_(placement.tenant);
  claim.set_name(placement.claim);
  claim.set_uid(placement.claim_uid);
  return request;
}

void ApplyEdits(const Json& edits, Prepared& prepared) {
  for (const Json& node : edits.at("deviceNodes")) {
    prepared.device_nodes.insert(node.at("path").get<std::string>());
  }
  for (const Json& entry : edits.value("env", Json::array()))
    prepared.environment.insert(entry.get<std::string>());
  for (const Json& mount : edits.value("mounts", Json::array())) {
    if (!prepared.mounts.insert(mount.at("containerPath").get<std::string>()).second) continue;
    const Json metadata = Json::parse(ReadFile(mount.at("hostPath")).value());
    Require(metadata.at("apiVersion") == "metadata.resource.k8s.io/v1alpha1", metadata.dump());
    for (const Json& request : metadata.at("requests")) {
      prepared.requests.try_emplace(request.at("name"));
      for (const Json& device : request.at("devices")) {
        if (device.at("attributes").contains("mdevUUID")) {
          prepared.mediated_devices.insert(
              device.at("/attributes/mdevUUID/string"_json_pointer).get<std::string>());
          continue;
        }
        prepared.requests[request.at("name")].push_back(
            PciAddress::Parse(device.at("attributes")
                                  .at("resource.kubernetes.io/pciBusID")
                                  .at("string")
                                  .get<std::string>())
                .value());
      }
    }
  }
}

}  // namespace

std::vector<PciAddress> Prepared::Addresses(const std::string& prefix) const {
  std::vector<PciAddress> all;
  for (const auto& [request, addresses] : requests) {
    if (request.starts_with(prefix)) all.insert(all.end(), addresses.begin(), addresses.end());
  }
  return all;
}

Node::Node(const Cluster& cluster, Options options)
    : cluster_(cluster), options_(std::move(options)) {
  cluster_.AddNode(name(), options_.rack);
  daemon_ = Daemon::Simulating(options_.host, options_.config);
  // This returns once the daemon has heard from NVML and Fabric Manager.
  client().Check("gpus");
  dir_.Write("token", cluster_.DriverToken(name()));
  Require(MakeDirectories(dir_ / "plugins_registry").ok(), "cannot make the kubelet's folder");
  StartDriver();
  const bool published =
      Converges([&] { return !Published().value_or(std::vector<std::string>()).empty(); });
  Require(published, "nothing is published: " + driver_->Stderr());
}

std::vector<std::string> Node::ClaimFiles() const {
  std::vector<std::string> files = ListDirectory(cdi_dir());
  for (const std::string& folder : ListDirectory(dir_ / "plugins/gpupart.local/claims")) {
    files.push_back(folder);
  }
  return files;
}

std::vector<std::string> Node::DriverCommand() const {
  return {BuildPath("bin/gpupart-dra"),
          "--address=" + daemon_->address(),
          "--ca-file=" + cluster_.ca_file(),
          "--token-file=" + token_file(),
          "--kubelet-dir=" + dir_.path(),
          "--cdi-dir=" + cdi_dir(),
          "--interval=" + options_.driver_interval};
}

void Node::StartDriver() {
  driver_.emplace(DriverCommand(), std::vector<std::string>{
                                       "NODE_NAME=" + name(), "KUBERNETES_SERVICE_HOST=127.0.0.1",
                                       "KUBERNETES_SERVICE_PORT=" + cluster_.port()});
  Register();
}

void Node::Register() {
  std::unique_ptr<pluginregistration::Registration::Stub> stub;
  pluginregistration::PluginInfo info;
  const bool answered = Converges([&] {
    Require(driver_->Running(), "the driver has ended: " + driver_->Stderr());
    const std::vector<std::string> sockets = ListDirectory(dir_ / "plugins_registry");
    if (sockets.empty()) return false;
    stub = pluginregistration::Registration::NewStub(Dial(dir_ / "plugins_registry/" + sockets[0]));
    grpc::ClientContext context;
    return stub->GetInfo(&context, {}, &info).ok();
  });
  Require(answered && info.type() == "DRAPlugin" && info.name() == "gpupart.local" &&
              info.supported_versions(0) == "v1.DRAPlugin",
          "the driver does not register: " + info.DebugString() + driver_->Stderr());
  endpoint_ = info.endpoint();

  grpc::ClientContext context;
  pluginregistration::RegistrationStatus status;
  status.set_plugin_registered(true);
  pluginregistration::RegistrationStatusResponse response;
  Require(stub->NotifyRegistrationStatus(&context, status, &response));
}

std::optional<Json> Node::Devices() const {
  const Json slices =
      cluster_
          .Get(absl::StrCat(
              kube::kResourceApi,
              "/resourceslices?fieldSelector=spec.driver%3Dgpupart.local,spec.nodeName%3D", name()))
          .at("items");
  if (slices.empty()) return std::nullopt;
  Json devices = Json::array();
  for (const Json& slice : slices) {
    const Json& pool = slice.at("spec").at("pool");
    if (pool != slices[0].at("spec").at("pool") || pool.at("resourceSliceCount") != slices.size())
      return std::nullopt;
    for (const Json& device : slice.at("spec").value("devices", Json::array()))
      devices.push_back(device);
  }
  return devices;
}

std::optional<std::vector<std::string>> Node::Published() const {
  const std::optional<Json> devices = Devices();
  if (!devices) return std::nullopt;
  std::vector<std::string> names;
  for (const Json& device : *devices) {
    if (!device.contains("taints")) names.push_back(device.at("name"));
  }
  return names;
}

void Node::ApplyCdiDevice(const std::string& id, Prepared& prepared) const {
  int found = 0;
  for (const std::string& file : ListDirectory(cdi_dir())) {
    if (!file.ends_with(".json")) continue;
    const Json spec = Json::parse(ReadFile(cdi_dir() + "/" + file).value());
    for (const Json& device : spec.at("devices")) {
      if (spec.value("kind", "") + "=" + device.value("name", "") != id) continue;
      ApplyEdits(spec.at("containerEdits"), prepared);
      ApplyEdits(device.at("containerEdits"), prepared);
      ++found;
    }
  }
  Require(found == 1, absl::StrCat(found, " CDI devices are named ", id));
}

Prepared Node::Prepare(const Placement& claim, std::chrono::seconds limit) const {
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + limit);
  dra::NodePrepareResourcesResponse response;
  const grpc::Status status =
      dra::DRAPlugin::NewStub(Dial(endpoint_))
          ->NodePrepareResources(&context, Naming<dra::NodePrepareResourcesRequest>(claim),
                                 &response);
  if (!status.ok()) return {"no answer: " + status.error_message()};
  Require(response.claims().size() == 1 && response.claims().contains(claim.claim_uid),
          response.DebugString());
  const dra::NodePrepareResourceResponse& result = response.claims().at(claim.claim_uid);
  Prepared prepared{result.error()};
  for (const dra::Device& device : result.devices()) {
    for (const std::string& id : device.cdi_device_ids()) ApplyCdiDevice(id, prepared);
    Require(device.pool_name() == name() && !device.device_name().empty() &&
                device.request_names_size() == 1 &&
                prepared.requests.contains(device.request_names(0)),
            device.DebugString());
  }
  return prepared;
}

std::string Node::Unprepare(const Placement& claim) const {
  grpc::ClientContext context;
  dra::NodeUnprepareResourcesResponse response;
  Require(dra::DRAPlugin::NewStub(Dial(endpoint_))
              ->NodeUnprepareResources(&context, Naming<dra::NodeUnprepareResourcesRequest>(claim),
                                       &response));
  Require(response.claims().size() == 1 && response.claims().contains(claim.claim_uid),
          response.DebugString());
  return response.claims().at(claim.claim_uid).error();
}

}  // namespace gpupart::testing
