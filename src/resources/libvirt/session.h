#pragma once

#include <libvirt/libvirt.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "gpupart/resources/libvirt/libvirt.h"

namespace gpupart {

absl::Status LibvirtUnavailable(const LibvirtOptions& options, absl::string_view cause);

// One open connection. Its calls are Libvirt's, except that any of them can block for ever, and so
// can its destructor.
class LibvirtSession {
 public:
  static absl::StatusOr<std::shared_ptr<LibvirtSession>> Open(const LibvirtOptions& options);
  LibvirtSession(const LibvirtSession&) = delete;
  LibvirtSession& operator=(const LibvirtSession&) = delete;
  ~LibvirtSession();

  // Counts for the whole process, as libvirt has one event loop.
  static uint64_t Changes();

  uint64_t version() const { return version_; }
  bool Alive() const;
  absl::StatusOr<std::vector<LibvirtDomain>> List() const;
  absl::Status Define(const std::string& domain_xml) const;
  absl::Status Plug(const std::string& uuid, const std::string& device_xml) const;
  absl::Status Unplug(const std::string& uuid, const std::string& device_xml) const;
  absl::Status SetMetadata(const std::string& uuid, const std::string& prefix,
                           const std::string& namespace_uri, const std::string& xml) const;

 private:
  struct Api;
  using DomainHandle = std::unique_ptr<virDomain, int (*)(virDomainPtr)>;

  LibvirtSession(const Api& api, LibvirtOptions options, virConnectPtr connection)
      : api_(api), options_(std::move(options)), connection_(connection) {}

  absl::Status FollowEvents();
  absl::StatusOr<LibvirtDomain> Describe(virDomainPtr domain) const;
  absl::StatusOr<std::string> XmlOf(virDomainPtr domain, unsigned flags) const;
  absl::Status Change(const std::string& uuid, const std::function<int(virDomainPtr)>& call) const;
  // For the call that has just failed on this thread.
  absl::Status LastError() const;

  const Api& api_;
  const LibvirtOptions options_;
  virConnect* const connection_;
  std::vector<int> callbacks_;
  unsigned long version_ = 0;
};

}  // namespace gpupart
