#include <absl/strings/strip.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/support/server_interceptor.h>
#include <prometheus/collectable.h>
#include <prometheus/counter.h>
#include <prometheus/family.h>
#include <prometheus/histogram.h>

#include <algorithm>
#include <chrono>
#include <iterator>
#include <vector>

#include "gpupart/base/clock.h"
#include "gpupart/core/step_runner.h"
#include "gpupart/v1/host_service.pb.h"
#include "metrics.h"

namespace gpupart {
namespace {

using grpc::experimental::InterceptionHookPoints;
using grpc::experimental::ServerRpcInfo;

// From a read of memory to a helper's deadline.
const prometheus::Histogram::BucketBoundaries& Buckets() {
  static const auto* const seconds = new prometheus::Histogram::BucketBoundaries{
      0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120};
  return *seconds;
}

double Seconds(Clock::duration duration) { return std::chrono::duration<double>(duration).count(); }

bool IsValidateOnly(absl::string_view method, const void* request) {
  if (request == nullptr) return false;
  if (method == "Allocate")
    return static_cast<const v1::AllocateRequest*>(request)->validate_only();
  return method == "ImportAllocation" &&
         static_cast<const v1::ImportAllocationRequest*>(request)->validate_only();
}

// Thread-safe.
struct Latencies final : prometheus::Collectable {
  explicit Latencies(StepRunner& runner) : steps(runner) {
    steps.TimeSteps([this](const StepTime& time) {
      const prometheus::Labels labels = {{"step", time.step},
                                         {"direction", time.undo ? "undo" : "apply"}};
      step_seconds.Add(labels, Buckets()).Observe(Seconds(time.took));
      step_failures.Add(labels).Increment(time.ok ? 0 : 1);
    });
  }
  ~Latencies() override { steps.TimeSteps({}); }

  std::vector<prometheus::MetricFamily> Collect() const override {
    std::vector<prometheus::MetricFamily> families;
    for (auto part : {calls.Collect(), call_seconds.Collect(), step_failures.Collect(),
                      step_seconds.Collect()}) {
      std::ranges::move(part, std::back_inserter(families));
    }
    return families;
  }

  using Counters = prometheus::Family<prometheus::Counter>;
  using Histograms = prometheus::Family<prometheus::Histogram>;
  StepRunner& steps;
  Counters calls{"gpupart_rpcs_total", "Calls that have ended, by status code.", {}};
  Histograms call_seconds{"gpupart_rpc_duration_seconds", "How long calls took.", {}};
  Counters step_failures{"gpupart_step_failures_total", "Steps that failed.", {}};
  Histograms step_seconds{"gpupart_step_duration_seconds", "How long steps took on one unit.", {}};
};

// Lives as long as one call.
class CallTimer final : public grpc::experimental::Interceptor {
 public:
  CallTimer(Latencies& latencies, absl::string_view method, bool streams)
      : latencies_(latencies), method_(method), streams_(streams) {}

  void Intercept(grpc::experimental::InterceptorBatchMethods* batch) override {
    if (batch->QueryInterceptionHookPoint(InterceptionHookPoints::POST_RECV_MESSAGE)) {
      validate_only_ = IsValidateOnly(method_, batch->GetRecvMessage());
    }
    if (batch->QueryInterceptionHookPoint(InterceptionHookPoints::PRE_SEND_STATUS)) {
      Note(static_cast<absl::StatusCode>(batch->GetSendStatus().error_code()));
    }
    batch->Proceed();
  }

 private:
  void Note(absl::StatusCode code) const {
    prometheus::Labels labels = {{"method", std::string(method_)},
                                 {"validate_only", validate_only_ ? "true" : "false"}};
    // How long a stream lasts is up to its reader.
    if (!streams_) {
      latencies_.call_seconds.Add(labels, Buckets()).Observe(Seconds(Clock::now() - start_));
    }
    labels["code"] = absl::StatusCodeToString(code);
    latencies_.calls.Add(labels).Increment();
  }

  Latencies& latencies_;
  const absl::string_view method_;
  const bool streams_;
  const Instant start_ = Clock::now();
  bool validate_only_ = false;
};

class CallTimers final : public grpc::experimental::ServerInterceptorFactoryInterface {
 public:
  explicit CallTimers(Latencies& latencies) : latencies_(latencies) {}

  // The label is the descriptor's text, so a caller cannot add series by making up methods.
  grpc::experimental::Interceptor* CreateServerInterceptor(ServerRpcInfo* call) override {
    absl::string_view name = absl::NullSafeStringView(call->method());
    if (!absl::ConsumePrefix(&name, prefix_)) return nullptr;
    const auto* method = service_.FindMethodByName(std::string(name));
    if (method == nullptr) return nullptr;
    return new CallTimer(latencies_, method->name(), method->server_streaming());
  }

 private:
  Latencies& latencies_;
  const google::protobuf::ServiceDescriptor& service_ =
      *v1::GetHostRequest::descriptor()->file()->FindServiceByName("HostService");
  const std::string prefix_ = "/" + service_.full_name() + "/";
};

}  // namespace

std::shared_ptr<prometheus::Collectable> MakeLatencies(StepRunner& steps,
                                                       grpc::ServerBuilder& builder) {
  auto latencies = std::make_shared<Latencies>(steps);
  std::vector<std::unique_ptr<grpc::experimental::ServerInterceptorFactoryInterface>> factories;
  factories.push_back(std::make_unique<CallTimers>(*latencies));
  builder.experimental().SetInterceptorCreators(std::move(factories));
  return latencies;
}

}  // namespace gpupart
