#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "gpupart/base/clock.h"
#include "gpupart/topology/network.h"

namespace gpupart {

// A port's place in one partition.
struct PartitionMember {
  Pkey pkey = 0;
  Guid guid = 0;
  // A full member with this key at index 0, as Join makes it.
  bool as_joined = true;

  friend auto operator<=>(const PartitionMember&, const PartitionMember&) = default;
};

// What decides whether partitions keep tenants apart. It never holds a key's value.
struct SubnetSecurity {
  // Whether ports are full members of the default partition; absent if that cannot be told.
  std::optional<bool> default_is_full;
  // The settings that are still at an unsafe default, such as "m_key"; absent if unknown.
  std::optional<std::vector<std::string>> default_keys;
};

// Whoever keeps the fabric's partitions. It changes only the ports that it is given, and never the
// default partition. Every call is safe to repeat, ends within the configured time, and on failure
// gives kSubnetManagerUnavailable with the cause and the remedy. Thread-safe.
class SubnetManager {
 public:
  virtual ~SubnetManager() = default;

  // As SubnetManager.kind in the API.
  virtual std::string Kind() const = 0;

  // Every partition, other than the default one, that one of these ports is in. It fails while the
  // subnet manager is down, even with no ports given.
  virtual absl::StatusOr<std::vector<PartitionMember>> Members(const std::set<Guid>& ports) = 0;

  // Present if Members has to list the whole fabric, which is costly: how often a host may do that
  // just to watch its tenants' ports.
  virtual std::optional<Milliseconds> ListingInterval() const { return std::nullopt; }

  // Both succeed only once reading back shows the change made. A port that joins keeps its other
  // partitions.
  virtual absl::Status Join(Pkey pkey, const std::set<Guid>& ports) = 0;
  virtual absl::Status Leave(Pkey pkey, const std::set<Guid>& ports) = 0;

  virtual absl::StatusOr<SubnetSecurity> Security() = 0;

  // Logs in as `fresh` does from now on. That was made from the same options, but later.
  virtual void TakeCredentialsOf(const SubnetManager& /*fresh*/) {}
};

}  // namespace gpupart
