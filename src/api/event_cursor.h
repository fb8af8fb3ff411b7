#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <string>

#include "gpupart/store/event.h"
#include "gpupart/store/store.h"
#include "gpupart/v1/host_service.pb.h"

namespace gpupart {

// The stream, the sequence number and the event's time. The time tells a restored copy of a state
// file, which numbers its later events anew, from the file itself.
std::string CursorOf(const Store& store, const Event& event);

// The sequence number after which the watch begins.
absl::StatusOr<uint64_t> StartOfWatch(Store& store, const v1::WatchEventsRequest& request);

}  // namespace gpupart
