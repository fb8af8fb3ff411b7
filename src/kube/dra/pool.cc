#include "gpupart/kube/pool.h"

#include <absl/time/clock.h>

#include <algorithm>
#include <numeric>

#include "gpupart/base/json.h"
#include "gpupart/base/log.h"
#include "gpupart/base/text.h"
#include "gpupart/kube/names.h"

namespace gpupart::kube {
namespace {

constexpr absl::Duration kFeaturesLast = absl::Minutes(10);
// Far more than any host needs.
constexpr size_t kMostSlices = 256;

std::string SlicesPath() { return absl::StrCat(kResourceApi, "/resourceslices"); }

// How many fields there are that a server drops while their feature is off.
size_t GatedFields(const Json& spec) {
  size_t count = spec.count("sharedCounters");
  for (const Json& device : spec.value("devices", Json::array()))
    count += device.count("taints") + device.count("consumesCounters");
  return count;
}

Json ContentOf(Json spec) {
  for (const char* key : {"driver", "nodeName", "pool"}) spec.erase(key);
  return spec;
}

}  // namespace

std::string Pool::NameOf(size_t index) const {
  return absl::StrCat(node_, "-", kDriverName, index == 0 ? "" : absl::StrCat("-", index));
}

Json Pool::ObjectWith(Json metadata, const Json& content) const {
  Json spec = {
      {"driver", kDriverName},
      {"nodeName", node_},
      {"pool",
       {{"name", node_}, {"generation", generation_}, {"resourceSliceCount", slices_.size()}}}};
  spec.update(content);
  return {{"apiVersion", "resource.k8s.io/v1"},
          {"kind", "ResourceSlice"},
          {"metadata", std::move(metadata)},
          {"spec", spec}};
}

absl::StatusOr<Json> Pool::Try(const Json& content, absl::Time deadline) const {
  const absl::StatusOr<Json> kept =
      api_.Call("POST", SlicesPath() + "?dryRun=All",
                ObjectWith({{"name", NameOf(kMostSlices)}}, content), deadline);
  if (absl::IsInvalidArgument(kept.status())) return Json();
  RETURN_IF_ERROR(kept.status());
  return kept->at("spec");
}

absl::StatusOr<Features> Pool::FindFeatures(absl::Time deadline) {
  if (features_ && absl::Now() < features_expire_) return *features_;
  const Json devices = Json::parse(
      R"({"devices": [{"name": "probe", "taints": [{"key": "probe", "effect": "NoSchedule"}]}]})");
  Json sets = Json::parse(
      R"({"sharedCounters": [{"name": "probe", "counters": {"one": {"value": "1"}}}]})");
  Features found;
  ASSIGN_OR_RETURN(const Json tainted, Try(devices, deadline));
  found.taints = !tainted.is_null() && GatedFields(tainted) > 0;
  ASSIGN_OR_RETURN(const Json counted, Try(sets, deadline));
  if (counted.contains("sharedCounters")) {
    sets.update(devices);
    ASSIGN_OR_RETURN(const Json both, Try(sets, deadline));
    found.counters = both.is_null() ? Features::Sets::kApart : Features::Sets::kWithDevices;
  }

  if (std::exchange(features_, found) != found) {
    Log(LogLevel::kInfo,
        absl::StrCat(
            found.counters == Features::Sets::kNone
                ? "the cluster lacks DRAPartitionableDevices, so only whole GPUs are offered"
                : "the cluster has shared counters",
            found.taints
                ? ", and has device taints"
                : "; it lacks DRADeviceTaints, so a device that cannot be had is withdrawn"));
  }
  features_expire_ = absl::Now() + kFeaturesLast;
  return found;
}

void Pool::DoubtOne() { slices_[next_doubted_++ % slices_.size()].doubted = true; }

void Pool::DoubtAll() {
  for (Slice& slice : slices_) slice.doubted = true;
}

absl::Status Pool::Read(size_t index, absl::Time deadline) {
  const absl::StatusOr<Json> found =
      api_.Call("GET", SlicesPath() + "/" + NameOf(index), nullptr, deadline);
  if (absl::IsNotFound(found.status())) {
    // A wipe takes all of them.
    if (!slices_[index].stored.is_null()) DoubtAll();
    slices_[index] = {.doubted = false};
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(found.status());
  const Json& spec = found->at("spec");
  Slice& slice = slices_[index];
  // The server respells quantities, so what it has made of a content is remembered.
  if (slice.stored.is_null() || slice.stored.at("spec") != spec) slice.content = ContentOf(spec);
  slice.stored = *found;
  slice.doubted = false;
  generation_ = std::max(generation_, spec.at("pool").at("generation").get<int64_t>());
  slices_.resize(std::clamp(spec.at("pool").at("resourceSliceCount").get<size_t>(), slices_.size(),
                            kMostSlices));
  return absl::OkStatus();
}

absl::Status Pool::Write(size_t index, const Json& content, absl::Time deadline) {
  Slice& slice = slices_[index];
  slice.doubted = true;
  absl::StatusOr<Json> written;
  if (slice.stored.is_null()) {
    ASSIGN_OR_RETURN(const Json node,
                     api_.Call("GET", "/api/v1/nodes/" + node_, nullptr, deadline));
    Json metadata = {{"name", NameOf(index)}};
    metadata["ownerReferences"].push_back({{"apiVersion", "v1"},
                                           {"kind", "Node"},
                                           {"name", node_},
                                           {"uid", node.at("metadata").at("uid")},
                                           {"controller", true}});
    written = api_.Call("POST", SlicesPath(), ObjectWith(metadata, content), deadline);
  } else {
    written = api_.Call("PUT", SlicesPath() + "/" + NameOf(index),
                        ObjectWith(slice.stored.at("metadata"), content), deadline);
  }
  if (absl::IsInvalidArgument(written.status())) features_expire_ = absl::InfinitePast();
  RETURN_IF_ERROR(written.status());
  slice = {false, *written, content};
  if (GatedFields(written->at("spec")) == GatedFields(content)) return absl::OkStatus();

  // Without its counters or taints, the scheduler would give out what it must not.
  features_expire_ = absl::InfinitePast();
  RETURN_IF_ERROR(Write(index, Json::object(), deadline));
  return absl::UnavailableError(
      "the API server has dropped counters or taints that it had kept before");
}

absl::Status Pool::Publish(const std::vector<Json>& contents, absl::Time deadline) {
  slices_.resize(std::max(slices_.size(), contents.size()));
  while (std::ranges::any_of(slices_, &Slice::doubted))
    RETURN_IF_ERROR(
        Read(std::ranges::find_if(slices_, &Slice::doubted) - slices_.begin(), deadline));
  const Json empty = Json::object();
  const auto content_of = [&](size_t index) -> const Json& {
    return index < contents.size() ? contents[index] : empty;
  };

  const Json pool = ObjectWith({}, Json::object()).at("spec").at("pool");
  std::vector<size_t> changed;
  bool whole = true;
  for (size_t index = 0; index < slices_.size(); ++index) {
    const Slice& slice = slices_[index];
    whole &= !slice.stored.is_null() && slice.stored.at("spec").at("pool") == pool;
    if (slice.content != content_of(index)) changed.push_back(index);
  }
  if (whole && changed.empty()) return absl::OkStatus();
  // Only a new generation keeps the scheduler from seeing half of a change to several slices.
  if (!whole || changed.size() > 1 || slices_.size() == 1) {
    ++generation_;
    changed.resize(slices_.size());
    std::iota(changed.begin(), changed.end(), 0);
  }
  size_t devices = 0;
  for (const Json& content : contents) devices += content.value("devices", Json::array()).size();
  for (const size_t index : changed) RETURN_IF_ERROR(Write(index, content_of(index), deadline));
  Log(LogLevel::kInfo,
      absl::StrCat("published ", Count(devices, "device"), " in ", Count(slices_.size(), "slice")));
  return absl::OkStatus();
}

}  // namespace gpupart::kube
