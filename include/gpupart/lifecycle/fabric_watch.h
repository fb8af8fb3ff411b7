#pragma once

#include <optional>
#include <string>

#include "gpupart/lifecycle/host.h"

namespace gpupart {

// Follows Fabric Manager through its outages and restarts. For one thread at a time.
//
// In restart mode it must be told the active partitions within 60 s, and keeps routing for those
// alone. The ledger knows its own; this records everyone else's.
class FabricWatch {
 public:
  FabricWatch(Host& host, std::optional<ForeignPartitions> recorded)
      : host_(host), recorded_(std::move(recorded)) {}

  // Asks for the partition list and acts on the answer. Returns whether an outage has just ended.
  bool Poll();

 private:
  std::vector<uint32_t> ActiveSet(const HostView& view) const;
  bool OfferActiveSet();
  void RecordForeignPartitions();

  Host& host_;
  std::optional<ForeignPartitions> recorded_;
  bool recorded_is_stored_ = true;
  bool out_ = false;
  bool said_no_record_ = false;
};

}  // namespace gpupart
