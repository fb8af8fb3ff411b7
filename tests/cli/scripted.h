#pragma once

#include <google/protobuf/text_format.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include "cli/ctl.h"
#include "google/rpc/error_details.pb.h"
#include "google/rpc/status.pb.h"
#include "gpupart/v1/host_service.grpc.pb.h"

// A stand-in for the daemon, whose answers a test writes.
namespace gpupart::testing {

inline grpc::Status Answer(const std::string& text, google::protobuf::Message* response) {
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, response)) << text;
  return grpc::Status::OK;
}

inline grpc::Status Refusal(grpc::StatusCode code, const std::string& reason) {
  google::rpc::ErrorInfo info;
  info.set_domain("gpupart");
  info.set_reason(reason);
  google::rpc::Status envelope;
  envelope.add_details()->PackFrom(info);
  return {code, "no\x1b[2J", envelope.SerializeAsString()};
}

template <typename Service>
class ScriptedTest : public ::testing::Test {
 protected:
  Finished Ctl(const Words& arguments) const { return RunCtl(address_, arguments); }

  TempDir dir_;
  const std::string address_ = "unix:" + dir_ / "scripted.sock";
  Service service_;
  const std::unique_ptr<grpc::Server> server_ =
      grpc::ServerBuilder()
          .AddListeningPort(address_, grpc::InsecureServerCredentials())
          .RegisterService(&service_)
          .BuildAndStart();
};

}  // namespace gpupart::testing
