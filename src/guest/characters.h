#pragma once

#include <absl/strings/string_view.h>

#include <cstdint>
#include <string>

// Makes other people's text safe in each output format.
namespace gpupart::guest {

// `text` on one line, with \xNN for control characters and for whatever XML cannot hold.
std::string OneLine(absl::string_view text);

// A double-quoted YAML scalar in ASCII. Bytes that are not UTF-8 become U+FFFD.
std::string YamlString(absl::string_view text);

// A name for the allocation's VM that is safe in a file name and in an option list.
std::string VmName(absl::string_view allocation_id);

}  // namespace gpupart::guest
