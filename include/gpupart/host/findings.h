#pragma once

#include <absl/status/status.h>

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "gpupart/base/clock.h"
#include "gpupart/base/fields.h"
#include "gpupart/base/pci_address.h"
#include "gpupart/core/ledger.h"
#include "gpupart/core/records.h"
#include "gpupart/host/host_status.h"
#include "gpupart/host/observer.h"
#include "gpupart/resources/pci/pci_bus.h"
#include "gpupart/store/event.h"
#include "host/host.pb.h"

namespace gpupart {

// The uncorrectable AER errors that have been dealt with.
struct AerNote {
  uint64_t nonfatal = 0;
  uint64_t fatal = 0;
  GPUPART_FIELDS(nonfatal, fatal)

  friend bool operator==(const AerNote&, const AerNote&) = default;
};

// What the health watch must remember across a restart. Maps are by PCI address.
struct HealthNotes {
  std::string boot_id;
  // These three hold only in that boot. The first is a sequence number of the kernel's log.
  uint64_t next_log_record = 0;
  std::map<std::string, AerNote> aer;
  // The NVSwitches that only a restart of the host can mend, and why.
  std::map<std::string, std::string> failed_switches;
  // The most lanes that each link has been seen with, by its lower end.
  std::map<std::string, int> widest_links;
  // The most NVLinks that a GPU of the board has been seen with.
  int most_nvlinks = 0;
  // The rest hold only in that boot too. These two have been dealt with.
  std::map<std::string, AerNote> far_aer;
  std::map<std::string, DriverCounts> driver_counts;
  // How many SXids have been fatal to a port.
  uint32_t port_faults = 0;
  GPUPART_FIELDS(boot_id, next_log_record, aer, failed_switches, widest_links, most_nvlinks,
                 far_aer, driver_counts, port_faults)
  using Message = wire::HealthNotes;

  friend bool operator==(const HealthNotes&, const HealthNotes&) = default;
};

// The note on a quarantine that the health watch has made.
struct FaultOrigin {
  // As Concern::kind.
  std::string kind;
  // The tenant that had the device, if one did and could have caused such a fault.
  std::optional<std::string> suspect;
  GPUPART_FIELDS(kind, suspect)
  using Message = wire::FaultOrigin;

  friend bool operator==(const FaultOrigin&, const FaultOrigin&) = default;
};

// Allows `burst` things at once, and one more for each `pause` that passes.
class Allowance {
 public:
  Allowance(int burst, Clock::duration pause) : span_(pause * burst), pause_(pause) {}

  bool Take();

 private:
  Clock::duration span_;
  Clock::duration pause_;
  Instant spent_until_ = Instant::min();
};

// Turns what the health watch finds into counts, warnings, events and quarantines, each in bounded
// number. Devices are named by their physical function. Not thread-safe.
class Findings {
 public:
  Findings(const PciBus& bus, Ledger& ledger, Observer& observer, HealthNotes stored);

  // As the next Commit will store them.
  HealthNotes& notes() { return notes_; }

  // A code that is not `listed` may be counted as "other".
  void Count(const PciAddress& device, const char* source, const std::string& code, uint64_t times,
             bool listed = true);
  // Something that has just happened. `kind` tells a repeat, which gets no event for a while.
  void Happened(const PciAddress& device, const std::string& kind, const Concern& concern,
                const std::string& caller = "");
  // How the device's link is now, with kNone if nothing is wrong. Only a change gets an event.
  void LinkIs(const PciAddress& device, const Concern& concern);
  void LogOverran(uint64_t records);
  void SetHasCounters(const PciAddress& device, bool has);
  void SetLogProblem(const std::string& problem);
  // A quarantine for a unit that is no longer in the topology.
  void Vanished(const UnitRecord& unit, const Concern& concern);

  // What was found before a reset is not held against the device after it.
  void ForgetFault(const PciAddress& device);
  void ForgetWarning(const PciAddress& device);
  // The gravest fault of these functions that is quarantined or about to be, not counting the
  // quarantine `except`.
  std::optional<Concern> FaultOf(const std::vector<PciAddress>& functions,
                                 const std::string& except = "") const;

  // Stores the quarantines, events and notes together if there is anything new, and publishes the
  // observation. What the disk refuses is tried again by the next call.
  absl::Status Commit();

 private:
  struct History {
    ErrorCounts errors;
    size_t unlisted_codes = 0;
    Concern link;
    Concern warning;
    Instant warning_ends;
    Allowance events{10, std::chrono::minutes(10)};
    // When each kind may next get an event.
    std::map<std::string, Instant> quiet_until;
  };

  void Announce(const PciAddress& device, const std::string& kind, const Concern& concern,
                const std::string& caller);
  void Condemn(const PciAddress& device, const Concern& concern);
  // Returns the faults that must wait.
  std::map<PciAddress, Concern> AddQuarantines(Change& change) const;
  void Publish();

  const PciBus& bus_;
  Ledger& ledger_;
  Observer& observer_;
  HealthNotes stored_;
  HealthNotes notes_;
  std::map<PciAddress, History> devices_;
  std::string log_problem_;
  std::set<PciAddress> with_counters_;
  // For the devices' histories: the latest minute of each device, source and code.
  using CountKey = std::tuple<PciAddress, std::string, std::string>;
  std::map<CountKey, Event> counts_;
  Allowance overrun_events_{3, std::chrono::minutes(10)};
  bool observation_stale_ = true;
  bool disk_refuses_ = false;

  // These have not reached the disk.
  std::map<PciAddress, Concern> faults_;
  std::map<PciAddress, std::pair<UnitRecord, Concern>> vanished_;
  std::vector<Event> events_;
  std::set<CountKey> counts_grown_;
};

}  // namespace gpupart
