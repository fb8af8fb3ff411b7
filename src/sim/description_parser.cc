#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <set>

#include "description_keys.h"
#include "gpupart/base/text.h"
#include "gpupart/resources/nvswitch/nvfm_abi.h"
#include "gpupart/sim/description.h"

namespace gpupart::sim {
namespace {

using Text = absl::string_view;
using Words = std::vector<Text>;

constexpr uint32_t kFirstMadeUpGroup = 100;
constexpr size_t kTabStop = 8;

size_t IndentOf(Text line) {
  size_t columns = 0;
  for (const char c : line) {
    if (c != ' ' && c != '\t') break;
    columns += c == ' ' ? 1 : kTabStop - columns % kTabStop;
  }
  return columns;
}

bool IsCpuList(Text text) {
  for (const Text range : absl::StrSplit(text, ',')) {
    const Words ends = absl::StrSplit(range, '-');
    const auto last = ParseDecimal(ends.back(), 65535);
    if (ends.size() > 2 || !last || !ParseDecimal(ends.front(), *last)) return false;
  }
  return true;
}

class Parser {
 public:
  absl::StatusOr<HostDescription> Parse(Text text) && {
    absl::ConsumePrefix(&text, "\xEF\xBB\xBF");
    // A lone CR ends a line only in a file that has no LF.
    for (const Text line : absl::StrSplit(text, absl::StrContains(text, '\n') ? '\n' : '\r')) {
      ++line_;
      const Words words = absl::StrSplit(line.substr(0, line.find('#')),
                                         absl::ByAnyChar(" \t\r\f\v"), absl::SkipEmpty());
      if (words.empty()) continue;
      const bool is_function = words[0].find_first_of(":._") != Text::npos;
      RETURN_IF_ERROR(is_function ? AddFunction(IndentOf(line), words) : AddDirective(words));
    }
    if (host_.functions.empty()) {
      return Error(Reason::kBadConfiguration,
                   "the description lists no PCI function; add a line such as "
                   "\"0000:3b:00.0 0302 10de:2330 driver=nvidia\"");
    }
    FillDefaults();
    RETURN_IF_ERROR(CheckReferences());
    return std::move(host_);
  }

 private:
  // What the line of a function said that the function itself does not show.
  struct Source {
    size_t line = 0;
    size_t indent = 0;
    bool gave_group = false;
    bool gave_reset = false;
  };

  template <typename... Parts>
  absl::Status Fail(const Parts&... parts) const {
    return Error(Reason::kBadConfiguration, "line ", line_, ": ", parts...);
  }

  absl::Status AddDirective(const Words& words) {
    const std::string name = absl::AsciiStrToLower(words[0]);
    const Words values(words.begin() + 1, words.end());
    const auto expect = [&](bool well_formed, Text example) {
      if (well_formed) return absl::OkStatus();
      return Fail("cannot use ", Quote(absl::StrJoin(words, " ")), "; write it as \"", name, " ",
                  example);
    };
    if (name == "node") return expect(AddNode(values), "0 0-55,112-167\", once for each node");
    if (name == "partition") {
      return expect(AddPartition(values),
                    "3 1,3\": a new id, then 1 to 16 different module ids (64 partitions at most)");
    }
    if (name == "driver") {
      return expect(values.size() == 2 && IsPlainName(values[0]) && IsPlainName(values[1]) &&
                        host_.driver_versions.emplace(values[0], values[1]).second,
                    "nvidia 595.45.04\", once for each module");
    }
    if (name == "unsafe") {
      const bool noiommu = values == Words{"noiommu"};
      (noiommu ? host_.unsafe_noiommu_mode : host_.unsafe_interrupts) = true;
      return expect(noiommu || values == Words{"interrupts"}, "noiommu\" or \"unsafe interrupts\"");
    }
    if (!directives_.insert(name).second) return Fail(Quote(name), " is given twice; remove one");
    if (name == "host" || name == "kernel") {
      (name == "host" ? host_.name : host_.kernel_release) = absl::StrJoin(values, " ");
      return expect(values.size() == 1 && IsPlainName(values[0]),
                    "NAME\", with up to 80 letters, digits, dots and dashes");
    }
    if (name == "modeset" || name == "iommufd") {
      const bool on = values == Words{"on"};
      (name == "modeset" ? host_.mode_setting : host_.iommufd) = on;
      return expect(on || values == Words{"off"}, "on\" or \"" + name + " off\"");
    }
    if (name == "cmdline") {
      host_.kernel_command_line = absl::StrJoin(values, " ");
      return expect(host_.kernel_command_line.size() <= 4096 &&
                        std::ranges::all_of(host_.kernel_command_line, absl::ascii_isprint),
                    "intel_iommu=on iommu=pt\", in up to 4096 ASCII characters");
    }
    if (name == "fabric") {
      return expect(
          SetFabric(values),
          "hopper\" (or ampere, blackwell or none), optionally with connect=v1 and mode=vgpu");
    }
    return Fail(Quote(words[0]), " is neither a PCI address such as 0000:3b:00.0 nor a directive; ",
                "the nearest directive is \"",
                Nearest(name.substr(0, 32), {"host", "kernel", "cmdline", "driver", "modeset",
                                             "iommufd", "unsafe", "node", "fabric", "partition"}),
                "\"");
  }

