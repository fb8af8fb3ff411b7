// The standard health service, as gRPC's doc/health-checking.md specifies it.

#include <grpcpp/grpcpp.h>

#include <csignal>
#include <list>

#include "grpc/health/v1/health.grpc.pb.h"
#include "support/daemon_fixture.h"

namespace gpupart::testing {
namespace {

using grpc::health::v1::Health;
using grpc::health::v1::HealthCheckRequest;
using grpc::health::v1::HealthCheckResponse;

HealthCheckRequest AboutService(const std::string& name) {
  HealthCheckRequest request;
  request.set_service(name);
  return request;
}

struct StatusWatcher {
  StatusWatcher(Health::Stub& stub, const std::string& service)
      : stream(stub.Watch(&context, AboutService(service))) {}

  // Nothing once the stream has ended.
  std::optional<HealthCheckResponse::ServingStatus> Next() const {
    HealthCheckResponse response;
    return stream->Read(&response) ? std::optional(response.status()) : std::nullopt;
  }

  grpc::ClientContext context;
  std::unique_ptr<grpc::ClientReader<HealthCheckResponse>> stream;
};

class ServingStatusTest : public DaemonFixture {
 protected:
  void SetUp() override {
    Start("pcie-l40s");
    stub_ = Health::NewStub(
        grpc::CreateChannel(daemon_->address(), grpc::InsecureChannelCredentials()));
  }

  grpc::Status Check(const std::string& service, HealthCheckResponse& response) const {
    grpc::ClientContext context;
    return stub_->Check(&context, AboutService(service), &response);
  }

  std::unique_ptr<Health::Stub> stub_;
};

TEST_F(ServingStatusTest, KnowsTheServerAndItsOneService) {
  for (const char* service : {"", "gpupart.v1.HostService"}) {
    HealthCheckResponse response;
    EXPECT_TRUE(Check(service, response).ok());
    EXPECT_EQ(response.status(), HealthCheckResponse::SERVING);
  }
  HealthCheckResponse response;
  EXPECT_EQ(Check("other", response).error_code(), grpc::NOT_FOUND);
  EXPECT_EQ(StatusWatcher(*stub_, "other").Next(), HealthCheckResponse::SERVICE_UNKNOWN);
}

TEST_F(ServingStatusTest, AWatcherIsToldWhenTheDaemonStops) {
  const StatusWatcher watcher(*stub_, "");
  EXPECT_EQ(watcher.Next(), HealthCheckResponse::SERVING);
  daemon_->process().Signal(SIGTERM);
  EXPECT_EQ(watcher.Next(), HealthCheckResponse::NOT_SERVING);
  EXPECT_EQ(watcher.Next(), std::nullopt);
  EXPECT_EQ(daemon_->process().Wait(), 0);
}

TEST_F(ServingStatusTest, WatchersCrowdOutNobodyAndGiveTheirPlacesBack) {
  std::list<StatusWatcher> watchers;
  for (int count = 0; count < 256; ++count)
    ASSERT_EQ(watchers.emplace_back(*stub_, "").Next(), HealthCheckResponse::SERVING);
  const StatusWatcher refused(*stub_, "");
  EXPECT_EQ(refused.Next(), std::nullopt);
  EXPECT_EQ(refused.stream->Finish().error_code(), grpc::UNAVAILABLE);
  HealthCheckResponse response;
  EXPECT_TRUE(Check("", response).ok());
  EXPECT_OK(Client(daemon_->address()).Allocate("vm", 1));

  watchers.front().context.TryCancel();
  EXPECT_TRUE(Eventually([&] { return StatusWatcher(*stub_, "").Next().has_value(); }));
}

}  // namespace
}  // namespace gpupart::testing
