// OpenSM, by way of gpupart-opensm on its machine.

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include "backends.h"
#include "gpupart/base/mutex.h"
#include "gpupart/base/text.h"
#include "gpupart/subnet/v1/partition_service.grpc.pb.h"

namespace gpupart {
namespace {

namespace api = subnet::v1;
using Stub = api::PartitionService::Stub;

constexpr size_t kMaxMessageBytes = 1000;

template <typename Request>
Request About(const std::set<Guid>& ports) {
  Request request;
  request.mutable_port_guids()->Add(ports.begin(), ports.end());
  return request;
}

class OpenSmClient final : public SubnetManager {
 public:
  OpenSmClient(std::string address, Pems pems, Milliseconds limit)
      : address_(std::move(address)), limit_(limit) {
    pems_.Set(std::move(pems));
  }

  std::string Kind() const override { return "opensm"; }

  absl::StatusOr<std::vector<PartitionMember>> Members(const std::set<Guid>& ports) override {
    ASSIGN_OR_RETURN(const auto reply,
                     Call(&Stub::ListMembers, About<api::ListMembersRequest>(ports)));
    std::vector<PartitionMember> members;
    for (const api::Member& member : reply.members()) {
      members.push_back({static_cast<Pkey>(member.pkey()), member.port_guid(), member.as_joined()});
    }
    return members;
  }

  absl::Status Join(Pkey pkey, const std::set<Guid>& ports) override {
    auto request = About<api::JoinRequest>(ports);
    request.set_pkey(pkey);
    return Call(&Stub::Join, request).status();
  }

  absl::Status Leave(Pkey pkey, const std::set<Guid>& ports) override {
    auto request = About<api::LeaveRequest>(ports);
    request.set_pkey(pkey);
    return Call(&Stub::Leave, request).status();
  }

  absl::StatusOr<SubnetSecurity> Security() override {
    ASSIGN_OR_RETURN(const auto reply, Call(&Stub::GetSecurity, api::GetSecurityRequest()));
    return SubnetSecurity{
        reply.default_is_full(),
        std::vector<std::string>(reply.default_keys().begin(), reply.default_keys().end())};
  }

  void TakeCredentialsOf(const SubnetManager& fresh) override {
    const auto& other = dynamic_cast<const OpenSmClient&>(fresh);
    pems_.Set(*other.pems_.Get());
    const MutexLock lock(mutex_);
    stub_.reset();
  }

 private:
  template <typename Request, typename Response>
  absl::StatusOr<Response> Call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                             Response*),
                                const Request& request) {
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + limit_);
    Response response;
    const std::shared_ptr<Stub> stub = Connect();
    const grpc::Status status = (*stub.*method)(&context, request, &response);
    if (status.ok()) return response;

    const std::string message = Printable(status.error_message().substr(0, kMaxMessageBytes));
    // The agent gives each error of its own a detail.
    if (!status.error_details().empty()) {
      return Error(Reason::kSubnetManagerUnavailable, "gpupart-opensm at ", address_, ": ",
                   message);
    }
    // The next call then connects at once, with no back-off and no dead connection to wait for.
    const MutexLock lock(mutex_);
    if (stub_ == stub) stub_.reset();
    return Error(Reason::kSubnetManagerUnavailable, "gpupart-opensm at ", address_,
                 " does not answer (", message,
                 "); check that it runs, that its certificate names that address, and that each "
                 "end trusts the other's CA");
  }

  std::shared_ptr<Stub> Connect() {
    const MutexLock lock(mutex_);
    if (!stub_) {
      const std::shared_ptr<const Pems> pems = pems_.Get();
      grpc::ChannelArguments arguments;
      arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
      arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
      arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
      stub_ = api::PartitionService::NewStub(
          grpc::CreateCustomChannel("dns:///" + address_,
                                    grpc::SslCredentials({.pem_root_certs = pems->ca,
                                                          .pem_private_key = pems->key,
                                                          .pem_cert_chain = pems->certificate}),
                                    arguments));
    }
    return stub_;
  }

  const std::string address_;
  Published<Pems> pems_;
  const Milliseconds limit_;
  Mutex mutex_;
  std::shared_ptr<Stub> stub_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

absl::StatusOr<std::unique_ptr<SubnetManager>> MakeOpenSmClient(const OpenSmOptions& options,
                                                                Milliseconds limit) {
  ASSIGN_OR_RETURN(Pems pems, ReadPems("network.subnet_manager.opensm", options.tls));
  return std::make_unique<OpenSmClient>(options.address, std::move(pems), limit);
}

}  // namespace gpupart
