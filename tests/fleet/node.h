#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "fleet/cluster.h"
#include "gpupart/base/pci_address.h"
#include "support/client.h"
#include "support/daemon.h"

namespace gpupart::testing {

// What a VM's container would get from a claim.
struct Prepared {
  // The driver's; if there is one, the rest is empty.
  std::string error;
  // By request, from the metadata files that are mounted.
  std::map<std::string, std::vector<PciAddress>> requests;
  std::set<std::string> device_nodes;
  std::set<std::string> mounts;
  std::set<std::string> environment;
  std::set<std::string> mediated_devices;

  // Those of the requests whose names start with `prefix`, in order of request.
  std::vector<PciAddress> Addresses(const std::string& prefix = "") const;
};

// A node of the cluster with a simulated host, its daemon and its driver. This object plays the
// kubelet and the container runtime. Failures throw.
class Node {
 public:
  struct Options {
    std::string name;
    std::string rack;
    // As for Daemon::Simulating.
    std::string host;
    std::string config;
    std::string driver_interval = "0.2";
  };

  // Returns once the driver has published some device.
  Node(const Cluster& cluster, Options options);

  const std::string& name() const { return options_.name; }
  Daemon& daemon() { return *daemon_; }
  Client client() const { return Client(daemon_->address()); }
  Process& driver() { return *driver_; }
  std::string token_file() const { return dir_ / "token"; }
  std::string cdi_dir() const { return dir_ / "cdi"; }
  // The CDI specs and the folders of metadata.
  std::vector<std::string> ClaimFiles() const;

  std::vector<std::string> DriverCommand() const;
  // Kills a driver that is running, and returns once the new one is registered.
  void StartDriver();
  void Register();

  // The devices of all its slices, in order; nothing unless it has a whole pool.
  std::optional<nlohmann::json> Devices() const;
  // The names of those that have no taint.
  std::optional<std::vector<std::string>> Published() const;

  Prepared Prepare(const Placement& claim,
                   std::chrono::seconds limit = std::chrono::seconds(45)) const;
  // Returns the driver's error.
  std::string Unprepare(const Placement& claim) const;

 private:
  void ApplyCdiDevice(const std::string& id, Prepared& prepared) const;

  const Cluster& cluster_;
  const Options options_;
  const TempDir dir_;
  std::unique_ptr<Daemon> daemon_;
  std::optional<Process> driver_;
  std::string endpoint_;
};

}  // namespace gpupart::testing
