#pragma once

#include <atomic>
#include <deque>
#include <optional>
#include <stop_token>
#include <string>
#include <thread>

#include "gpupart/base/clock.h"
#include "gpupart/base/json.h"
#include "gpupart/base/mutex.h"
#include "gpupart/base/pci_address.h"
#include "gpupart/base/status.h"
#include "gpupart/dashboard/dashboard.h"
#include "gpupart/v1/host_service.grpc.pb.h"

namespace gpupart::dashboard {

// What one daemon last said, kept fresh by a thread of its own so that it delays no other. While a
// host is quiet, most rounds are one call that finds no new event.
class HostWatch {
 public:
  // `phase`, from 0 to 1, is where in each round this host's turn comes.
  HostWatch(DashboardHost host, double phase);

  // These never wait for the daemon; page/api.js describes their results. The overview leaves out
  // a summary that has not changed since `since`.
  Json Overview(Instant since) const;
  Json Detail() const;
  // Asks the daemon for one part's history and receipts, and waits a few seconds at most.
  Json Part(const PciAddress& address) const;

 private:
  void Run(const std::stop_token& stop);
  absl::Status ReadState(const std::stop_token& stop);
  // Whether there were new ones.
  absl::StatusOr<bool> ReadEvents(const std::stop_token& stop);
  absl::StatusOr<uint64_t> FindRecentSequence(const std::stop_token& stop);
  // The first events after `sequence`, up to `most`.
  absl::StatusOr<std::deque<v1::Event>> EventsAfter(uint64_t sequence, size_t most,
                                                    const std::stop_token& stop);

  const DashboardHost host_;
  const std::unique_ptr<v1::HostService::Stub> stub_;
  // Only the thread uses it. Forgotten after a failure: the daemon may return with other state.
  std::optional<uint64_t> last_sequence_;

  // So that a host that hangs holds only one of the web server's threads.
  mutable std::atomic_flag asking_for_part_;
  mutable Mutex mutex_;
  std::string error_ ABSL_GUARDED_BY(mutex_);
  std::optional<Instant> answered_ ABSL_GUARDED_BY(mutex_);
  Instant changed_ ABSL_GUARDED_BY(mutex_);
  Json summary_ ABSL_GUARDED_BY(mutex_);
  v1::GetTopologyResponse topology_ ABSL_GUARDED_BY(mutex_);
  v1::ListPartitionsResponse partitions_ ABSL_GUARDED_BY(mutex_);
  std::string partitions_error_ ABSL_GUARDED_BY(mutex_);
  std::deque<v1::Event> events_ ABSL_GUARDED_BY(mutex_);
  std::string events_error_ ABSL_GUARDED_BY(mutex_);

  std::jthread thread_;
};

}  // namespace gpupart::dashboard
