#pragma once

#include <string>
#include <vector>

#include "gpupart/resources/kernel/kernel.h"
#include "transaction.h"

// A simulated device file is "open" while someone has a flock on it. A probe takes the lock for an
// instant, so these take a transaction: under its lock no probe can get in anyone's way.
namespace gpupart::sim {

enum class Opener {
  // Exclusive, and kept by a write that blocks in the same process.
  kGroupUser,
  // Exclusive. Creates the file.
  kVm,
  kHungWrite,
  // Shared.
  kHostProgram,
};

// EBUSY if it is taken.
absl::StatusOr<UniqueFd> OpenLocked(const Transaction& files, const std::string& path,
                                    Opener opener);
bool IsLocked(const Transaction& files, const std::string& path);
// Stands in for Kernel::CountOpenFiles, but misses a second opening of a node that is open already.
std::string ListOpenNodes(const Transaction& files);

// The processes that have the file open through OpenLocked. Quick.
std::vector<Holder> FindNotedLockers(const Transaction& files, const std::string& path);
// All processes of this machine that have a lock on the file at this absolute path.
std::vector<Holder> FindLockers(const std::string& path);

// In a new child process, drops the locks of its parent's pretend VMs and programs on the machine
// in `dir`, which would otherwise run for as long as the child. Keeps the descriptor `keep`.
void CloseInheritedLocks(const std::string& dir, int keep);

}  // namespace gpupart::sim
