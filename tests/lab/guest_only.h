#pragma once

namespace gpupart::lab {

// Ends the process with status 2 unless it runs in the lab's guest. Every program that changes
// real devices calls this first.
void RequireGuest();

}  // namespace gpupart::lab
