#include <algorithm>
#include <set>

#include "mig_layout.h"
#include "place.h"

namespace gpupart::slicing {
namespace {

// Compared field by field; lower is smaller, or more to the purpose.
struct Size {
  uint64_t memory_mib = 0;
  Isolation isolation = Isolation::kTimeShared;
  bool variant = false;
  int series = 0;
  uint32_t compute_slices = 0;

  friend auto operator<=>(const Size&, const Size&) = default;
};

// The series is the letter after the size, as in "A100-1-5CME". Only C and Q run CUDA.
int SeriesRank(absl::string_view type) {
  const absl::string_view letters = type.substr(type.find_last_of("0123456789") + 1);
  const char series = letters.empty() ? ' ' : letters.front();
  return series == 'C' ? 0 : series == 'Q' ? 1 : 2;
}

Size SizeOf(const Product& product) {
  const MigProfile* profile = product.profile;
  return {product.memory_mib, IsolationOf(product.kind), profile != nullptr && IsVariant(*profile),
          product.vgpu != nullptr ? SeriesRank(product.type) : 0,
          profile != nullptr ? profile->compute_slices : 0};
}

std::string NeedWords(const SliceRequest& request) {
  const char* isolation = request.isolation == Isolation::kDedicatedGpu ? " on a dedicated GPU"
                          : request.isolation == Isolation::kHardwareSlice
                              ? " with hardware isolation"
                              : "";
  return absl::StrCat(request.memory_mib, " MiB", isolation,
                      request.container ? " for a container" : " for a VM");
}

// The memory of each GPU that could go to the request whole, by unit; 0 where it is unknown.
std::map<size_t, uint64_t> MemoryOfWholeGpus(const SliceSupply& supply,
                                             const SliceRequest& request) {
  std::map<size_t, uint64_t> memory;
  const Topology& topology = *supply.whole.topology;
  for (size_t index = 0; index < topology.units().size() && !request.container; ++index) {
    const Unit& unit = topology.units()[index];
    if (unit.gpus.size() != 1 || !IsWanted(supply, index, request)) continue;
    if (unit.on_board && topology.vgpu_fabric()) continue;
    const auto gpu = supply.gpus.find(index);
    // The VFs go with the GPU's last slice.
    const bool shared = gpu != supply.gpus.end() && !gpu->second.slices.empty();
    if (std::ranges::all_of(unit.blockers, [&](const Blocker& blocker) {
          return shared && blocker.cause == Blocker::kHasVfs;
        })) {
      memory[index] = gpu == supply.gpus.end() ? 0 : gpu->second.catalog.memory_mib;
    }
  }
  return memory;
}

// The smallest free GPU of `memory`, which must not be empty.
absl::StatusOr<SliceChoice> ChooseWhole(const SliceSupply& supply,
                                        const std::map<size_t, uint64_t>& memory,
                                        const SliceRequest& request) {
  std::set<uint64_t> sizes;
  for (const auto& [unit, size] : memory) sizes.insert(size);
  absl::Status refusal;
  for (const uint64_t size : sizes) {
    Supply narrowed = supply.whole;
    for (size_t unit = 0; unit < narrowed.topology->units().size(); ++unit) {
      if (memory.contains(unit) && memory.at(unit) <= size) continue;
      narrowed.obstacles[unit] = {Obstacle::kAllocated, "not known to have enough memory"};
    }
    absl::StatusOr<Choice> choice =
        Choose(narrowed, {.count = 1, .model = request.model, .numa_node = request.numa_node});
    if (choice.ok()) {
      choice->explanation = absl::StrCat(
          "A whole GPU", size == 0 ? "" : absl::StrCat(" (", size, " MiB)"),
          " is the smallest free thing that gives ", NeedWords(request), ". ", choice->explanation);
      return SliceChoice{*std::move(choice), std::nullopt};
    }
    refusal = choice.status();
  }
  return refusal;
}

// `largest` is the most memory that anything with the isolation has.
absl::Status RefuseNeed(const SliceRequest& request, uint64_t largest,
                        absl::string_view why_barred) {
  std::string advice = "ask for less isolation, or for GPUs by count, or use another host";
  if (!why_barred.empty()) {
    advice = std::string(why_barred);
  } else if (largest > 0) {
    advice = absl::StrCat("the most is ", largest, " MiB, so ask for less or use another host");
  } else if (request.container) {
    advice = "by need, a container gets only a MIG slice; ask for whole GPUs by count";
  }
  return Error(Reason::kTypeNotOffered, "nothing on ", Scope(request), " is known to give ",
               NeedWords(request), "; ", advice);
}

}  // namespace

absl::StatusOr<SliceChoice> ChooseByNeed(const SliceSupply& supply, const SliceRequest& request) {
  std::map<Size, std::vector<Product>> by_size;
  uint64_t largest = 0;
  absl::string_view why_barred;
  for (const Product& product : ProductsOf(supply, request)) {
    if ((product.kind == Slice::Kind::kMig) != request.container ||
        IsolationOf(product.kind) < request.isolation)
      continue;
    const bool enough = product.memory_mib >= request.memory_mib;
    if (const auto why = WhyNever(supply, product)) {
      if (enough) why_barred = *why;
      continue;
    }
    largest = std::max(largest, product.memory_mib);
    if (enough) by_size[SizeOf(product)].push_back(product);
  }

  std::vector<Product> tried;
  for (const auto& [size, products] : by_size) {
    if (auto found = Place(supply, products, std::nullopt)) {
      found->choice.explanation +=
          " It is the smallest free thing that gives " + NeedWords(request) + ".";
      return *std::move(found);
    }
    tried.insert(tried.end(), products.begin(), products.end());
  }

  std::map<size_t, uint64_t> whole = MemoryOfWholeGpus(supply, request);
  for (const auto& [unit, size] : whole) largest = std::max(largest, size);
  std::erase_if(whole, [&](const auto& gpu) { return gpu.second < request.memory_mib; });
  if (!whole.empty()) {
    absl::StatusOr<SliceChoice> found = ChooseWhole(supply, whole, request);
    if (found.ok() || tried.empty() || absl::IsUnavailable(found.status())) return found;
  }
  if (tried.empty()) return RefuseNeed(request, largest, why_barred);
  return RefuseForNow(supply, tried, std::nullopt, NeedWords(request));
}

}  // namespace gpupart::slicing
