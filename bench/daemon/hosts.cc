#include "hosts.h"

#include <absl/strings/match.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_split.h>

#include <algorithm>

#include "gpupart/sim/machine.h"

namespace gpupart::bench {

std::string HostWith(size_t functions) {
  std::string host = sim::LoadDescription("hgx-h100").value();
  size_t count = 0;
  for (const absl::string_view line : absl::StrSplit(host, '\n'))
    count += absl::StrContains(line, "0000:");
  for (int domain = 1; count + 2 < functions; ++domain) {
    const size_t vfs = std::min<size_t>(functions - count - 2, 100);
    absl::StrAppendFormat(
        &host,
        "%04x:00:01.0 0604 8086:352a numa=0\n  %04x:01:00.0 0207 15b3:1021 driver=mlx5_core "
        "net=extra%d rdma=extra%d vf_device=101e sriov=100:%d\n",
        domain, domain, domain, domain, vfs);
    count += vfs + 2;
  }
  return host;
}

}  // namespace gpupart::bench
