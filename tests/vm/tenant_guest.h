#pragma once

#include <string>
#include <vector>

#include "gpupart/topology/topology.h"
#include "support/test_files.h"

namespace gpupart::testing {

// The files with which QEMU boots the lab's kernel as a tenant's Linux, and the way to run commands
// there. Its root is a copy of this machine's files. It has systemd, and no network.
class TenantGuest {
 public:
  // What is missing on this machine; empty if nothing is.
  static std::string Lacks();

  TenantGuest();

  // Before the boot: has cloud-init run with this data.
  void UseCloudInit(const std::string& user_data) const;

  std::string kernel() const { return dir_ / "vmlinuz"; }
  std::string initramfs() const { return dir_ / "initramfs"; }
  std::string console() const { return dir_ / "console"; }
  static constexpr char kKernelArguments[] =
      "console=ttyS0 quiet no_timer_check mitigations=off cryptomgr.notests panic=-1";
  // QEMU's arguments for its two file systems, which go on the root bus.
  std::vector<std::string> FileSystems() const;
  // QEMU's arguments for an emulated device in the place of a passed one. It has the same large
  // BAR, and the guest's kernel reads the identity of `device` from there.
  std::vector<std::string> StandIn(const Device& device, const std::string& bus) const;

  // The output of a shell command. The first call waits for the boot. Throws if there is no answer.
  std::string Run(const std::string& command) const;
  // It is /run/lab in the guest.
  const TempDir& shared() const { return dir_; }

 private:
  const TempDir dir_;
};

}  // namespace gpupart::testing
