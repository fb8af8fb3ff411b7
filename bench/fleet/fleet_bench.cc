// Fills a cluster of simulated HGX H100 hosts with claims of mixed sizes, in a shuffled order, and
// prepares each on its host's daemon. The claims ask for exactly as many GPUs as there are.
// With --slices, half of the single GPUs are asked for as seven MIG slices instead.
// Prints one JSON object of name to number, and fails if a GPU is prepared twice or anything else
// goes wrong.

#include <absl/strings/numbers.h>
#include <absl/time/clock.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <future>
#include <iostream>
#include <map>
#include <memory>
#include <mutex>
#include <random>
#include <set>
#include <stdexcept>
#include <string>
#include <vector>

#include "fleet/node.h"
#include "gpupart/base/json.h"
#include "support/invariants.h"

namespace gpupart::testing {
namespace {

constexpr int kHostsPerMix = 5;
constexpr int kGpusPerHost = 8;
constexpr int kMostRounds = 20;
constexpr size_t kCallers = 8;
constexpr char kTenant[] = "bench";
constexpr char kRack[] = "bench";

// For five hosts: one claim of 8 GPUs, two of 4, seven of 2 and ten of 1. A size of 0 is a slice.
std::vector<int> ShuffledSizes(int hosts, bool slices) {
  std::vector<int> sizes;
  for (const auto& [size, claims] : std::map<int, size_t>{{8, 1}, {4, 2}, {2, 7}, {1, 10}}) {
    sizes.insert(sizes.end(), claims * hosts / kHostsPerMix, size);
  }
  if (slices) {
    sizes.erase(sizes.begin(), sizes.begin() + hosts);
    sizes.insert(sizes.end(), size_t{7} * hosts, 0);
  }
  std::shuffle(sizes.begin(), sizes.end(), std::mt19937(1));
  return sizes;
}

// Runs `task(0)` to `task(count - 1)`, a few at a time, and passes on an exception.
template <typename Task>
void ForEach(size_t count, const Task& task) {
  std::atomic<size_t> next = 0;
  std::vector<std::future<void>> callers(kCallers);
  for (std::future<void>& caller : callers) {
    caller = std::async(std::launch::async, [&] {
      for (size_t index = next++; index < count; index = next++) task(index);
    });
  }
  for (std::future<void>& caller : callers) caller.get();
}

// Returns all pods, once each is bound or has been found no room.
Json AwaitScheduler(const Cluster& cluster) {
  const auto is_waiting = [](const Json& pod) { return !LacksRoom(pod); };
  const absl::Time deadline = absl::Now() + absl::Minutes(10);
  while (absl::Now() < deadline) {
    const Json unbound = cluster.Get(PodsPath(kTenant) + "?fieldSelector=spec.nodeName%3D");
    if (std::none_of(unbound.at("items").begin(), unbound.at("items").end(), is_waiting)) {
      return cluster.Get(PodsPath(kTenant)).at("items");
    }
    absl::SleepFor(absl::Milliseconds(500));
  }
  throw std::runtime_error("the scheduler has not finished" + cluster.Logs());
}

// The names of the claims that the scheduler has given a device of another's.
std::set<std::string> DoubleBookedClaims(const Cluster& cluster) {
  std::map<std::pair<std::string, std::string>, std::string> owners;
  std::set<std::string> booked;
  const Json claims = cluster.Get(ClaimsPath(kTenant));
  for (const Json& claim : claims.at("items")) {
    const std::string name = claim.at("metadata").at("name");
    for (const Json& result :
         claim.value("/status/allocation/devices/results"_json_pointer, Json::array())) {
      const auto [owner, is_first] =
          owners.try_emplace({result.value("pool", ""), result.value("device", "")}, name);
      if (!is_first) booked.insert({owner->second, name});
    }
  }
  return booked;
}

std::map<std::string, std::string> SliceVersions(const Cluster& cluster) {
  std::map<std::string, std::string> versions;
  const Json slices = cluster.Get(absl::StrCat(kube::kResourceApi, "/resourceslices"));
  for (const Json& slice : slices.at("items"))
    versions[slice.at("metadata").at("name")] = slice.at("metadata").at("resourceVersion");
  return versions;
}

double SecondsSince(absl::Time start) { return absl::ToDoubleSeconds(absl::Now() - start); }

class Fleet {
 public:
  Fleet(int hosts, bool slices)
      : prefix_(slices ? "sliced_fleet_" : "fleet_"),
        sizes_(ShuffledSizes(hosts, slices)),
        cluster_({.alpha_features = slices}) {
    cluster_.AddTenant(kTenant);
    ForEach(hosts, [&](size_t index) {
      // They share one machine, so they are kept from spending it on looking at idle hardware.
      auto node = std::make_unique<Node>(
          cluster_, Node::Options{absl::StrCat("node-", index), kRack, "hgx-h100",
                                  R"("monitor_interval_seconds": 60)", "60"});
      const std::lock_guard lock(mutex_);
      const std::string name = node->name();
      nodes_[name] = std::move(node);
    });
  }

