#include "support/boards.h"

#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <stdexcept>

namespace gpupart::testing {

std::string SmallBoard(const std::string& generation) {
  return absl::StrReplaceAll(
      R"(fabric GENERATION
partition 0 1,2,3,4
partition 1 1,2
partition 2 3,4
partition 3 1
partition 4 2
partition 5 3
partition 6 4
0000:00:01.0 0604 8086:352a numa=0
  0000:10:00.0 0302 10de:GPU driver=nvidia persistence=on module=3
0000:00:02.0 0604 8086:352a numa=0
  0000:20:00.0 0302 10de:GPU driver=nvidia persistence=on module=1
  0000:20:00.1 0403 10de:22ba driver=snd_hda_intel reset=none
0000:00:03.0 0604 8086:352a numa=1
  0000:30:00.0 0302 10de:GPU driver=nvidia persistence=on module=4
0000:00:04.0 0604 8086:352a numa=1
  0000:40:00.0 0302 10de:GPU driver=nvidia persistence=on module=2
0000:00:05.0 0604 8086:352a numa=1
  0000:50:00.0 0680 10de:22a3 driver=nvidia-nvswitch
)",
      {{"GENERATION", generation}, {"GPU", generation == "ampere" ? "20b2" : "2330"}});
}

std::string SmallPcieHost() {
  return R"(0000:00:01.0 0604 8086:352a numa=0
  0000:10:00.0 0302 10de:26b9 driver=nvidia group=1 serial=00-00-00-00-00-00-00-01 uuid=GPU-one
0000:00:02.0 0604 8086:352a numa=0
  0000:20:00.0 0302 10de:26b9 driver=nvidia group=2 serial=00-00-00-00-00-00-00-02 uuid=GPU-two
0000:00:03.0 0604 8086:352a numa=0
  0000:30:00.0 0302 10de:26b9 driver=nvidia group=3 serial=00-00-00-00-00-00-00-03 uuid=GPU-three
)";
}

std::string Edited(std::string text, const std::string& from, const std::string& to) {
  const size_t at = text.find(from);
  if (at == std::string::npos) throw std::logic_error("nothing to edit: " + from);
  return text.replace(at, from.size(), to);
}

PciAddress Pci(const std::string& text) {
  return PciAddress::Parse(text.find('.') == std::string::npos ? text + ":00.0" : text).value();
}

std::vector<PciAddress> Pcis(const std::string& separated_by_spaces) {
  std::vector<PciAddress> addresses;
  for (absl::string_view word : absl::StrSplit(separated_by_spaces, ' ', absl::SkipEmpty())) {
    addresses.push_back(Pci(std::string(word)));
  }
  return addresses;
}

}  // namespace gpupart::testing
