#include "gpupart/base/install_paths.h"

#include "gpupart/base/files.h"

namespace gpupart {
namespace {

std::string Parent(const std::string& path) { return path.substr(0, path.rfind('/')); }

}  // namespace

std::string Version() { return GPUPART_VERSION; }

std::string PrivatePath(absl::string_view relative) {
  const std::string prefix = Parent(Parent(LinkTarget("/proc/self/exe")));
  return absl::StrCat(prefix, "/" GPUPART_PRIVATE_DIR "/", relative);
}

}  // namespace gpupart
