#pragma once

#include <gtest/gtest.h>
#include <sys/wait.h>

#include <cstdlib>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "gpupart/base/files.h"
#include "gpupart/sim/machine.h"
#include "support/process.h"
#include "support/status_matchers.h"
#include "support/test_files.h"

namespace gpupart::sim {

using ::gpupart::testing::Eventually;
using ::gpupart::testing::Fails;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

inline constexpr char kProbe[] = "/sys/bus/pci/drivers_probe";

inline PciAddress At(const std::string& name) { return PciAddress::Parse(name).value(); }

inline std::string Sys(const std::string& name, const std::string& attribute) {
  return "/sys/bus/pci/devices/" + name + "/" + attribute;
}

inline std::string DriverFile(const std::string& driver, const std::string& file) {
  return "/sys/bus/pci/drivers/" + driver + "/" + file;
}

// Runs `work` in a child, as the daemon runs its helpers.
inline pid_t Fork(const std::function<int()>& work) {
  const pid_t child = fork();
  if (child == 0) _exit(work());
  return child;
}

// The exit status, or 128 plus the signal.
inline int Reap(pid_t child) {
  int status = 0;
  waitpid(child, &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

class MachineFixture : public ::testing::Test {
 protected:
  void Boot(const std::string& description) {
    machine_ = std::make_unique<Machine>(Machine::Create(temp_ / "sim", description).value());
    kernel_ = machine_->MakeKernel();
    setenv(kMachineVariable, machine_->dir().c_str(), 1);
  }
  void BootProfile(const std::string& name) { Boot(LoadDescription(name).value()); }

  // The errno, or 0.
  int Write(const std::string& path, const std::string& value) {
    const absl::Status status = kernel_->Write(path, value);
    return status.ok() ? 0 : ErrnoOf(status);
  }
  std::string Read(const std::string& path) {
    return ReadAttribute(machine_->root() + path).value_or("(missing)");
  }
  bool Has(const std::string& path) { return PathExists(machine_->root() + path); }
  int GroupOf(const std::string& name) {
    return std::stoi(LinkName(machine_->root() + Sys(name, "iommu_group")));
  }

  void Rebind(const std::string& name, const std::string& driver_override) {
    EXPECT_OK(machine_->SetPersistenceMode(At(name), false));
    EXPECT_EQ(Write(Sys(name, "driver_override"), driver_override), 0);
    if (Has(Sys(name, "driver"))) {
      EXPECT_EQ(Write(Sys(name, "driver/unbind"), name), 0);
    }
    EXPECT_EQ(Write(kProbe, name), 0);
  }
  void ToVfio(const std::string& name) { Rebind(name, "vfio-pci"); }
  void ToHost(const std::string& name) { Rebind(name, "\n"); }

  [[nodiscard]] bool Reached(const Operation& operation) {
    return Eventually(
        [&] { return std::ranges::count(machine_->TakeOperations(), operation) > 0; });
  }

  gpupart::testing::TempDir temp_;
  std::unique_ptr<Machine> machine_;
  std::unique_ptr<Kernel> kernel_;
};

}  // namespace gpupart::sim
