#include "mutual_tls.h"

#include <grpc/grpc.h>
#include <grpc/grpc_security.h>

#include <string>
#include <tuple>

namespace gpupart {
namespace {

// gRPC's C++ API can only poll files, and would take up a certificate that a reload has refused.
class ReloadedCredentials final : public grpc::ServerCredentials {
 public:
  explicit ReloadedCredentials(const Published<LiveOptions>& live) : live_(live) {}

  void SetAuthMetadataProcessor(
      const std::shared_ptr<grpc::AuthMetadataProcessor>& /*processor*/) override {}

 private:
  int AddPortToServer(const std::string& address, grpc_server* server) override {
    grpc_server_credentials* credentials = grpc_ssl_server_credentials_create_with_options(
        grpc_ssl_server_credentials_create_options_using_config_fetcher(
            GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY, Fetch, this));
    const int port = grpc_server_add_http2_port(server, address.c_str(), credentials);
    grpc_server_credentials_release(credentials);
    return port;
  }

  static grpc_ssl_certificate_config_reload_status Fetch(
      void* self, grpc_ssl_server_certificate_config** config) {
    auto& credentials = *static_cast<ReloadedCredentials*>(self);
    const MutexLock lock(credentials.mutex_);
    const std::shared_ptr<const LiveOptions> live = credentials.live_.Get();
    const Pems& now = live->tls.value().pems;
    Pems& given = credentials.given_;
    if (std::tie(now.certificate, now.key, now.ca) ==
        std::tie(given.certificate, given.key, given.ca))
      return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_UNCHANGED;
    given = now;
    const grpc_ssl_pem_key_cert_pair own{now.key.c_str(), now.certificate.c_str()};
    *config = grpc_ssl_server_certificate_config_create(now.ca.c_str(), &own, 1);
    return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_NEW;
  }

  const Published<LiveOptions>& live_;
  Mutex mutex_;
  Pems given_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

std::shared_ptr<grpc::ServerCredentials> MutualTls(const Published<LiveOptions>& live) {
  return std::make_shared<ReloadedCredentials>(live);
}

}  // namespace gpupart
