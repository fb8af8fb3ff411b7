#include "admission.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>
#include <grpc/grpc_security_constants.h>
#include <grpcpp/server_context.h>

#include <algorithm>

#include "gpupart/base/log.h"
#include "gpupart/base/status.h"
#include "gpupart/base/text.h"

namespace gpupart {
namespace {

constexpr int kLaneLimits[] = {kMaxQuickCalls, kMaxSlowCalls, kMaxReleases,
                               kMaxChecks,     kMaxWatchers,  kMaxStatusWatchers};

std::vector<std::string> CertificateNames(const grpc::ServerContext& context) {
  std::vector<std::string> names;
  const std::shared_ptr<const grpc::AuthContext> auth = context.auth_context();
  if (!auth || !auth->IsPeerAuthenticated()) return names;
  for (const char* property : {GRPC_X509_CN_PROPERTY_NAME, GRPC_X509_SAN_PROPERTY_NAME}) {
    for (const grpc::string_ref& name : auth->FindPropertyValues(property)) {
      names.emplace_back(name.data(), name.size());
    }
  }
  return names;
}

// The certificate first.
std::string ChainOf(const grpc::ServerContext& context) {
  std::string chain;
  const std::shared_ptr<const grpc::AuthContext> auth = context.auth_context();
  for (const char* property :
       {GRPC_X509_PEM_CERT_PROPERTY_NAME, GRPC_X509_PEM_CERT_CHAIN_PROPERTY_NAME}) {
    for (const grpc::string_ref& pem : auth->FindPropertyValues(property))
      chain.append(pem.data(), pem.size());
  }
  return chain;
}

}  // namespace

absl::Status ShuttingDown() {
  return Error(Reason::kShuttingDown, "the daemon is stopping; try again when it is back");
}

// gRPC names an adopted connection after its descriptor, and keeps that open while any call uses
// it.
void Admission::NoteConnection(int fd, std::string caller) {
  const MutexLock lock(mutex_);
  unix_callers_[absl::StrCat("fd:", fd)] = std::move(caller);
}

absl::StatusOr<std::string> Admission::Authorize(const grpc::ServerContext& context,
                                                 Access access) const {
  const std::string peer = context.peer();
  {
    const MutexLock lock(mutex_);
    if (const auto found = unix_callers_.find(peer); found != unix_callers_.end()) {
      return found->second;
    }
  }
  const std::vector<std::string> names = CertificateNames(context);
  const std::shared_ptr<const LiveOptions> live = live_.Get();
  const std::optional<TlsOptions>& tls = live->tls;
  if (!names.empty() && tls && tls->ca_has_changed && !IsIssuedBy(ChainOf(context), tls->pems.ca)) {
    return Error(Reason::kPermissionDenied, "the certificate ", Quote(names.front()),
                 " is from a CA that tls.client_ca no longer has; connect with a new one");
  }
  for (const std::string& name : names) {
    if (tls &&
        (tls->admins.contains(name) || (access == Access::kRead && tls->readers.contains(name)))) {
      return absl::StrCat("certificate ", Quote(name), " from ", peer);
    }
  }
  const absl::Status refusal =
      Error(Reason::kPermissionDenied, "the certificate ",
            Quote(names.empty() ? "" : names.front()), " may not make this call; add its name to ",
            access == Access::kRead ? "tls.readers or tls.admins" : "tls.admins", " in the config");
  Log(LogLevel::kWarning, absl::StrCat("refused ", peer, ": ", refusal.message()));
  return refusal;
}

absl::Status Admission::Admit(const grpc::ServerContext& context, Access access, Lane lane,
                              const std::function<absl::Status(const std::string&)>& call) {
  ASSIGN_OR_RETURN(const std::string caller, Authorize(context, access));
  return Occupy(lane, [&] { return call(caller); });
}

absl::Status Admission::Occupy(Lane lane, const std::function<absl::Status()>& call) {
  const int limit = kLaneLimits[static_cast<size_t>(lane)];
  {
    const MutexLock lock(mutex_);
    if (closed_) return ShuttingDown();
    if (running_[lane] >= limit) {
      return Error(Reason::kTooManyCalls, limit,
                   " calls of this kind are already running; wait a moment and try again");
    }
    ++running_[lane];
  }
  const absl::Cleanup leave = [&] {
    const MutexLock lock(mutex_);
    --running_[lane];
    call_ended_.notify_all();
  };
  return call();
}

absl::Status Admission::Readmit(const grpc::ServerContext& context,
                                std::shared_ptr<const LiveOptions>& checked) const {
  if (closed()) return ShuttingDown();
  const std::shared_ptr<const LiveOptions> live = live_.Get();
  if (std::exchange(checked, live) == live) return absl::OkStatus();
  return Authorize(context, Access::kRead).status();
}

void Admission::Close(Instant deadline) {
  MutexLock lock(mutex_);
  closed_ = true;
  closing_.notify_all();
  // A watcher that has stopped reading would never end by itself.
  const auto is_awaited = [](const auto& entry) {
    return entry.first != Lane::kWatch && entry.first != Lane::kStatusWatch && entry.second > 0;
  };
  while (std::ranges::any_of(running_, is_awaited) && lock.WaitUntil(call_ended_, deadline))
    continue;
}

bool Admission::AwaitClose(Milliseconds patience) {
  MutexLock lock(mutex_);
  const Instant deadline = Clock::now() + patience;
  while (!closed_ && lock.WaitUntil(closing_, deadline)) continue;
  return closed_;
}

bool Admission::closed() const {
  const MutexLock lock(mutex_);
  return closed_;
}

}  // namespace gpupart
