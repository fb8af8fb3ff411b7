#include "gpupart/base/commit.h"

#include "commit.inc"
#include "gpupart/base/install_paths.h"

namespace gpupart {

std::string Commit() { return GPUPART_COMMIT; }

std::string VersionAndCommit() { return Version() + " (commit " + Commit() + ")"; }

}  // namespace gpupart
