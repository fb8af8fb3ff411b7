#include "plugin.h"

#include <absl/time/clock.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "gpupart/base/json.h"
#include "gpupart/base/log.h"
#include "gpupart/base/parallel.h"
#include "gpupart/base/text.h"
#include "gpupart/client/connection.h"
#include "gpupart/client/errors.h"

namespace gpupart::kube {
namespace {

constexpr int kMostClaims = 256;
// The API server's limit.
constexpr size_t kMostClaimDevices = 32;
constexpr absl::Duration kKubeletPatience = absl::Seconds(45);
constexpr absl::Duration kPublishPatience = absl::Seconds(10);

// Short of the kubelet's, so that the pod's event says what is being waited for.
absl::Time DeadlineFor(const grpc::ServerContext& context) {
  const absl::Time now = absl::Now();
  return now + 0.9 * std::min(absl::FromChrono(context.deadline()) - now, kKubeletPatience);
}

grpc::Status TooManyClaims() {
  return {grpc::StatusCode::INVALID_ARGUMENT,
          absl::StrCat("one call takes at most ", kMostClaims, " claims")};
}

// The daemon's reason comes first, for those who search events.
template <typename Request>
absl::StatusOr<ResponseTo<Request>> Ask(Connection& daemon, const Request& request,
                                        absl::Time deadline) {
  auto answer = daemon.Call(request, deadline);
  if (answer.ok()) return answer;
  const absl::Status& status = answer.status();
  return absl::Status{
      status.code(),
      absl::StrCat(ReasonText(status), ": ", status.message(),
                   absl::IsDeadlineExceeded(status)
                       ? "; it carries on, and the kubelet's next try gets the result"
                       : "")};
}

// A claim that lacks a board's switches is refused before the board is reset for nothing.
absl::Status CheckWholeBoard(Connection& daemon, const Claim& claim, v1::AllocateRequest request,
                             absl::Time deadline) {
  ASSIGN_OR_RETURN(const auto host, Ask(daemon, v1::GetHostRequest(), deadline));
  if (host.host().fabric().mode() != v1::FABRIC_MODE_WHOLE_BOARD) return absl::OkStatus();
  request.set_validate_only(true);
  ASSIGN_OR_RETURN(const auto plan, Ask(daemon, request, deadline));
  return FunctionsFor(claim, plan.allocation()).status();
}

absl::StatusOr<std::vector<v1::AllocateRequest>> RequestsFor(Connection& daemon, const Claim& claim,
                                                             absl::Time deadline) {
  std::vector<v1::AllocateRequest> requests;
  if (!claim.slices.empty()) {
    v1::GetTopologyRequest with_menus;
    with_menus.set_with_slice_menus(true);
    ASSIGN_OR_RETURN(const auto topology, Ask(daemon, with_menus, deadline));
    for (size_t index = 0; index < claim.slices.size(); ++index) {
      ASSIGN_OR_RETURN(requests.emplace_back(), RequestForSlice(claim, index, topology));
    }
  }
  if (claim.devices.empty()) return requests;
  ASSIGN_OR_RETURN(requests.emplace_back(), RequestFor(claim));
  RETURN_IF_ERROR(CheckWholeBoard(daemon, claim, requests.back(), deadline));
  return requests;
}

}  // namespace

grpc::Status Plugin::NodePrepareResources(grpc::ServerContext* context,
                                          const dra::NodePrepareResourcesRequest* request,
                                          dra::NodePrepareResourcesResponse* response) {
  if (request->claims_size() > kMostClaims) return TooManyClaims();
  const absl::Time deadline = DeadlineFor(*context);
  std::vector<dra::NodePrepareResourceResponse> results(request->claims_size());
  InParallel(results.size(), [&](size_t index) {
    const dra::Claim& claim = request->claims(static_cast<int>(index));
    results[index].set_error(
        Attempt(claim, "prepare", [&] { return Prepare(claim, deadline, results[index]); }));
  });
  for (int index = 0; index < request->claims_size(); ++index) {
    (*response->mutable_claims())[request->claims(index).uid()] = results[index];
  }
  publisher_.Refresh();
  return grpc::Status::OK;
}

grpc::Status Plugin::NodeUnprepareResources(grpc::ServerContext* context,
                                            const dra::NodeUnprepareResourcesRequest* request,
                                            dra::NodeUnprepareResourcesResponse* response) {
  if (request->claims_size() > kMostClaims) return TooManyClaims();
  const absl::Time deadline = DeadlineFor(*context);
  std::vector<std::string> errors(request->claims_size());
  InParallel(errors.size(), [&](size_t index) {
    const dra::Claim& claim = request->claims(static_cast<int>(index));
    errors[index] = Attempt(claim, "unprepare", [&] { return Unprepare(claim, deadline); });
  });
  for (int index = 0; index < request->claims_size(); ++index) {
    (*response->mutable_claims())[request->claims(index).uid()].set_error(errors[index]);
  }
  // Once this is answered the scheduler can reuse the devices, so any that the release has
  // quarantined must be withdrawn first.
  publisher_.Refresh(std::min(deadline, absl::Now() + kPublishPatience));
  return grpc::Status::OK;
}

std::string Plugin::Attempt(const dra::Claim& claim, const char* verb,
                            const std::function<absl::Status()>& work) {
  for (const std::string& name : {claim.namespace_(), claim.name(), claim.uid()}) {
    if (!IsObjectName(name)) return Quote(name) + " is not the namespace, name or UID of a claim";
  }
  {
    const MutexLock lock(mutex_);
    if (!busy_uids_.insert(claim.uid()).second) {
      return "an earlier call for this claim is still under way; try again";
    }
  }
  const absl::Status status = work();
  {
    const MutexLock lock(mutex_);
    busy_uids_.erase(claim.uid());
  }
  const std::string what = claim.namespace_() + "/" + claim.name();
  Log(status.ok() ? LogLevel::kInfo : LogLevel::kWarning,
      status.ok() ? absl::StrCat(verb, "d ", what)
                  : absl::StrCat("cannot ", verb, " ", what, ": ", status.message()),
      AllocationIdOf(claim.uid()));
  return Printable(status.message());
}

absl::Status Plugin::Prepare(const dra::Claim& asked, absl::Time deadline,
                             dra::NodePrepareResourceResponse& result) const {
  const std::string path = absl::StrCat(kResourceApi, "/namespaces/", asked.namespace_(),
                                        "/resourceclaims/", asked.name());
  ASSIGN_OR_RETURN(const Json object, api_.Call("GET", path, nullptr, deadline));
  ASSIGN_OR_RETURN(const Claim claim, ParseClaim(object, node_));
  if (claim.uid != asked.uid()) {
    return Error(Reason::kInvalidRequest,
                 "the claim was replaced by another of its name, with UID ", claim.uid,
                 "; delete the pod, so that it is scheduled afresh");
  }

  Connection daemon(daemon_);
  ASSIGN_OR_RETURN(const std::vector<v1::AllocateRequest> requests,
                   RequestsFor(daemon, claim, deadline));
  std::vector<Granted> granted;
  for (const v1::AllocateRequest& request : requests) {
    const auto response = Ask(daemon, request, deadline);
    if (absl::IsResourceExhausted(response.status())) {
      for (const std::string& gpu : request.gpus().addresses()) publisher_.NoteContested(gpu);
      if (!request.has_gpus())
        publisher_.NoteContested(request.has_mig() ? request.mig().gpu_address()
                                                   : request.vgpu().gpu_address());
    }
    RETURN_IF_ERROR(response.status());
    auto render = About<v1::RenderGuestRequest>(request.allocation_id());
    render.set_format(v1::GUEST_FORMAT_CDI);
    ASSIGN_OR_RETURN(const auto spec, Ask(daemon, render, deadline));
    granted.push_back({response->allocation(), spec.content()});
  }
  RETURN_IF_ERROR(files_.Write(claim, granted));
  std::vector<Claim::Device> devices = claim.devices;
  devices.insert(devices.end(), claim.slices.begin(), claim.slices.end());
  for (const Claim::Device& device : devices) {
    dra::Device& prepared = *result.add_devices();
    prepared.add_request_names(device.request);
    prepared.set_pool_name(claim.pool);
    prepared.set_device_name(device.name.ToString());
    prepared.add_cdi_device_ids(ClaimFiles::CdiDeviceId(claim, device.request));
  }
  return absl::OkStatus();
}

absl::Status Plugin::Unprepare(const dra::Claim& claim, absl::Time deadline) const {
  Connection daemon(daemon_);
  v1::ListAllocationsRequest of_tenant;
  of_tenant.set_tenant(claim.namespace_());
  ASSIGN_OR_RETURN(const auto listed, Ask(daemon, of_tenant, deadline));
  // Slices are made in turn, so only the one after the last can be under way and not listed yet.
  size_t slices = 1;
  for (size_t index = 0; index < kMostClaimDevices; ++index) {
    if (std::ranges::count(listed.allocations(), SliceIdOf(claim.uid(), index),
                           &v1::Allocation::allocation_id) > 0)
      slices = index + 2;
  }
  for (size_t index = 0; index <= slices; ++index) {
    const std::string id =
        index == 0 ? AllocationIdOf(claim.uid()) : SliceIdOf(claim.uid(), slices - index);
    ASSIGN_OR_RETURN(const auto response, Ask(daemon, About<v1::ReleaseRequest>(id), deadline));
    for (const v1::Device& device : response.quarantined_devices())
      Log(LogLevel::kWarning, device.address() + " is " + device.state_detail(), id);
  }
  return files_.Remove(claim.uid());
}

}  // namespace gpupart::kube
