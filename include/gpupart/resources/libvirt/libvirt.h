#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "gpupart/base/clock.h"

namespace gpupart {

struct LibvirtOptions {
  // Empty turns libvirt off.
  std::string uri;
  // If any are given, the host has no libvirt until one of them exists.
  std::vector<std::string> sockets;
  // Where it keeps its domains' definitions, if that is known.
  std::string definitions;
  Milliseconds limit = std::chrono::seconds(30);
};

struct LibvirtDomain {
  std::string uuid;
  // Empty for a transient domain. It includes passwords, so that it can be defined again.
  std::string stored_xml;
  // Empty unless it is running or paused.
  std::string live_xml;
};

// A connection to libvirt, through libvirt.so.0, that is made at the first call and again whenever
// it was lost. Thread-safe.
//
// No call takes longer than the limit. kLibvirtUnavailable means that a change may or may not have
// happened, and may still happen. A change that libvirt refuses is kDomainUnsuitable.
class Libvirt {
 public:
  explicit Libvirt(LibvirtOptions options);
  Libvirt(const Libvirt&) = delete;
  Libvirt& operator=(const Libvirt&) = delete;

  const LibvirtOptions& options() const;
  // Whether this host has a libvirt, answering or not. Never waits for it.
  bool Present() const;
  // Of the libvirt that answered last, as 9007000 for 9.7.0. Absent if none has. Never waits.
  std::optional<uint64_t> Version() const;
  // Grows when a domain changes or the connection is lost.
  uint64_t Changes() const;
  // For the daemon's exit: from now on, calls wait only briefly.
  void Hurry();
  bool hurried() const;

  // Every domain. It never succeeds with a part of them.
  absl::StatusOr<std::vector<LibvirtDomain>> List();
  absl::Status Define(const std::string& domain_xml);

  // These three change only the running domain. Unplug asks the guest, which may not comply.
  absl::Status Plug(const std::string& uuid, const std::string& device_xml);
  absl::Status Unplug(const std::string& uuid, const std::string& device_xml);
  // An empty `xml` removes the namespace's element.
  absl::Status SetMetadata(const std::string& uuid, const std::string& prefix,
                           const std::string& namespace_uri, const std::string& xml);

 private:
  class State;
  // Shared with the threads of calls that were given up.
  std::shared_ptr<State> state_;
};

}  // namespace gpupart
