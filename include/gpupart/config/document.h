#pragma once

#include <absl/status/statusor.h>

#include <map>
#include <string>
#include <utility>

#include "gpupart/base/json.h"

namespace gpupart::config {

// A JSON file that a person wrote. Comments, a byte-order mark and CRLF are fine.
struct Document {
  struct Key {
    // Tells the value of this key from every other object and list.
    int id = 0;
    int line = 0;
  };

  // Takes time in proportion to the text. A key that appears twice in one object is an error, which
  // like any other starts "<file>:<line>: ".
  static absl::StatusOr<Document> Parse(const std::string& text, const std::string& file);

  std::string file;
  Json root;
  // By the id of their object, which is 0 for the root, and by their name.
  std::map<std::pair<int, std::string>, Key> keys;
};

}  // namespace gpupart::config