  bool AddNode(const Words& values) {
    if (values.empty() || values.size() > 2) return false;
    const auto node = ParseDecimal(values[0], 1023);
    const Text cpus = values.size() == 2 ? values[1] : "";
    return node && (cpus.empty() || IsCpuList(cpus)) &&
           host_.numa_cpus.emplace(*node, std::string(cpus)).second;
  }

  bool SetFabric(const Words& values) {
    host_.fabric_connect_v1_only = std::ranges::count(values, "connect=v1") > 0;
    host_.fabric_vgpu_mode = std::ranges::count(values, "mode=vgpu") > 0;
    if (values.size() != 1U + host_.fabric_connect_v1_only + host_.fabric_vgpu_mode) return false;
    return ParseEnum(absl::AsciiStrToLower(values[0]), kGenerationNames, host_.fabric);
  }

  bool AddPartition(const Words& values) {
    if (values.size() < 2 || host_.partitions.size() == nvfm::kMaxPartitions) return false;
    const auto id = ParseDecimal(values[0], UINT32_MAX);
    if (!id || std::ranges::count(host_.partitions, *id, &PartitionDescription::id) > 0) {
      return false;
    }
    PartitionDescription& partition = host_.partitions.emplace_back();
    partition.id = static_cast<uint32_t>(*id);
    std::vector<uint32_t>& modules = partition.module_ids;
    for (size_t index = 1; index < values.size(); ++index) {
      for (const Text word : absl::StrSplit(values[index], ',', absl::SkipEmpty())) {
        const auto module = ParseDecimal(word, UINT32_MAX);
        if (!module || std::ranges::count(modules, *module) > 0) return false;
        if (modules.size() == nvfm::kMaxGpus) return false;
        modules.push_back(static_cast<uint32_t>(*module));
      }
    }
    if (first_partition_line_ == 0) first_partition_line_ = line_;
    return !modules.empty();
  }

  absl::Status ReadIdentity(const Words& words, FunctionDescription& function) {
    const auto address = PciAddress::Parse(words[0]);
    if (!address.ok()) {
      return Fail(Quote(words[0]), " is not a PCI address; write it as 0000:3b:00.0");
    }
    function.address = *address;
    if (words.size() < 3) {
      return Fail(Quote(absl::StrJoin(words, " ")),
                  " lacks a class or ids; write it as \"0000:3b:00.0 0302 10de:2330\"");
    }
    const Text digits = absl::StripPrefix(words[1], "0x");
    const auto class_code = ParseHex(digits, 6);
    if (!class_code || (digits.size() != 4 && digits.size() != 6)) {
      return Fail(Quote(words[1]), " is not a class; write 4 or 6 hexadecimal digits, as 0302");
    }
    function.class_code = digits.size() == 4 ? *class_code << 8 : *class_code;
    if (!ParseIdPair(words[2], function.vendor_id, function.device_id)) {
      return Fail(Quote(words[2]), " is not a vendor and device id; write them as 10de:2330");
    }
    return absl::OkStatus();
  }

  absl::Status ReadKeys(const Words& words, FunctionDescription& function, Source& source) {
    const std::vector<Key>& keys = FunctionKeys();
    std::set<std::string> given;
    for (size_t index = 3; index < words.size(); ++index) {
      const std::pair<Text, Text> pair = absl::StrSplit(words[index], absl::MaxSplits('=', 1));
      const std::string name = absl::AsciiStrToLower(pair.first);
      const auto key = std::ranges::find(keys, name, &Key::name);
      if (key == keys.end()) {
        std::vector<std::string> names(keys.size());
        std::ranges::transform(keys, names.begin(), &Key::name);
        return Fail("unknown key in ", Quote(words[index]), "; the nearest is \"",
                    Nearest(name.substr(0, 32), names), "=\"");
      }
      if (!given.insert(name).second) return Fail(Quote(name), " is given twice; remove one");
      // Without "=" the view is null, which splits into no parts rather than into an empty one.
      if (!key->parse(std::string(pair.second), function)) {
        return Fail("cannot use ", Quote(words[index]), "; expected ", key->expected);
      }
    }
    if (function.vgpu != VgpuInterface::kNone &&
        (function.vendor_id != 0x10de || function.physical_function ||
         !function.mdev_types.empty() ||
         (function.vgpu != VgpuInterface::kMdev && !function.sriov))) {
      return Fail(
          "vgpu= is for an NVIDIA GPU without mdev=, and all but vgpu=mdev need sriov=; correct or "
          "remove it");
    }
    if (function.guid && (function.class_code >> 16 != 0x02 || function.physical_function)) {
      return Fail("guid= is for the physical function of a NIC, with class 02xx; remove it");
    }
    source.gave_group = given.contains("group");
    source.gave_reset = given.contains("reset");
    return absl::OkStatus();
  }

