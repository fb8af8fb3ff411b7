#pragma once

#include <absl/strings/string_view.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/records.pb.h"
#include "gpupart/base/clock.h"
#include "gpupart/base/fields.h"
#include "gpupart/base/pci_address.h"
#include "gpupart/core/notes.h"
#include "gpupart/topology/device.h"

// What the ledger remembers. src/core/records.proto is the stored form, in which an enum is its
// number.
namespace gpupart {

// Tells one physical part from another of the same model. Either name may be unknown.
struct PartIdentity {
  // Vendor and device, as "10de:2330".
  std::string ids;
  std::string serial;
  std::string uuid;
  GPUPART_FIELDS(ids, serial, uuid)

  friend bool operator==(const PartIdentity&, const PartIdentity&) = default;
};

struct Condition {
  // The daemon keeps trying while something is waiting. What is degraded needs an operator. What is
  // only reported is a tenant's own word, on which nothing depends.
  enum class Type { kDegraded, kWaiting, kReported };

  Type type = Type::kDegraded;
  std::string reason;
  std::string message;
  int64_t since_unix_ms = 0;
  GPUPART_FIELDS(type, reason, message, since_unix_ms)
};

struct FunctionRecord {
  PciAddress address;
  DeviceKind kind = DeviceKind::kOther;
  PartIdentity part;
  std::optional<int> iommu_group;
  // The number of its slot, on a board that numbers them.
  std::optional<uint32_t> module_id;
  // How it was last reset, in the record's boot; empty if it was not.
  std::string reset_method;
  Notes notes;
  GPUPART_FIELDS(address, kind, part, iommu_group, module_id, reset_method, notes)
};

// Values that were read from a device, by name.
using Facts = std::map<std::string, std::string>;

// Something that was done to a unit or seen of it, for its tenant's receipt. It names no tenant.
struct Evidence {
  enum class Result {
    kDone,
    kPassed,
    // It was wrong, and has been put right and read back.
    kRestored,
    // It was looked for, and not seen.
    kNotConfirmed,
    // There is no way to look on this host.
    kNotVerified,
    kFailed,
  };

  std::string name;
  Result result = Result::kDone;
  std::string detail;
  // Absent if it holds for the whole unit.
  std::optional<PciAddress> address;
  Facts values;
  int64_t unix_ms = UnixMilliseconds();
  GPUPART_FIELDS(name, result, detail, address, values, unix_ms)
};

// Names one time that units went to a tenant.
struct HandOverId {
  std::string allocation_id;
  int64_t created_unix_ms = 0;
  int64_t unix_ms = 0;
  GPUPART_FIELDS(allocation_id, created_unix_ms, unix_ms)
};

// What changes hands as one: a device with the rest of its card and of its IOMMU group.
struct UnitRecord {
  std::vector<FunctionRecord> functions;
  // The names of the steps that may have been begun and are not known to be undone.
  std::vector<std::string> steps;
  // Its hardware failed, so it goes into quarantine when the record lets go of it.
  std::optional<Condition> fault;
  // A tenant may have used it since it was last reset.
  bool dirty = false;
  Notes notes;
  // What is not in a receipt yet.
  std::vector<Evidence> evidence;
  // From when a tenant gets it until its return is in that tenant's receipt.
  std::optional<HandOverId> hand_over;
  GPUPART_SOME_FIELDS(functions, steps, fault, dirty, notes, evidence, hand_over)

  // It came from the warm pool, which has the notes that an inspection would take.
  bool pooled = false;
  // It was also still clean, so the steps that stay in the pool need not be applied.
  bool warm = false;

  // The function that the unit is handed out for, such as its first GPU.
  const FunctionRecord& Lead() const;
  std::vector<PciAddress> Addresses() const;
  bool Has(absl::string_view step) const;
};

// Some units that are not free, with all that is needed to give them back. Allocations and
// quarantines have this in common.
struct Record {
  enum class Extent {
    // Its units leave the host.
    kWhole,
    // It only keeps others off its units, which have no steps of their own.
    kReservation,
    // It has a part of one device, which stays with the host and which other records may share.
    kPart,
  };

  std::string id;
  Extent extent = Extent::kWhole;
  // The boot in which its addresses and steps hold.
  std::string boot_id;
  std::vector<UnitRecord> units;
  // As UnitRecord::steps, for those that concern all units at once.
  std::vector<std::string> steps;
  Notes notes;
  GPUPART_SOME_FIELDS(id, extent, boot_id, units, steps, notes)

  // It is from an earlier boot, and what the reboot undid has been struck out.
  bool carried_over = false;

  bool HasSteps() const;
  // Both in address order.
  std::vector<PciAddress> Functions() const;
  std::vector<PciAddress> Gpus() const;
};

// Units that a tenant has, or is about to get.
struct Allocation : Record {
  enum class Phase {
    kPreparing,
    kReady,
    kReleasing,
    // Undoing an allocation that was never acknowledged.
    kRollingBack,
  };

  Phase phase = Phase::kPreparing;
  // A caller may have been told that it is ready, so only a release may end it.
  bool acknowledged = false;
  // Its earlier units stay claimed while it is prepared again, so that a failure can go back.
  std::optional<Record> former;
  std::vector<Condition> conditions;
  std::string requested_by;
  int64_t created_unix_ms = 0;
  // The notes that stay with it when it moves to other units, such as the caller's request.
  Notes terms;
  GPUPART_DERIVED_FIELDS(Record, record, phase, acknowledged, former, conditions, requested_by,
                         created_unix_ms, terms)

  // Only in memory: the units that it is about to move to, which nobody else may take meanwhile.
  std::optional<Record> wanted;

  bool IsEnding() const { return phase == Phase::kReleasing || phase == Phase::kRollingBack; }
  // Goes back to `former`, if there is one. It must have no steps.
  void GoBack();
  const Condition* FindCondition(Condition::Type type) const;
  bool HasCondition(absl::string_view reason) const;

  using Message = wire::Allocation;
};

inline constexpr char kCleaningReason[] = "CLEANING";

// Units that nobody may have. Its id contains a slash, so no caller can name it.
struct Quarantine : Record {
  Condition cause;
  // Parts of its device whose steps can be undone only once that has been reset.
  std::vector<UnitRecord> after_reset;
  GPUPART_DERIVED_FIELDS(Record, record, cause, after_reset)

  // Whether the daemon will lift it by itself. Otherwise only an operator's reset can.
  bool IsWaiting() const { return cause.type == Condition::Type::kWaiting; }
  // Whether it only waits for checks that are a normal part of changing hands.
  bool IsCleaning() const { return cause.reason == kCleaningReason; }

  using Message = wire::Quarantine;
};

// A free unit that was reset after its release, and has kept the steps that stay in the warm pool.
struct WarmUnit {
  // The address of its lead function.
  PciAddress gpu;
  std::string boot_id;
  UnitRecord unit;
  // Resource::Stamp at that reset. Empty once it is not known to be clean.
  std::string clean_stamp;
  GPUPART_FIELDS(gpu, boot_id, unit, clean_stamp)
  using Message = wire::WarmUnit;
};

struct Cordon {
  // Absent for the whole host.
  std::optional<PciAddress> address;
  // This names the slot even after addresses are renumbered.
  std::optional<uint32_t> module_id;
  std::string reason;
  GPUPART_FIELDS(address, module_id, reason)
};

}  // namespace gpupart
