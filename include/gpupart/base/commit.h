#pragma once

#include <string>

namespace gpupart {

// The hash of the commit that this was built from. It ends in "-modified" if the checkout had
// changes, and is "unknown" for source that came from neither git nor "git archive".
std::string Commit();

// What --version prints after a program's name: the release and the commit.
std::string VersionAndCommit();

}  // namespace gpupart
