#pragma once

#include <absl/strings/string_view.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "gpupart/base/pci_address.h"
#include "gpupart/host/host_status.h"
#include "gpupart/resources/gpu/health_options.h"
#include "gpupart/resources/pci/kernel_log.h"

// What the agent in a guest says; src/guest/scripts/agent.sh describes the lines. The guest may
// send anything, so whatever is past these limits or cannot be read is dropped. No I/O.
namespace gpupart {

inline constexpr size_t kMostAgentLineBytes = 512;
inline constexpr size_t kMostAgentGpus = 64;
inline constexpr size_t kMostAgentFaultsOfGpu = 64;
inline constexpr size_t kMostAgentChecks = 16;
inline constexpr size_t kMostAgentCheckBytes = 200;

struct AgentReport {
  struct Logged {
    LoggedFault fault;
    uint64_t count = 0;
  };
  struct Gpu {
    // The guest's driver has answered about it.
    bool answered = false;
    uint64_t uncorrected = 0;
    uint64_t corrected = 0;
    bool remap_pending = false;
    bool remap_failed = false;
    std::vector<Logged> logged;
  };

  // By the address on the host that the guest gives, which need not be one of its own.
  std::map<PciAddress, Gpu> gpus;
  bool self_checked = false;
  // Printable.
  std::vector<std::string> failed_checks;
};

// Finds the reports in one connection's bytes, however those are cut up.
class AgentReportReader {
 public:
  // The last report that these bytes complete.
  std::optional<AgentReport> Take(absl::string_view bytes);

 private:
  // Returns whether the line ends a report.
  bool TakeLine(absl::string_view line);
  void TakeAnswer(absl::string_view kind, absl::string_view fields);
  void TakeLogged(absl::string_view rest);
  // Null unless the report has named a GPU at this address of the guest.
  AgentReport::Gpu* GpuAt(const PciAddress& in_guest);

  std::string line_;
  // Absent between two reports.
  std::optional<AgentReport> report_;
  std::map<PciAddress, PciAddress> on_host_;
};

// What the guest's word on `address` calls for, up to HealthOptions::guest_limit.
GpuByGuest JudgeReported(const PciAddress& address, const AgentReport::Gpu& gpu,
                         const HealthOptions& options);

}  // namespace gpupart