  // Prints the figures, and returns whether all was sound.
  bool Fill() {
    const std::map<std::string, std::string> versions = SliceVersions(cluster_);
    const absl::Time start = absl::Now();
    ForEach(sizes_.size(),
            [&](size_t index) { CreatePod(absl::StrCat("vm-", index), sizes_[index]); });
    Json pods = AwaitScheduler(cluster_);
    const double schedule_seconds = SecondsSince(start);
    // Nothing has been prepared yet, so any double booking is there before the drivers have news.
    const size_t double_booked = DoubleBookedClaims(cluster_).size();
    size_t rewritten = 0;
    for (const auto& [name, version] : SliceVersions(cluster_))
      rewritten += versions.contains(name) && versions.at(name) == version ? 0 : 1;
    for (int round = 1; PrepareNew(pods) > 0; ++round) {
      if (round == kMostRounds) throw std::runtime_error("replaced pods are double-booked again");
      pods = AwaitScheduler(cluster_);
    }
    const double total_seconds = SecondsSince(start);

    for (const auto& [name, node] : nodes_) {
      for (const std::string& broken : BrokenInvariants(node->client(), node->daemon().machine())) {
        errors_.push_back(absl::StrCat(name, ": ", broken));
      }
    }
    int gpus_left_waiting = 0;
    for (const auto& [pod, gpus] : untried_) gpus_left_waiting += gpus;
    const auto sliced = std::ranges::count_if(filled_, [](const auto& use) { return use.second; });
    const Json figures = {{"hosts", nodes_.size()},
                          {"gpus", nodes_.size() * kGpusPerHost},
                          {"claims", sizes_.size()},
                          {"claims_prepared", prepared_.size()},
                          {"claims_double_booked_and_refused", refused_},
                          {"claims_sharing_a_device_before_any_prepare", double_booked},
                          {"resource_slices_rewritten_while_scheduling", rewritten},
                          {"gpus_filled", filled_.size()},
                          {"gpus_sliced", sliced},
                          {"gpus_that_unplaced_claims_ask_for", gpus_left_waiting},
                          {"mig_slices_prepared", mig_slices_},
                          {"overlaps", overlaps_},
                          {"schedule_seconds", schedule_seconds},
                          {"total_seconds", total_seconds}};
    Json named;
    for (const auto& [name, figure] : figures.items()) named[prefix_ + name] = figure;
    std::cout << named.dump() << "\n" << std::flush;
    for (const std::string& error : errors_) std::cerr << error << "\n";
    return overlaps_ == 0 && errors_.empty();
  }

 private:
  void CreatePod(const std::string& name, int gpus) {
    cluster_.CreatePod(
        kTenant, name, kRack,
        {{"resourceClaimTemplateName", gpus == 0 ? "mig-1g-10gb" : absl::StrCat("gpus-", gpus)}},
        gpus);
    const std::lock_guard lock(mutex_);
    untried_[name] = gpus;
  }

