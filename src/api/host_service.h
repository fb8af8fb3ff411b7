#pragma once

#include <absl/status/statusor.h>
#include <grpcpp/impl/service_type.h>

#include <cstdint>
#include <memory>
#include <string>

#include "admission.h"
#include "gpupart/api/server.h"
#include "gpupart/core/ledger.h"
#include "gpupart/host/health.h"
#include "gpupart/host/host_status.h"
#include "gpupart/host/observer.h"
#include "gpupart/store/event.h"
#include "gpupart/store/store.h"
#include "gpupart/topology/device.h"
#include "gpupart/v1/host_service.pb.h"
#include "gpupart/v1/topology.pb.h"

namespace gpupart {

// The implementation of gpupart.v1.HostService. All of the arguments must outlive it.
std::unique_ptr<grpc::Service> MakeHostService(const Services& services, Admission& admission,
                                               const ServerOptions& options);

// The rest are the parts of it that have files of their own.

// ReportHealth. Returns the GPU that the report was about.
absl::StatusOr<PciAddress> TakeHealthReport(const Services& to,
                                            const v1::ReportHealthRequest& request,
                                            const std::string& caller);

// RenderGuest.
absl::StatusOr<std::string> Render(const Allocation& record, const Observer& observer,
                                   const GuestOptions& options,
                                   const v1::RenderGuestRequest& request);

// The stream, the sequence number and the event's time. The time tells a restored copy of a state
// file, which numbers its later events anew, from the file itself.
std::string CursorOf(const Store& store, const Event& event);

// The sequence number after which the watch begins.
absl::StatusOr<uint64_t> StartOfWatch(Store& store, const v1::WatchEventsRequest& request);

}  // namespace gpupart
