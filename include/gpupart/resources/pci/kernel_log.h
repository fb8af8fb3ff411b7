#pragma once

#include <absl/status/statusor.h>
#include <absl/strings/string_view.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "gpupart/base/pci_address.h"
#include "gpupart/base/unique_fd.h"
#include "gpupart/resources/pci/driver_log.h"

namespace gpupart {

// A fault that a driver has logged.
struct LoggedFault {
  enum class Kind {
    kXid,
    kSxid,
    // Said in words, with no Xid.
    kOffBus,
    // A fatal AER error of a device that can no longer be asked, which its counters never show.
    kUncountedAer,
    // A line of another maker's driver.
    kDriver,
  };

  Kind kind = Kind::kXid;
  PciAddress address;
  uint32_t code = 0;
  // What follows the code, without the process that it names. Not yet safe to print.
  std::string text;
  // For kDriver.
  DriverFault driver;
};

// Finds the faults in a run of log lines. Only the start of a line counts, since other messages
// quote text that any user can choose.
class FaultParser {
 public:
  // Gives each fault once, even if it takes several lines.
  std::optional<LoggedFault> Parse(absl::string_view line);

 private:
  std::optional<LoggedFault> ParseSxid(absl::string_view rest);
  std::optional<LoggedFault> ParseLostGpu(absl::string_view rest);

  std::optional<LoggedFault> last_sxid_;
  // The GPU of a message whose next lines may say that it is lost.
  std::optional<PciAddress> named_gpu_;
};

// Follows <root>/dev/kmsg, or a plain file of the same records. Never blocks.
class KernelLog {
 public:
  // Records before `next_record` are passed over. With 0, so are those before the last
  // "dmesg --clear".
  KernelLog(const std::string& root, uint64_t next_record)
      : path_(root + "/dev/kmsg"), next_record_(next_record) {}

  // Reports the faults in what is new, and returns how many records the kernel overwrote before
  // they were read. Reads a bounded amount; the next call goes on from there, or after an error
  // opens the log again.
  absl::StatusOr<uint64_t> Read(const std::function<void(const LoggedFault&)>& report);

  uint64_t next_record() const { return next_record_; }

 private:
  uint64_t TakeRecord(absl::string_view record,
                      const std::function<void(const LoggedFault&)>& report);

  const std::string path_;
  uint64_t next_record_;
  UniqueFd fd_;
  std::string unfinished_;
  FaultParser parser_;
};

}  // namespace gpupart
