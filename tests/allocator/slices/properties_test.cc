// Compares the slice planner with a second statement of its rules, over seeded runs of requests.

#include <random>
#include <set>

#include "hosts.h"
#include "support/status_matchers.h"

namespace gpupart::testing {
namespace {

using Kind = Slice::Kind;

// Whether one GPU can hold all of `slices`.
bool Legal(const SliceCatalog& catalog, const std::vector<Slice>& slices) {
  uint64_t memory = 0;
  std::set<uint32_t> places;
  std::set<uint32_t> vfs;
  std::map<std::string, uint32_t> of_type;
  std::map<uint64_t, uint32_t> of_size;
  for (const Slice& slice : slices) {
    const Slice& first = slices.front();
    if (slice.kind != first.kind || slice.scheduler != first.scheduler ||
        slice.mixed_sizes != first.mixed_sizes)
      return false;
    if (!slice.mig && !slice.mixed_sizes && slice.memory_mib != first.memory_mib) return false;
    for (uint32_t index = 0; slice.mig && index < slice.mig->size; ++index) {
      if (!places.insert(slice.mig->start + index).second) return false;
    }
    if (slice.kind != Kind::kMig) {
      const uint32_t vf = slice.vf_index.value_or(UINT32_MAX);
      if (vf >= catalog.vgpu_vfs + catalog.plain_vfs || !vfs.insert(vf).second) return false;
    }
    memory += slice.memory_mib;
    ++of_type[slice.type];
    ++of_size[slice.memory_mib];
  }
  for (const MigProfile& profile : catalog.mig_profiles) {
    if (of_type[profile.names[0]] > profile.max_instances) return false;
  }
  uint64_t framebuffer = catalog.memory_mib;
  for (const VgpuType& type : catalog.vgpu_types) {
    framebuffer = std::max(framebuffer, type.memory_mib);
    if (slices.empty() || slices.front().kind != Kind::kTimeSlicedVgpu || type.mig_profile_id)
      continue;
    if (of_size[type.memory_mib] >
        (slices.front().mixed_sizes ? type.max_instances_mixed : type.max_instances))
      return false;
  }
  return memory <= framebuffer;
}

// Every slice that would answer a request by name on this GPU, were it empty.
std::vector<Slice> Answers(const SliceCatalog& catalog, const SliceRequest& request, bool mixed) {
  std::vector<Slice> answers;
  const auto at_each_spot = [&](Slice slice, uint32_t profile_id) {
    for (const MigSpot& spot :
         std::ranges::find(catalog.mig_profiles, profile_id, &MigProfile::id)->spots) {
      slice.mig = spot;
      answers.push_back(slice);
    }
  };
  for (const MigProfile& profile : catalog.mig_profiles) {
    if (profile.names[0] == request.type)
      at_each_spot({Kind::kMig, request.type, profile.memory_mib}, profile.id);
  }
  for (uint32_t vf = 0; vf < catalog.vgpu_vfs + catalog.plain_vfs; ++vf) {
    Slice slice = {Kind::kVirtualFunction, request.type, catalog.memory_mib / 8};
    slice.vf_index = vf;
    if (request.type == "VF" && catalog.plain_vfs > 0) answers.push_back(slice);
    for (const VgpuType& type : catalog.vgpu_types) {
      if (!type.name.ends_with(" " + request.type)) continue;
      slice.memory_mib = type.memory_mib;
      slice.kind = type.mig_profile_id ? Kind::kMigBackedVgpu : Kind::kTimeSlicedVgpu;
      slice.scheduler = request.scheduler;
      slice.mixed_sizes = mixed && catalog.mixed_sizes;
      if (type.mig_profile_id) {
        at_each_spot(slice, *type.mig_profile_id);
      } else {
        answers.push_back(slice);
      }
    }
  }
  return answers;
}

bool BruteForceFindsRoom(const SliceSupply& supply, const SliceRequest& request) {
  const bool fixed = request.scheduler == Scheduler{Scheduler::Policy::kFixedShare};
  for (const auto& [unit, gpu] : supply.gpus) {
    std::vector<Slice> slices = gpu.slices;
    slices.emplace_back();
    for (const Slice& answer :
         Answers(gpu.catalog, request, supply.policy.mixed_vgpu_sizes && !fixed)) {
      slices.back() = answer;
      if (Legal(gpu.catalog, slices)) return true;
    }
  }
  return false;
}

SliceRequest RequestFor(const SliceOffer& offer) {
  return offer.kind == Kind::kMig ? Mig(offer.type) : Vgpu(offer.type);
}

// The parameter is the seed.
class SlicePropertiesTest : public ::testing::TestWithParam<uint32_t> {
 protected:
  SlicePropertiesTest() { host_.supply.policy.mixed_vgpu_sizes = GetParam() % 2 == 1; }

