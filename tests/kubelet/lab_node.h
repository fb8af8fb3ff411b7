#pragma once

#include <optional>
#include <string>

#include "fleet/cluster.h"
#include "support/process.h"
#include "support/test_files.h"

namespace gpupart::testing {

// The lab's guest as the node "lab" of a cluster, with gpupartd, containerd and a kubelet under
// systemd. It has the driver's image, and "tenant:1" with busybox and vfio-client. Its network
// reaches the API server and nothing else. Failures throw.
class LabNode {
 public:
  // What is missing on this machine; empty if nothing is.
  static std::string Lacks();

  explicit LabNode(const Cluster& cluster);
  ~LabNode();

  // The output of a shell command. The first call after a boot waits for it.
  std::string Run(const std::string& command);
  // Cuts the power, once the disk has been written.
  void Reboot();

 private:
  void Boot();

  const Cluster& cluster_;
  const TempDir dir_;
  std::optional<Process> guest_;
};

}  // namespace gpupart::testing
