#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "config.h"
#include "gpupart/base/mutex.h"
#include "gpupart/resources/pkey/subnet_manager.h"
#include "running_opensm.h"
#include "stored_file.h"

namespace gpupart::opensm {

// The fabric's partitions, on behalf of many hosts. Each call keeps the promise of its namesake in
// SubnetManager. All state is in the partition file and in OpenSM, so a crash at any point is
// mended by the repeat. Thread-safe.
class Partitions {
 public:
  // `config` must outlive it.
  explicit Partitions(const Config& config)
      : config_(config), file_(config.partition_file), opensm_(config.opensm) {}

  absl::StatusOr<std::vector<PartitionMember>> Members(const std::set<Guid>& ports,
                                                       Instant deadline);
  absl::Status Join(const std::string& host, Pkey pkey, const std::set<Guid>& ports,
                    Instant deadline);
  absl::Status Leave(const std::string& host, Pkey pkey, const std::set<Guid>& ports,
                     Instant deadline);
  absl::StatusOr<SubnetSecurity> Security(Instant deadline);

 private:
  absl::Status CheckOwner(const Grant& grant, Guid port, const std::string& host) const;
  // Changes the file, and waits until each port that is on the fabric is in or out.
  absl::Status Apply(const StoredFile::Edit& edit, Pkey pkey, const std::set<Guid>& ports,
                     bool join, Instant deadline);

  const Config& config_;
  StoredFile file_;
  RunningOpenSm opensm_;

  // Hosts ask every few seconds, which OpenSM is spared while it is known to agree with the file.
  struct Agreement {
    std::vector<PartitionMember> members;
    Instant until;
  };
  Mutex mutex_;
  std::map<Guid, Agreement> agreements_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gpupart::opensm
