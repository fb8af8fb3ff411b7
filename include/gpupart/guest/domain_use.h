#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "gpupart/guest/guest.h"
#include "gpupart/guest/placement.h"

// What a libvirt domain has of the host, and the edits that give or take devices. No I/O. Devices
// are spelt as by PassedDevices.
namespace gpupart {

// The allocation that a domain's metadata names.
struct AllocationMark {
  std::string id;
  std::string tenant;
  std::optional<int64_t> created_unix_ms;
  // The devices that the allocation had then.
  std::set<std::string> devices;
  PassOptions options;
};

struct HostDevice {
  // Its element, as libvirt's detach call takes it.
  std::string xml;
  bool on_hot_plug_port = false;
};

struct DomainUse {
  std::string name;
  // In lower case with hyphens; empty if it has none.
  std::string uuid;
  std::optional<AllocationMark> mark;
  std::map<std::string, HostDevice> devices;
  size_t free_hot_plug_ports = 0;
  // As far as it can be read.
  VmPlacement placement;
  // Absent if it has no channel for the agent. libvirt fills in the path while the domain runs.
  std::optional<std::string> agent_socket;

  // Those that it was last rendered with.
  PassOptions options() const { return mark ? mark->options : PassOptions(); }
};

// Takes any domain, also one past the limits of RenderLibvirt: it may be none of gpupart's
// business. Fails with kInvalidRequest if the text is not a domain.
absl::StatusOr<DomainUse> ReadDomainUse(absl::string_view domain_xml);

// The domain without `devices`. With `unmark`, also without all else that RenderLibvirt would
// replace.
absl::StatusOr<std::string> RemoveFromDomain(absl::string_view domain_xml,
                                             const std::set<std::string>& devices, bool unmark);

// For a running domain: the element of one of the guest's devices, for libvirt to place, and the
// metadata, for libvirt to put in kDomainMetadataNamespace.
std::string RenderHostDevice(const Guest& guest, const std::string& device);
std::string RenderMark(const Guest& guest);

}  // namespace gpupart
