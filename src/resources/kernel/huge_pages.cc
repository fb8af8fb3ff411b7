#include "gpupart/resources/kernel/huge_pages.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "gpupart/base/files.h"

namespace gpupart {
namespace {

// From such text as "2048kB" or "2048 kB"; 0 if it is none.
uint64_t BytesOfKibibytes(absl::string_view text) {
  uint64_t count = 0;
  return absl::SimpleAtoi(text.substr(0, text.find("kB")), &count) ? count * 1024 : 0;
}

}  // namespace

uint64_t DefaultHugePageSize(const std::string& root) {
  const std::string summary = ReadFile(root + "/proc/meminfo").value_or("");
  for (absl::string_view line : absl::StrSplit(summary, '\n')) {
    if (absl::ConsumePrefix(&line, "Hugepagesize:")) return BytesOfKibibytes(line);
  }
  return 0;
}

std::map<uint64_t, uint64_t> FreeHugePagesOn(const std::string& root, int node) {
  std::map<uint64_t, uint64_t> free;
  const std::string pools =
      absl::StrCat(root, "/sys/devices/system/node/node", node, "/hugepages/");
  for (const std::string& pool : ListDirectory(pools)) {
    free[BytesOfKibibytes(absl::StripPrefix(pool, "hugepages-"))] =
        ReadNumber(pools + pool + "/free_hugepages").value_or(0);
  }
  return free;
}

}  // namespace gpupart
