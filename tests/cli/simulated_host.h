#pragma once

#include <memory>
#include <nlohmann/json.hpp>

#include "cli/ctl.h"
#include "support/daemon.h"
#include "support/status_matchers.h"

namespace gpupart::testing {

// On the hgx-h100 profile: module 2, which alone is partition 8.
inline constexpr char kGpu[] = "0000:19:00.0";
inline constexpr PciAddress kGpuAddress = {0, 0x19, 0, 0};

// The output of a command with --json that must succeed.
inline nlohmann::json CtlJson(const Daemon& daemon, Words arguments) {
  arguments.emplace_back("--json");
  const Finished finished = RunCtl(daemon.address(), arguments);
  EXPECT_THAT(finished, Prints("{"));
  return nlohmann::json::parse(finished.out);
}

[[nodiscard]] inline bool BecomesReady(const Daemon& daemon) {
  return Eventually([&] { return CtlJson(daemon, {"status"})["host"]["ready"] == true; });
}

// gpupartctl and a daemon that it talks to.
class SimulatedHostTest : public ::testing::Test {
 protected:
  void Start(const std::string& host = "hgx-h100", const std::string& config = "") {
    daemon_ = Daemon::Simulating(host, config);
    ASSERT_TRUE(BecomesReady(*daemon_));
  }

  Finished Ctl(const Words& arguments) const { return RunCtl(daemon_->address(), arguments); }
  nlohmann::json Json(const Words& arguments) const { return CtlJson(*daemon_, arguments); }
  Words Command(const Words& arguments) const { return CtlCommand(daemon_->address(), arguments); }

  std::unique_ptr<Daemon> daemon_;
};

}  // namespace gpupart::testing
