#include "session.h"

#include <libvirt/virterror.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <thread>

#include "gpupart/base/shared_library.h"

namespace gpupart {
namespace {

constexpr char kLibrary[] = "libvirt.so.0";
constexpr int kKeepAlivesPerLimit = 3;

std::atomic<uint64_t> changes = 0;

void OnClose(virConnectPtr, int, void*) { ++changes; }
void OnDevice(virConnectPtr, virDomainPtr, const char*, void*) { ++changes; }
void OnMetadata(virConnectPtr, virDomainPtr, int, const char*, void*) { ++changes; }
int OnLifecycle(virConnectPtr, virDomainPtr, int, int, void*) {
  ++changes;
  return 0;
}

template <typename Function>
virConnectDomainEventGenericCallback Generic(Function* function) {
  return reinterpret_cast<virConnectDomainEventGenericCallback>(
      reinterpret_cast<void (*)()>(function));
}

}  // namespace

struct LibvirtSession::Api {
  Api() {
    if (!library.error().empty()) return;
    // The default prints each error.
    virSetErrorFunc(nullptr, [](void*, virErrorPtr) {});
    if (virEventRegisterDefaultImpl() < 0) return;
    std::thread([this] {
      while (virEventRunDefaultImpl() == 0) {
      }
    }).detach();
  }

  SharedLibrary library{kLibrary};

