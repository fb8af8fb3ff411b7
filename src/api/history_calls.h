#pragma once

#include <absl/status/status.h>

#include "gpupart/api/server.h"
#include "gpupart/v1/host_service.pb.h"

namespace gpupart {

// The calls that read the journal.
absl::Status AnswerGetReceipt(const Services& services, const v1::GetReceiptRequest& request,
                              v1::GetReceiptResponse& response);
absl::Status AnswerGetDeviceHistory(const Services& services,
                                    const v1::GetDeviceHistoryRequest& request,
                                    v1::GetDeviceHistoryResponse& response);
absl::Status AnswerListUsage(const Services& services, const v1::ListUsageRequest& request,
                             v1::ListUsageResponse& response);

}  // namespace gpupart