  SliceRequest RandomRequest() {
    SliceRequest request = RequestFor(offers_[random_() % offers_.size()]);
    if (request.type.starts_with("L40S") && random_() % 4 == 0) {
      request.scheduler = {random_() % 2 == 0 ? Scheduler::Policy::kEqualShare
                                              : Scheduler::Policy::kFixedShare};
    }
    return request;
  }

  void ReleaseSometimes() {
    const size_t unit = random_() % (2 * host_.supply.gpus.size());
    if (!host_.supply.gpus.contains(unit) || host_.supply.gpus[unit].slices.empty()) return;
    host_.Remove(unit, random_() % host_.supply.gpus[unit].slices.size());
  }

  std::mt19937 random_{GetParam()};
  SliceHost host_{{H100WithVgpu(), H100WithVgpu(), H100(), L40s(), L40s(), Mi300x()}};
  const std::vector<SliceOffer> offers_ = OfferedSlices(host_.supply);
};

TEST_P(SlicePropertiesTest, ChoosesOnlyLegalSlicesAndRefusesOnlyWhenThereIsNone) {
  int refusals = 0;
  for (int step = 0; step < 400; ++step, ReleaseSometimes()) {
    const SliceRequest request = RandomRequest();
    SCOPED_TRACE(absl::StrCat("step ", step, ": ", request.type));
    const SliceSupply before = host_.supply;
    const absl::StatusOr<SliceChoice> chosen = host_.Take(request);
    ASSERT_EQ(chosen.ok(), BruteForceFindsRoom(before, request)) << chosen.status();
    if (!chosen.ok()) {
      ASSERT_THAT(chosen, Fails(Reason::kNoCapacity, " MiB left"));
      ++refusals;
      continue;
    }
    const size_t unit = chosen->choice.units.at(0);
    const SliceableGpu& gpu = host_.supply.gpus.at(unit);
    ASSERT_TRUE(Legal(gpu.catalog, gpu.slices));
    ASSERT_EQ(gpu.slices.back().type, request.type);
    ASSERT_OK(CheckSliceFits(before, unit, gpu.slices.back()));
  }
  EXPECT_GT(refusals, 40);
  EXPECT_LT(refusals, 360);
}

TEST_P(SlicePropertiesTest, OffersExactlyWhatSucceeds) {
  for (int step = 0; step < 40; ++step, ReleaseSometimes()) {
    const SliceSupply before = host_.supply;
    for (const SliceOffer& offer : OfferedSlices(before)) {
      uint32_t made = 0;
      while (made <= offer.free && host_.Take(RequestFor(offer)).ok()) ++made;
      ASSERT_EQ(made, offer.free) << "step " << step << ": " << offer.type;
      host_.supply = before;
    }
    host_.Take(RandomRequest()).IgnoreError();
  }
}

TEST_P(SlicePropertiesTest, MeetsANeedWithTheSmallestOfferThatIsFree) {
  for (int step = 0; step < 200; ++step, ReleaseSometimes()) {
    const uint64_t memory = 1 + random_() % 60000;
    const auto isolation = static_cast<Isolation>(random_() % 2);
    const SliceRequest need = Need(memory, isolation, random_() % 2 == 0);
    uint64_t smallest = UINT64_MAX;
    for (const SliceOffer& offer : OfferedSlices(host_.supply)) {
      if (offer.free > 0 && offer.memory_mib >= memory && IsolationOf(offer.kind) >= isolation &&
          (offer.kind == Kind::kMig) == need.container) {
        smallest = std::min(smallest, offer.memory_mib);
      }
    }
    const std::optional<Slice> slice =
        ChooseSlice(host_.supply, need).value_or(SliceChoice{}).slice;
    ASSERT_EQ(slice ? slice->memory_mib : UINT64_MAX, smallest) << "step " << step;
    host_.Take(RandomRequest()).IgnoreError();
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, SlicePropertiesTest, ::testing::Range(0U, 6U));

}  // namespace
}  // namespace gpupart::testing
