#pragma once

#include <absl/strings/str_cat.h>

#include <string>
#include <vector>

#include "cli/ctl.h"
#include "gpupart/sim/settings.h"
#include "support/daemon_fixture.h"

namespace gpupart::testing {

using ::testing::AllOf;
using ::testing::Contains;

inline constexpr char kFirstGpu[] = "gpus {addresses: '10:00.0'} ";
inline constexpr char kWarmPool[] = R"("vfio": {"warm_pool": true})";
inline constexpr char kHopperCard[] = "0302 10de:2331 driver=nvidia persistence=on";

// One line for each, such as "baseline RESTORED ecc was off and not on".
inline std::vector<std::string> Lines(const google::protobuf::RepeatedPtrField<v1::Evidence>& all) {
  std::vector<std::string> lines;
  for (const v1::Evidence& each : all) {
    const std::string& result = v1::EvidenceResult_Name(each.result());
    std::string line =
        absl::StrCat(each.name(), " ", result.substr(sizeof "EVIDENCE_RESULT"), " ", each.detail());
    for (const auto& [name, value] : each.values()) absl::StrAppend(&line, " ", name, "=", value);
    lines.push_back(line);
  }
  return lines;
}

class HandOverFixture : public DaemonFixture {
 protected:
  Finished Ctl(const Words& arguments) const { return RunCtl(daemon_->address(), arguments); }

  void Change(const std::string& name, const std::string& value, const std::string& device = "10") {
    ASSERT_OK(sim::ChangeSetting(machine(), Pci(device), name, value));
  }
  std::string Setting(const std::string& name) const {
    return sim::ReadSetting(machine(), Pci("10"), name).value();
  }

  // A tenant gets the GPU on 10, changes a setting, and leaves.
  v1::ReleaseResponse Visit(const std::string& name, const std::string& value) {
    EXPECT_OK(client().Allocate("vm", kFirstGpu));
    Change(name, value);
    return client().Release("vm").value();
  }

  v1::Receipt ReceiptOf(const std::string& id, int index = 0) const {
    return client()
        .Ask<v1::GetReceiptResponse>("allocation_id: '" + id + "'")
        .value()
        .receipts()
        .at(index);
  }

  // One line for each event: its type, its tenant and its message.
  std::vector<std::string> HistoryOf(const std::string& device) const {
    std::vector<std::string> lines;
    const auto history =
        client().Ask<v1::GetDeviceHistoryResponse>("device: '" + device + "'").value();
    for (const v1::Event& event : history.events())
      lines.push_back(absl::StrCat(event.type(), " ", event.tenant(), ": ", event.message()));
    return lines;
  }

  [[nodiscard]] bool Becomes(v1::DeviceState state, const std::string& device = "10") const {
    return Eventually([&] { return client().Device(device).state() == state; });
  }
};

}  // namespace gpupart::testing