  absl::Status AddFunction(size_t indent, const Words& words) {
    if (host_.functions.size() == kMaxFunctions) {
      return Fail("more than ", kMaxFunctions, " functions; leave some out");
    }
    FunctionDescription function;
    RETURN_IF_ERROR(ReadIdentity(words, function));
    const std::string name = function.address.ToString();
    const auto [earlier, is_new] = indexes_.emplace(function.address, host_.functions.size());
    if (!is_new) {
      return Fail(name, " is already on line ", sources_[earlier->second].line, "; remove one");
    }
    while (!ancestors_.empty() && sources_[ancestors_.back()].indent >= indent) {
      ancestors_.pop_back();
    }
    if (ancestors_.size() == kMaxNesting) {
      return Fail(name, " is more than ", kMaxNesting, " levels deep; indent it less");
    }
    const auto* parent = ancestors_.empty() ? nullptr : &host_.functions[ancestors_.back()];
    // An endpoint can head a domain of its own, as Intel's VMD does.
    if (parent && !parent->is_bridge() && parent->address.domain == function.address.domain) {
      return Fail(name, " is indented under ", parent->address.ToString(),
                  ", which is not a bridge (class 0604); indent it less");
    }
    if (parent) function.parent = parent->address;
    SetInheritedDefaults(parent, function);
    Source source{.line = line_, .indent = indent};
    RETURN_IF_ERROR(ReadKeys(words, function, source));
    ancestors_.push_back(host_.functions.size());
    sources_.push_back(source);
    host_.functions.push_back(std::move(function));
    return absl::OkStatus();
  }

  void FillDefaults() {
    std::set<std::optional<uint32_t>> given_groups;
    for (const auto& function : host_.functions) given_groups.insert(function.iommu_group);
    const auto reset_methods = DefaultResetMethods(host_.functions);
    std::map<std::pair<PciAddress, bool>, uint32_t> made_up;
    uint32_t next_group = kFirstMadeUpGroup;
    for (size_t index = 0; index < sources_.size(); ++index) {
      FunctionDescription& function = host_.functions[index];
      const bool alone = function.is_bridge() || function.physical_function;
      while (given_groups.contains(next_group)) ++next_group;
      const auto [group, is_new] = made_up.try_emplace(
          {alone ? function.address : function.address.Card(), alone}, next_group);
      if (is_new) ++next_group;
      if (!sources_[index].gave_group) function.iommu_group = group->second;
      if (!sources_[index].gave_reset) function.reset_methods = reset_methods[index];
    }
  }

  absl::Status CheckReferences() {
    std::map<PciAddress, uint32_t> listed_vfs;
    size_t enabled_vfs = 0;
    for (size_t index = 0; index < sources_.size(); ++index) {
      const FunctionDescription& function = host_.functions[index];
      line_ = sources_[index].line;
      if (function.sriov) enabled_vfs += function.sriov->enabled_vfs;
      if (enabled_vfs > kMaxFunctions) {
        return Fail("more than ", kMaxFunctions, " VFs are enabled; enable fewer with sriov=");
      }
      if (!function.physical_function) continue;
      const PciAddress& address = *function.physical_function;
      const auto found = indexes_.find(address);
      if (found == indexes_.end() || function.sriov ||
          host_.functions[found->second].physical_function) {
        return Fail("physfn=", address.ToString(),
                    " must name a physical function that is listed, ",
                    "and a VF cannot have sriov=; correct or remove it");
      }
      const auto& sriov = host_.functions[found->second].sriov;
      if (sriov && ++listed_vfs[address] > sriov->total_vfs) {
        return Fail("physfn=", address.ToString(), " has only ", Count(sriov->total_vfs, "VF"),
                    "; raise its sriov=");
      }
    }
    line_ = first_partition_line_;
    if (!host_.partitions.empty() && host_.fabric == FabricGeneration::kNone) {
      return Fail("\"partition\" needs a fabric; add a line such as \"fabric hopper\"");
    }
    return absl::OkStatus();
  }

  HostDescription host_;
  // Parallel to host_.functions.
  std::vector<Source> sources_;
  std::map<PciAddress, size_t> indexes_;
  std::vector<size_t> ancestors_;
  std::set<std::string> directives_;
  size_t line_ = 0;
  size_t first_partition_line_ = 0;
};

}  // namespace

absl::StatusOr<HostDescription> ParseDescription(Text text) {
  if (text.size() > kMaxDescriptionBytes) {
    return Error(Reason::kBadConfiguration, "the description is longer than ",
                 kMaxDescriptionBytes >> 20, " MiB; shorten it");
  }
  if (absl::StrContains(text, '\0')) {
    return Error(Reason::kBadConfiguration, "line 1: this is not UTF-8 text; save it as UTF-8");
  }
  // Text copied from a web page is indented with no-break spaces.
  return Parser().Parse(absl::StrReplaceAll(text, {{"\xC2\xA0", " "}}));
}

}  // namespace gpupart::sim