  // Prepares the bound pods that have not been tried, and returns how many it had to replace.
  //
  // Under load the scheduler of Kubernetes 1.34.3 can give one device to two claims. The daemon
  // refuses the second, whose pod is then made anew, as its owner would have to.
  int PrepareNew(const Json& pods) {
    const std::set<std::string> double_booked = DoubleBookedClaims(cluster_);
    const std::map<std::string, int> untried = untried_;
    const int refused_before = refused_;
    ForEach(pods.size(), [&](size_t index) {
      if (!untried.contains(pods[index].at("metadata").value("name", ""))) return;
      const std::optional<Placement> placement = cluster_.PlacementOf(pods[index]);
      if (!placement) return;
      const Node& node = *nodes_.at(placement->node);
      const Prepared prepared = node.Prepare(*placement);
      const bool replace = double_booked.contains(placement->claim) &&
                           (prepared.error.starts_with("DEVICE_ALLOCATED") ||
                            prepared.error.starts_with("NO_CAPACITY")) &&
                           node.Unprepare(*placement).empty();
      if (replace) {
        cluster_.DeletePod(*placement);
        CreatePod(placement->pod + "-again", untried.at(placement->pod));
      }
      Record(*placement, prepared, replace);
    });
    return refused_ - refused_before;
  }

  void Record(const Placement& placement, const Prepared& prepared, bool replaced) {
    const std::lock_guard lock(mutex_);
    untried_.erase(placement.pod);
    if (replaced) {
      ++refused_;
    } else if (prepared.error.empty()) {
      prepared_.insert(placement.pod);
    } else {
      errors_.push_back(prepared.error);
    }
    for (const PciAddress& gpu : prepared.Addresses()) {
      const bool is_slice = !prepared.environment.empty();
      const auto [use, is_first] = filled_.emplace(std::pair(placement.node, gpu), is_slice);
      mig_slices_ += is_slice ? 1 : 0;
      if (!is_first && !(is_slice && use->second)) ++overlaps_;
    }
  }

  const std::string prefix_;
  const std::vector<int> sizes_;
  const Cluster cluster_;

  std::mutex mutex_;
  std::map<std::string, std::unique_ptr<Node>> nodes_;
  // Each pod's number of GPUs.
  std::map<std::string, int> untried_;
  std::set<std::string> prepared_;
  // Whether each GPU is in slices. BrokenInvariants sees to it that those do not overlap.
  std::map<std::pair<std::string, PciAddress>, bool> filled_;
  int mig_slices_ = 0;
  int refused_ = 0;
  int overlaps_ = 0;
  std::vector<std::string> errors_;
};

}  // namespace
}  // namespace gpupart::testing

int main(int argc, char** argv) {
  int hosts = 125;
  const bool slices = argc > 1 && std::string(argv[argc - 1]) == "--slices";
  if (slices) --argc;
  const bool understood = argc == 1 || (argc == 3 && std::string(argv[1]) == "--hosts" &&
                                        absl::SimpleAtoi(argv[2], &hosts));
  if (!understood || hosts <= 0 || hosts % gpupart::testing::kHostsPerMix != 0 ||
      !gpupart::testing::Cluster::IsAvailable()) {
    std::cerr << "Usage: " << gpupart::testing::kKubernetesVariable
              << "=DIR fleet_bench [--hosts N] [--slices]\n"
              << "DIR holds etcd, kubectl and the Kubernetes servers. N is a multiple of 5, and "
                 "125 by default.\n";
    return 2;
  }
  try {
    return gpupart::testing::Fleet(hosts, slices).Fill() ? 0 : 1;
  } catch (const std::exception& error) {
    std::cerr << "fleet_bench: " << error.what() << "\n";
    return 1;
  }
}
