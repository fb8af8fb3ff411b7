#pragma once

#include <grpcpp/support/status.h>

#include "gpupart/base/json.h"
#include "gpupart/base/pci_address.h"
#include "gpupart/base/status.h"
#include "gpupart/v1/host_service.grpc.pb.h"

// Turns a daemon's answers into what the page takes; page/api.js describes that.
namespace gpupart::dashboard {

// The status of a call, with a remedy if gRPC itself gave it.
absl::Status Interpret(const grpc::Status& status);

Json ToJson(const google::protobuf::Message& message);

// Every browser gets this for every host, so it leaves out what only a host's panel shows.
Json Summarise(v1::Host host, const v1::GetTopologyResponse& topology,
               const v1::ListPartitionsResponse& partitions,
               v1::ListAllocationsResponse allocations);

// The newest events of the part at this address, and the receipts of its last hand-overs.
absl::StatusOr<Json> AskAboutPart(v1::HostService::Stub& daemon, const PciAddress& address);

}  // namespace gpupart::dashboard
