#pragma once

#include <absl/status/statusor.h>
#include <grpcpp/impl/service_type.h>
#include <grpcpp/support/sync_stream.h>

#include <cstdint>
#include <memory>
#include <string>

#include "admission.h"
#include "gpupart/api/server.h"
#include "gpupart/core/ledger.h"
#include "gpupart/host/health.h"
#include "gpupart/host/host_status.h"
#include "gpupart/host/neighbours.h"
#include "gpupart/host/observer.h"
#include "gpupart/store/event.h"
#include "gpupart/store/store.h"
#include "gpupart/topology/device.h"
#include "gpupart/v1/host_service.pb.h"
#include "gpupart/v1/topology.pb.h"

namespace gpupart {

// The implementation of gpupart.v1.HostService. All of the arguments must outlive it.
std::unique_ptr<grpc::Service> MakeHostService(const Services& services, Admission& admission,
                                               const ServerOptions& options,
                                               const Reloading& reloading);

// The rest are the parts of it that have files of their own.

// With its reason and details as google.rpc.ErrorInfo.
grpc::Status ToWire(const absl::Status& status);

// ReportHealth. Returns the GPU that the report was about.
absl::StatusOr<PciAddress> TakeHealthReport(const Services& to,
                                            const v1::ReportHealthRequest& request,
                                            const std::string& caller);

// RenderGuest.
absl::Status Render(const Services& to, const Allocation& record, const GuestOptions& options,
                    const v1::RenderGuestRequest& request, v1::RenderGuestResponse& response);
PassOptions ParseOptions(const v1::PassOptions& options);

// WatchEvents, for a call that has been admitted.
absl::Status StreamEvents(const Services& to, const Admission& admission,
                          grpc::ServerContext& context, const v1::WatchEventsRequest& request,
                          grpc::ServerWriter<v1::WatchEventsResponse>& stream);

// An allocation with its domain, and with what it shares with up to `most_ids` others.
v1::Allocation DescribeInFull(const Services& to, const HostStatus& host,
                              const Neighbours& neighbours, const Allocation& record,
                              size_t most_ids = SIZE_MAX);

absl::Status AnswerListAllocations(const Services& to, const v1::ListAllocationsRequest& request,
                                   v1::ListAllocationsResponse& response);
// All of DrainHost but the cordon.
v1::DrainHostResponse DescribeOccupants(const Services& to);

}  // namespace gpupart
