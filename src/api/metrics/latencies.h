#pragma once

#include <prometheus/collectable.h>
#include <prometheus/counter.h>
#include <prometheus/family.h>
#include <prometheus/histogram.h>

#include <vector>

#include "gpupart/core/step_runner.h"

namespace grpc {
class ServerBuilder;
}

namespace gpupart {

// Counts and times the calls of HostService, and the steps. Thread-safe.
class Latencies final : public prometheus::Collectable {
 public:
  // Measures both from now on. It must outlive the server that `builder` makes.
  Latencies(StepRunner& steps, grpc::ServerBuilder& builder);
  Latencies(const Latencies&) = delete;
  Latencies& operator=(const Latencies&) = delete;
  ~Latencies() override;

  std::vector<prometheus::MetricFamily> Collect() const override;

 private:
  class CallTimer;
  class CallTimers;

  void NoteStep(const StepTime& time);

  StepRunner& steps_;
  prometheus::Family<prometheus::Counter> calls_;
  prometheus::Family<prometheus::Histogram> call_seconds_;
  prometheus::Family<prometheus::Counter> step_failures_;
  prometheus::Family<prometheus::Histogram> step_seconds_;
};

}  // namespace gpupart
