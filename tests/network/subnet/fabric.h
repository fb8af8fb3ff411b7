#pragma once

#include <optional>
#include <string>
#include <vector>

#include "gpupart/base/json.h"
#include "gpupart/topology/network.h"
#include "support/certificates.h"

namespace gpupart::testing {

inline constexpr char kDefaultRule[] = "Default=0x7fff : ALL=limited, SELF=full ;\n";

// Real OpenSM on a fabric that ibsim simulates: one switch, with an adapter on each of its ports 1
// to 7. OpenSM and gpupart-opensm run on the first. Failures to start throw.
class Fabric {
 public:
  // Why there can be none on this machine; empty if there can.
  static std::string Missing();
  static constexpr Guid Port(int adapter) { return 0x0002c90300000001 + (Guid{0x10} * adapter); }

  // `options` are lines for opensm.conf.
  explicit Fabric(const std::string& rules = kDefaultRule, const std::string& options = "");

  const TempDir& dir() const { return dir_; }
  std::string partition_file() const { return dir_ / "partitions.conf"; }
  std::string Rules() const;
  // Without telling OpenSM.
  void WriteRules(const std::string& rules) const;

  Process& opensm() { return opensm_.value(); }
  void StartOpenSm();
  void StopOpenSm();
  // Signals OpenSM, and waits for the sweep to end.
  void Sweep();
  int Sweeps() const;
  // Pulls the cable or puts it back, and waits for OpenSM to notice.
  void SetLink(int adapter, bool up);
  // What smpquery reads from the port itself, as "0x8101 0x7fff"; free places are left out, but
  // for the first.
  std::string Keys(int adapter) const;

  // It serves the hosts "a" and "b", and the keys 0x0100 to 0x01ff. `changes` go into its config.
  std::vector<std::string> AgentCommand(const Json& changes = Json::object()) const;
  void StartAgent(const Json& changes = Json::object());
  Process& agent() { return agent_.value(); }
  const std::string& agent_address() const { return address_; }
  const Certificates& certificates() const { return certificates_; }

 private:
  std::vector<std::string> OnFabric(std::vector<std::string> argv) const;

  TempDir dir_;
  Certificates certificates_;
  std::string socket_name_;
  UniqueFd reserved_port_;
  std::string address_;
  std::optional<Process> simulator_;
  std::optional<Process> opensm_;
  std::optional<Process> agent_;
};

}  // namespace gpupart::testing
