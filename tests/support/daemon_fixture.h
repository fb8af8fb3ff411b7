#pragma once

#include <future>

#include "support/boards.h"
#include "support/client.h"
#include "support/daemon.h"
#include "support/invariants.h"
#include "support/status_matchers.h"

namespace gpupart::testing {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

// A test of one daemon on a simulated host, which must have come to no harm by the end.
class DaemonFixture : public ::testing::Test {
 protected:
  // Builds the machine without starting the daemon.
  void Build(const std::string& host, const std::string& config = "") {
    daemon_ = std::make_unique<Daemon>(std::vector<std::string>{"--simulate", host}, config);
  }
  void Start(const std::string& host, const std::string& config = "") {
    Build(host, config);
    Restart();
  }
  // Returns once it has heard from NVML and Fabric Manager.
  void Restart() {
    daemon_->Start();
    client().Check("gpus");
  }

  Client client() const { return Client(daemon_->address()); }
  sim::Machine machine() const { return daemon_->machine(); }

  void Inject(const std::string& operation, const std::string& gpu, sim::Effect effect,
              int times = 1, int code = 0) {
    const std::string target = gpu.empty() ? "" : Pci(gpu).ToString();
    ASSERT_OK(machine().AddFault({{operation, target}, effect, 0, times, code}));
  }

  // Binds a function to vfio-pci as another program would.
  void BindByHand(const std::string& function) {
    const PciAddress address = Pci(function);
    const std::string device = "/sys/bus/pci/devices/" + address.ToString();
    const auto kernel = machine().MakeKernel();
    if (machine().PersistenceMode(address)) ASSERT_OK(machine().SetPersistenceMode(address, false));
    ASSERT_OK(kernel->Write(device + "/driver_override", "vfio-pci"));
    ASSERT_OK(kernel->Write("/sys/bus/pci/drivers/" + machine().Driver(address) + "/unbind",
                            address.ToString()));
    ASSERT_OK(kernel->Write("/sys/bus/pci/drivers_probe", address.ToString()));
  }

  // Waits until the hardware has been asked to do this.
  [[nodiscard]] bool Reaches(const std::string& operation) const {
    return Eventually([&] {
      const std::vector<sim::Operation> done = machine().TakeOperations();
      return std::any_of(done.begin(), done.end(),
                         [&](const auto& each) { return each.name == operation; });
    });
  }

  [[nodiscard]] bool GetsConditions(const std::string& id, const std::string& reasons) const {
    return Eventually([&] { return ConditionsOf(client().Get(id).value()) == reasons; });
  }
  [[nodiscard]] bool Settles() const {
    return Eventually([&] { return IsSettled(client()); });
  }

  template <typename Call>
  auto InBackground(Call call) {
    return std::async(std::launch::async, std::move(call));
  }

  void TearDown() override {
    if (!daemon_) return;
    EXPECT_THAT(machine().Violations(), IsEmpty());
    EXPECT_OK(machine().ClearFaults());
    // A clean exit also gives the sanitizers their say.
    if (daemon_->process().Running()) EXPECT_EQ(daemon_->Stop(), 0);
    EXPECT_THAT(daemon_->Log(), Not(HasSubstr("Sanitizer")));
    if (HasFailure()) std::cerr << daemon_->Log();
  }

  std::unique_ptr<Daemon> daemon_;
};

}  // namespace gpupart::testing
