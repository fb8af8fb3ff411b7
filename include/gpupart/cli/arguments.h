#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "gpupart/base/status.h"
#include "gpupart/client/endpoint.h"

namespace gpupart::cli {

// The options that every command takes.
struct GlobalOptions {
  ConnectionOptions connection;
  bool json = false;
  std::optional<absl::Duration> timeout;
};

// The options of single commands. Each command reads those that it declares.
struct Arguments {
  std::string allocation_id;
  std::string tenant;
  std::string model;
  std::string owner;
  std::string reason;
  std::string output_file;
  std::string shell;
  std::string format = "libvirt";
  std::string hypervisor;
  std::string domain_file;
  std::string plan_file;
  std::string domain;
  std::string hook_operation;
  std::string hook_suboperation;
  std::string mig_profile;
  std::string mig_uuid;
  std::string vgpu_type;
  std::string scheduler;
  std::string isolation;
  std::string hosts_file;
  std::string http_address;
  std::string prometheus_url;
  // A UUID or a PCI address.
  std::string gpu;
  std::string message;
  // PCI addresses, as sysfs spells them.
  std::string device;
  std::vector<std::string> devices;
  std::vector<std::string> event_types;
  std::vector<std::string> removed_labels;
  std::vector<uint32_t> host_nodes;
  std::map<std::string, std::string> labels;
  std::optional<uint32_t> host_count;
  std::optional<uint32_t> numa_node;
  std::optional<uint32_t> gpu_count;
  std::optional<uint32_t> partition_id;
  std::optional<uint32_t> nics_per_gpu;
  std::optional<uint32_t> pkey;
  std::optional<uint32_t> vlan;
  std::optional<uint32_t> xid;
  std::optional<uint32_t> vcpus;
  std::optional<uint32_t> sockets;
  std::optional<uint32_t> threads;
  std::optional<uint64_t> huge_page_mib;
  std::optional<uint64_t> memory_mib;
  std::optional<uint64_t> generation;
  std::optional<uint64_t> after_sequence;
  std::optional<int64_t> created_unix_ms;
  std::optional<int64_t> prepared_unix_ms;
  std::optional<absl::Time> from;
  std::optional<absl::Time> to;
  std::optional<absl::Duration> ttl;
  std::optional<absl::Duration> time_slice;
  bool all = false;
  bool any_numa_node = false;
  bool clique = false;
  bool cold = false;
  bool container = false;
  bool csv = false;
  bool detach = false;
  bool devices_only = false;
  bool iommufd = false;
  bool no_agent = false;
  bool exclusive_switches = false;
  bool release_on_undefine = false;
  bool dry_run = false;
  bool follow = false;
  bool keep_tenant_names = false;
  bool no_ttl = false;
  bool no_wait = false;
  bool skip_unreachable = false;
  bool whole_host = false;
};

// Decimal digits only, so that neither 010 nor -1 is taken for something else.
absl::StatusOr<uint64_t> ParseNumber(absl::string_view text, uint64_t min, uint64_t max);

// An InfiniBand partition key, as 0x12 or 18. The membership bit of one such as 0x8012 is dropped.
absl::StatusOr<uint32_t> ParsePkey(absl::string_view text);

// A positive time: 90, 90s, 10m, 1h30m.
absl::StatusOr<absl::Duration> ParseDuration(absl::string_view text);

// A day or a time, as 2026-11-01 or 2026-11-01T09:30:00, in UTC unless it has an offset. Or a time
// ago, as 90m, 36h, 7d or 2w.
absl::StatusOr<absl::Time> ParseTime(absl::string_view text);

// A positive size in MiB, rounded up: 10240M, 10G, 10GB, 9.5GiB. Every unit is a power of 1024.
absl::StatusOr<uint64_t> ParseMebibytes(absl::string_view text);

// A uid, or the name of a user of this machine.
absl::StatusOr<uint32_t> ParseUser(absl::string_view text);

// The content of a file that an option names. The path "-" is standard input.
absl::StatusOr<std::string> ReadInput(const std::string& path);

// A libvirt domain; refuses one that is empty or is not UTF-8. Empty for an empty `path`.
absl::StatusOr<std::string> ReadDomain(const std::string& path);

}  // namespace gpupart::cli
