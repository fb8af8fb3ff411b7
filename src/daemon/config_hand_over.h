#pragma once

#include "gpupart/config/reader.h"
#include "gpupart/host/options.h"
#include "gpupart/store/journal.h"

namespace gpupart {

// The config's "hand_over" and "history" sections.
config::Reader HandOverSection(HandOverOptions& target);
config::Reader HistorySection(JournalLimits& target);

}  // namespace gpupart