  GPUPART_LOAD(virConnectClose);
  GPUPART_LOAD(virConnectDomainEventDeregisterAny);
  GPUPART_LOAD(virConnectDomainEventRegisterAny);
  GPUPART_LOAD(virConnectGetLibVersion);
  GPUPART_LOAD(virConnectIsAlive);
  GPUPART_LOAD(virConnectListAllDomains);
  GPUPART_LOAD(virConnectOpen);
  GPUPART_LOAD(virConnectRegisterCloseCallback);
  GPUPART_LOAD(virConnectSetKeepAlive);
  GPUPART_LOAD(virConnectUnregisterCloseCallback);
  GPUPART_LOAD(virDomainAttachDeviceFlags);
  GPUPART_LOAD(virDomainDefineXML);
  GPUPART_LOAD(virDomainDetachDeviceFlags);
  GPUPART_LOAD(virDomainFree);
  GPUPART_LOAD(virDomainGetUUIDString);
  GPUPART_LOAD(virDomainGetXMLDesc);
  GPUPART_LOAD(virDomainIsActive);
  GPUPART_LOAD(virDomainIsPersistent);
  GPUPART_LOAD(virDomainLookupByUUIDString);
  GPUPART_LOAD(virDomainSetMetadata);
  GPUPART_LOAD(virEventRegisterDefaultImpl);
  GPUPART_LOAD(virEventRunDefaultImpl);
  GPUPART_LOAD(virGetLastErrorCode);
  GPUPART_LOAD(virGetLastErrorMessage);
  GPUPART_LOAD(virSetErrorFunc);
};

absl::Status LibvirtUnavailable(const LibvirtOptions& options, absl::string_view cause) {
  return Error(Reason::kLibvirtUnavailable, "libvirt at ", options.uri, " is unavailable (", cause,
               "); see \"systemctl status libvirtd virtqemud\", or set libvirt.enabled to false if "
               "this host does not use it");
}

absl::StatusOr<std::shared_ptr<LibvirtSession>> LibvirtSession::Open(
    const LibvirtOptions& options) {
  // Never destroyed, since the event loop runs until the process ends.
  static const Api& api = *new Api;
  if (!api.library.error().empty()) return LibvirtUnavailable(options, api.library.error());
  virConnectPtr connection = api.virConnectOpen(options.uri.c_str());
  if (connection == nullptr) return LibvirtUnavailable(options, api.virGetLastErrorMessage());
  std::shared_ptr<LibvirtSession> session(new LibvirtSession(api, options, connection));
  if (api.virConnectGetLibVersion(connection, &session->version_) < 0) {
    return LibvirtUnavailable(options, api.virGetLastErrorMessage());
  }
  RETURN_IF_ERROR(session->FollowEvents());
  return session;
}

LibvirtSession::~LibvirtSession() {
  // Each callback holds a reference to the connection.
  for (const int callback : callbacks_) {
    api_.virConnectDomainEventDeregisterAny(connection_, callback);
  }
  api_.virConnectUnregisterCloseCallback(connection_, OnClose);
  api_.virConnectClose(connection_);
}

absl::Status LibvirtSession::FollowEvents() {
  // These end the calls to a libvirtd that has frozen, and tell of it while no call is made.
  const auto interval =
      std::chrono::ceil<std::chrono::seconds>(options_.limit / kKeepAlivesPerLimit);
  api_.virConnectSetKeepAlive(connection_, static_cast<int>(interval.count()), kKeepAlivesPerLimit);
  api_.virConnectRegisterCloseCallback(connection_, OnClose, nullptr, nullptr);

  for (const auto& [event, function] :
       {std::pair(VIR_DOMAIN_EVENT_ID_LIFECYCLE, Generic(OnLifecycle)),
        std::pair(VIR_DOMAIN_EVENT_ID_DEVICE_ADDED, Generic(OnDevice)),
        std::pair(VIR_DOMAIN_EVENT_ID_DEVICE_REMOVED, Generic(OnDevice)),
        std::pair(VIR_DOMAIN_EVENT_ID_METADATA_CHANGE, Generic(OnMetadata))}) {
    const int callback = api_.virConnectDomainEventRegisterAny(connection_, nullptr, event,
                                                               function, nullptr, nullptr);
    if (callback < 0) return LibvirtUnavailable(options_, api_.virGetLastErrorMessage());
    callbacks_.push_back(callback);
  }
  // Whatever happened while there was no connection went unheard.
  ++changes;
  return absl::OkStatus();
}

uint64_t LibvirtSession::Changes() { return changes; }

bool LibvirtSession::Alive() const { return api_.virConnectIsAlive(connection_) == 1; }

absl::Status LibvirtSession::LastError() const {
  const int code = api_.virGetLastErrorCode();
  const std::string message = api_.virGetLastErrorMessage();
  if (code == VIR_ERR_NO_DOMAIN) {
    return Error(Reason::kDomainNotFound, message, "; see \"virsh list --all\"");
  }
  if (code == VIR_ERR_OPERATION_TIMEOUT || !Alive()) return LibvirtUnavailable(options_, message);
  return Error(Reason::kDomainUnsuitable, "libvirt refused: ", message);
}

absl::StatusOr<std::string> LibvirtSession::XmlOf(virDomainPtr domain, unsigned flags) const {
  const std::unique_ptr<char, void (*)(void*)> xml(api_.virDomainGetXMLDesc(domain, flags), free);
  if (!xml) return LastError();
  return std::string(xml.get());
}

absl::StatusOr<LibvirtDomain> LibvirtSession::Describe(virDomainPtr domain) const {
  char uuid[VIR_UUID_STRING_BUFLEN];
  if (api_.virDomainGetUUIDString(domain, uuid) < 0) return LastError();
  const int active = api_.virDomainIsActive(domain);
  // One that does not run can only be stored.
  const int stored = active == 1 ? api_.virDomainIsPersistent(domain) : 1;
  if (active < 0 || stored < 0) return LastError();
  LibvirtDomain described{.uuid = uuid};
  if (active == 1) {
    ASSIGN_OR_RETURN(described.live_xml, XmlOf(domain, 0));
  }
  if (stored == 1) {
    ASSIGN_OR_RETURN(described.stored_xml,
                     XmlOf(domain, VIR_DOMAIN_XML_INACTIVE | VIR_DOMAIN_XML_SECURE));
  }
  return described;
}

absl::StatusOr<std::vector<LibvirtDomain>> LibvirtSession::List() const {
  virDomainPtr* list = nullptr;
  const int count = api_.virConnectListAllDomains(connection_, &list, 0);
  if (count < 0) return LibvirtUnavailable(options_, api_.virGetLastErrorMessage());
  std::vector<DomainHandle> handles;
  handles.reserve(count);
  for (int i = 0; i < count; ++i) handles.emplace_back(list[i], api_.virDomainFree);
  free(static_cast<void*>(list));

  std::vector<LibvirtDomain> domains;
  for (const DomainHandle& handle : handles) {
    absl::StatusOr<LibvirtDomain> domain = Describe(handle.get());
    if (domain.ok()) {
      domains.push_back(*std::move(domain));
    } else if (absl::IsUnavailable(domain.status())) {
      return domain.status();
    } else if (ReasonOf(domain.status()) != Reason::kDomainNotFound) {
      return LibvirtUnavailable(options_, domain.status().message());
    }
  }
  return domains;
}

absl::Status LibvirtSession::Define(const std::string& domain_xml) const {
  const DomainHandle domain(api_.virDomainDefineXML(connection_, domain_xml.c_str()),
                            api_.virDomainFree);
  return domain ? absl::OkStatus() : LastError();
}

absl::Status LibvirtSession::Change(const std::string& uuid,
                                    const std::function<int(virDomainPtr)>& call) const {
  const DomainHandle domain(api_.virDomainLookupByUUIDString(connection_, uuid.c_str()),
                            api_.virDomainFree);
  return domain && call(domain.get()) == 0 ? absl::OkStatus() : LastError();
}

absl::Status LibvirtSession::Plug(const std::string& uuid, const std::string& device_xml) const {
  return Change(uuid, [&](virDomainPtr domain) {
    return api_.virDomainAttachDeviceFlags(domain, device_xml.c_str(), VIR_DOMAIN_AFFECT_LIVE);
  });
}

absl::Status LibvirtSession::Unplug(const std::string& uuid, const std::string& device_xml) const {
  return Change(uuid, [&](virDomainPtr domain) {
    return api_.virDomainDetachDeviceFlags(domain, device_xml.c_str(), VIR_DOMAIN_AFFECT_LIVE);
  });
}

absl::Status LibvirtSession::SetMetadata(const std::string& uuid, const std::string& prefix,
                                         const std::string& namespace_uri,
                                         const std::string& xml) const {
  return Change(uuid, [&](virDomainPtr domain) {
    return api_.virDomainSetMetadata(domain, VIR_DOMAIN_METADATA_ELEMENT,
                                     xml.empty() ? nullptr : xml.c_str(), prefix.c_str(),
                                     namespace_uri.c_str(), VIR_DOMAIN_AFFECT_LIVE);
  });
}

}  // namespace gpupart
