#pragma once

#include "figures.h"

// What it costs the daemon to watch its host, and how soon it sees a fault.
namespace gpupart::bench {

void IdleCpu(Figures& figures);
void FaultToEvent(Figures& figures);

}  // namespace gpupart::bench
