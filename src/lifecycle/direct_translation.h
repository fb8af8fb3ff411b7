#pragma once

#include "gpupart/lifecycle/host.h"

// The step that lets a NIC's translated requests cross the switch to its GPU. A port above nested
// switches can be on the path of several allocations, and stays set until the last has gone.
namespace gpupart {

// Fills in the unit's `acs_ports`. A port that the operator has set is left out, and so left alone.
absl::Status FindAcsPorts(Host& host, const Record& record, UnitRecord& unit);

absl::Status AllowDirectTranslation(Host& host, const UnitRecord& unit);
absl::Status WithdrawDirectTranslation(Host& host, const UnitRecord& unit);

}  // namespace gpupart
