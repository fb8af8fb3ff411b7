#pragma once

#include <functional>
#include <string>
#include <vector>

#include "gpupart/sim/health.h"
#include "support/daemon_fixture.h"

namespace gpupart::testing {

using sim::AerSeverity;
using sim::Effect;
using ::testing::AllOf;
using ::testing::Contains;

inline constexpr auto kHealthy = v1::HEALTH_STATE_HEALTHY;
inline constexpr auto kUnknown = v1::HEALTH_STATE_UNKNOWN;
inline constexpr auto kWarning = v1::HEALTH_STATE_WARNING;
inline constexpr auto kFaulty = v1::HEALTH_STATE_FAULTY;

inline std::string LinkedGpus() { return TwoGpus("0302 10de:26b9 driver=nvidia link=16x16"); }

class Watch : public DaemonFixture {
 protected:
  v1::DeviceHealth HealthOf(const std::string& device) { return client().Device(device).health(); }

  [[nodiscard]] bool Becomes(const std::string& device, v1::HealthState state,
                             const std::string& action = "") {
    return Eventually([&] {
      const v1::DeviceHealth health = HealthOf(device);
      return health.state() == state && health.recommended_action() == action;
    });
  }
  [[nodiscard]] bool IsQuarantined(const std::string& device) {
    return Eventually(
        [&] { return client().Device(device).state() == v1::DEVICE_STATE_QUARANTINED; });
  }

  uint64_t Counted(const std::string& device, const std::string& what) {
    const v1::DeviceHealth health = HealthOf(device);
    for (const v1::ErrorCount& entry : health.errors()) {
      if (entry.source() + " " + entry.code() == what) return entry.count();
    }
    return 0;
  }
  [[nodiscard]] bool Counts(const std::string& device, const std::string& what, uint64_t count) {
    return Eventually([&] { return Counted(device, what) == count; });
  }

  // Returns once the daemon has made a whole look at every source that began after the call.
  void AwaitLook(const std::string& device = "20") {
    for (int look = 0; look < 2; ++look) {
      const uint64_t before = Counted(device, "aer correctable");
      Aer(device, AerSeverity::kCorrectable);
      ASSERT_TRUE(Counts(device, "aer correctable", before + 1));
    }
  }

  void Xid(const std::string& gpu, uint32_t code, const std::string& text = "") {
    ASSERT_OK(sim::InjectXid(machine(), Pci(gpu), code, text));
  }
  void Aer(const std::string& device, AerSeverity severity, uint64_t count = 1) {
    ASSERT_OK(sim::InjectAer(machine(), Pci(device), severity, count));
  }
  absl::Status Reset(const std::string& gpu) {
    return client().Call("ResetDevice", "address: '" + Pci(gpu).ToString() + "'");
  }
  absl::StatusOr<v1::Allocation> Take(const std::string& id, const std::string& gpu) {
    return client().Allocate(id, "gpus {addresses: '" + Pci(gpu).ToString() + "'}");
  }
  absl::StatusOr<v1::ReportHealthResponse> Report(const std::string& id, const std::string& rest) {
    return client().Ask<v1::ReportHealthResponse>("allocation_id: '" + id + "' " + rest);
  }
  std::vector<std::string> Released(const std::string& id) {
    const v1::ReleaseResponse response = client().Release(id).value();
    std::vector<std::string> addresses;
    for (const v1::Device& device : response.quarantined_devices()) {
      addresses.push_back(device.address());
    }
    return addresses;
  }

  // As "type action".
  std::vector<std::string> Advice() {
    std::vector<std::string> found;
    for (const v1::Event& event : client().Events()) {
      if (event.recommended_action().empty()) continue;
      found.push_back(event.type() + " " + event.recommended_action());
    }
    return found;
  }

  // Runs `call` with `during` happening while its first `operation` on the GPU is under way.
  template <typename Call>
  auto While(const std::string& operation, const std::string& gpu, const Call& call,
             const std::function<void()>& during) {
    machine().TakeOperations();
    Inject(operation, gpu, Effect::kHang);
    auto result = InBackground(call);
    EXPECT_TRUE(Reaches(operation));
    during();
    EXPECT_OK(machine().ClearFaults());
    return result.get();
  }

  void Provoke(const std::string& gpu, const std::string& port) {
    for (const uint32_t code : {45, 74, 119, 154}) Xid(gpu, code);
    ASSERT_OK(sim::WriteKernelLog(
        machine(), "NVRM: GPU " + Pci(gpu).ToString() + ": GPU has fallen off the bus."));
    Aer(port, AerSeverity::kFatal);
  }

  std::string LogPath() { return machine().root() + "/dev/kmsg"; }
};

}  // namespace gpupart::testing
