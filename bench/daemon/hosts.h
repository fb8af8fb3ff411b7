#pragma once

#include <string>

// What the benchmarks on the simulator share.
namespace gpupart::bench {

// The tests' daemon looks at its host far more often than a real one does.
inline constexpr char kDefaults[] = R"("monitor_interval_seconds": 1)";

// An HGX host, filled up with RDMA NICs' VFs, each of which the daemon could hand out.
std::string HostWith(size_t functions);

}  // namespace gpupart::bench
