#pragma once

#include <optional>
#include <string>

#include "support/daemon_fixture.h"

namespace gpupart::testing {

// A daemon on a simulated host, and a real libvirtd without privileges, on sockets and folders of
// its own. The GPUs are in a PCI domain that no machine has, so no domain can start with them.
class LibvirtdFixture : public DaemonFixture {
 protected:
  void SetUp() override;
  void TearDown() override;

  // `settings` are more members of the config's libvirt section, each after a comma.
  void StartDaemon(const std::string& settings = "");
  // For the next Restart. `others` are more members of the config itself, in the same way.
  void SetLibvirtSettings(const std::string& settings, const std::string& others = "");
  // Returns once it answers.
  void StartLibvirtd();
  void StopLibvirtd();
  Process& libvirtd() { return *libvirtd_; }

  // Its output. Adds a test failure if it fails.
  std::string Virsh(const std::vector<std::string>& arguments) const;
  void Define(const std::string& xml) const;
  std::string Stored(const std::string& name) const;

  absl::StatusOr<v1::AttachDomainResponse> Attach(const std::string& id, const std::string& domain,
                                                  const std::string& rest = "") const;
  absl::StatusOr<v1::DetachDomainResponse> Detach(const std::string& id) const;
  [[nodiscard]] bool ShowsDomain(const std::string& id, v1::DomainState state) const;
  [[nodiscard]] bool Announces(const std::string& event, int times = 1) const;

  const TempDir dir_;

 private:
  std::string Uri() const;

  std::optional<Process> libvirtd_;
};

// A q35 domain that starts at once and boots nothing, with more children of <devices>.
std::string TinyDomain(const std::string& name, const std::string& devices = "");

// SmallPcieHost, with its GPUs on 7fff:10:00.0, 7fff:20:00.0 and 7fff:30:00.0.
std::string UnrealHost();

// An element that passes the GPU on this bus of that host, such as "10".
std::string HostDeviceOnBus(const std::string& bus);

}  // namespace gpupart::testing
