#include "gpupart/dashboard/dashboard.h"

#include <semaphore.h>

#include <algorithm>
#include <csignal>
#include <deque>
#include <functional>
#include <optional>
#include <ostream>

#include "gpupart/base/text.h"
#include "host_watch.h"
#include "utilisation.h"
#include "web_server.h"

namespace gpupart {
namespace {

// Each host takes a descriptor, and the usual limit is 1,024.
constexpr size_t kMaxHosts = 900;

// Catches SIGINT and SIGTERM while it lives. gRPC has threads by now, so blocking them is too late.
class StopSignals {
 public:
  StopSignals() {
    sem_init(&caught_, 0, 0);
    const auto handler = [](int) { sem_post(&caught_); };
    old_interrupt_ = std::signal(SIGINT, handler);
    old_terminate_ = std::signal(SIGTERM, handler);
  }
  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;
  ~StopSignals() {
    std::signal(SIGINT, old_interrupt_);
    std::signal(SIGTERM, old_terminate_);
  }

  void Wait() const {
    while (sem_wait(&caught_) != 0) continue;
  }

 private:
  static inline sem_t caught_;
  void (*old_interrupt_)(int);
  void (*old_terminate_)(int);
};

// The one set of watches that all browsers read.
class Fleet {
 public:
  Fleet(const std::vector<DashboardHost>& hosts, const std::string& query_url) {
    for (const DashboardHost& host : hosts) {
      hosts_.emplace_back(host,
                          static_cast<double>(hosts_.size()) / static_cast<double>(hosts.size()));
    }
    if (!query_url.empty()) utilisation_.emplace(query_url);
  }

  std::string Overview(uint64_t since_ms) const {
    const uint64_t now_ms = Clock::now().time_since_epoch() / Milliseconds(1);
    const Instant since(Milliseconds(std::min(since_ms, now_ms)));
    Json overview = {{"started", started_}, {"now", now_ms}};
    for (const dashboard::HostWatch& host : hosts_) {
      overview["hosts"].push_back(host.Overview(since));
    }
    if (utilisation_) overview["utilisation"] = utilisation_->Overview(since);
    return Serialize(overview);
  }

  std::string Detail(uint64_t index) const {
    return index < hosts_.size() ? Serialize(hosts_[index].Detail()) : "";
  }

  std::string Part(uint64_t index, const PciAddress& address) const {
    return index < hosts_.size() ? Serialize(hosts_[index].Part(address)) : "";
  }

 private:
  const int64_t started_ = UnixMilliseconds();
  std::deque<dashboard::HostWatch> hosts_;
  std::optional<dashboard::UtilisationWatch> utilisation_;
};

}  // namespace

absl::Status RunDashboard(const DashboardOptions& options, std::ostream& out) {
  if (options.hosts.empty() || options.hosts.size() > kMaxHosts) {
    return Error(Reason::kInvalidRequest, "the hosts file has ",
                 Count(options.hosts.size(), "host"), "; give one dashboard from 1 to ", kMaxHosts);
  }
  std::string query_url;
  if (!options.prometheus_url.empty()) {
    ASSIGN_OR_RETURN(query_url, dashboard::UtilisationQueryUrl(options.prometheus_url));
  }

  const StopSignals signals;
  const Fleet fleet(options.hosts, query_url);
  dashboard::WebServer server({.fleet = [&](uint64_t since) { return fleet.Overview(since); },
                               .host = [&](uint64_t index) { return fleet.Detail(index); },
                               .part = std::bind_front(&Fleet::Part, &fleet)});
  RETURN_IF_ERROR(server.Start(options.listen));
  out << "Showing " << Count(options.hosts.size(), "host") << " at " << server.url() << '\n';
  if (!server.on_loopback()) {
    out << "It asks for no password: whoever reaches this port sees every host and tenant.\n";
  }
  out.flush();
  signals.Wait();
  return absl::OkStatus();
}

}  // namespace gpupart
