#pragma once

#include <string>

#include "gpupart/guest/guest.h"
#include "layout.h"

namespace gpupart::guest {

struct MergedDomain {
  std::string xml;
  Layout layout;
};

// RenderLibvirt, with the layout that it gave the guest.
absl::StatusOr<MergedDomain> MergeDomain(const Guest& guest, absl::string_view domain_xml);

}  // namespace gpupart::guest
