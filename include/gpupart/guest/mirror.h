#pragma once

#include <string>

#include "gpupart/guest/guest.h"

namespace gpupart {

// For a domain that someone else fills and places, as KubeVirt does: moves the PCI functions that
// it passes into a tree that mirrors the host's, makes room for their BARs and adds NCCL's file.
// Its NUMA cells, pinning and metadata stay as they are. A domain that passes no GPU function is
// returned untouched. Fails as RenderLibvirt does.
//
// It knows its earlier work by the controllers' aliases alone, so the result may be given to it
// again even after its owner has dropped the elements that it does not understand.
absl::StatusOr<std::string> MirrorHostTree(const Topology& topology, absl::string_view domain_xml);

}  // namespace gpupart
