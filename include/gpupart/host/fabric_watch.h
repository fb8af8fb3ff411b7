#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "gpupart/base/fields.h"
#include "gpupart/host/host_status.h"
#include "gpupart/host/observer.h"
#include "gpupart/resources/nvswitch/fabric.h"
#include "gpupart/store/store.h"
#include "resources/nvswitch/nvswitch.pb.h"

namespace gpupart {

// The partitions that Fabric Manager last listed as active, other than the ledger's own.
struct ForeignPartitions {
  std::string boot_id;
  std::vector<uint32_t> ids;
  GPUPART_FIELDS(boot_id, ids)
  using Message = wire::ForeignPartitions;

  friend bool operator==(const ForeignPartitions&, const ForeignPartitions&) = default;
};

// Follows Fabric Manager through its outages and restarts. For one thread at a time.
//
// In restart mode it must be told the active partitions within 60 s, and keeps routing for those
// alone. The ledger knows its own; this records everyone else's.
class FabricWatch {
 public:
  FabricWatch(Fabric& fabric, const Observer& observer, Store& store,
              std::optional<ForeignPartitions> recorded)
      : fabric_(fabric), observer_(observer), store_(store), recorded_(std::move(recorded)) {}

  // Asks for the partition list and acts on the answer. Returns whether an outage has just ended.
  bool Poll();
  // Whether it answers and no partition is active, so that no VM depends on the next Poll.
  bool IsAtRest() const;

 private:
  std::vector<uint32_t> ActiveSet(const HostStatus& host) const;
  bool OfferActiveSet();
  void RecordForeignPartitions();

  Fabric& fabric_;
  const Observer& observer_;
  Store& store_;
  std::optional<ForeignPartitions> recorded_;
  bool recorded_is_stored_ = true;
  bool out_ = false;
  bool said_no_record_ = false;
};

}  // namespace gpupart
