#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "gpupart/base/json.h"
#include "gpupart/base/status.h"

// Reads a JSON document that a person wrote, and says exactly where it is wrong.
namespace gpupart {

struct ConfigDocument {
  // Comments, a byte-order mark and CRLF are fine. A key that appears twice is not.
  static absl::StatusOr<ConfigDocument> Parse(const std::string& text, const std::string& file);

  std::string file;
  Json root;
  // The line of each key, by its path such as "fabric.address".
  std::map<std::string, int> lines;
};

// One value of a document, which must outlive it.
class ConfigValue {
 public:
  using Reader = std::function<absl::Status(const ConfigValue&)>;

  explicit ConfigValue(const ConfigDocument& document) : ConfigValue(document, document.root, "") {}

  // "<file>:<line>: <path>: <what>"
  absl::Status Problem(absl::string_view what) const;

  // An object with no keys but these, each optional. A null counts as absent.
  absl::Status Fields(const std::map<std::string, Reader>& readers) const;
  // An object with any keys.
  absl::Status Entries(
      const std::function<absl::Status(const std::string&, const ConfigValue&)>& reader) const;
  // A list, or one string that stands for a list of one.
  absl::Status Each(const Reader& reader) const;

  absl::StatusOr<std::string> Text() const;
  absl::StatusOr<bool> Flag() const;
  absl::StatusOr<double> Number(double least, double most) const;
  // The index of the word, in any case.
  absl::StatusOr<size_t> OneOf(const std::vector<std::string>& words) const;

 private:
  ConfigValue(const ConfigDocument& document, const Json& json, std::string path)
      : document_(document), json_(json), path_(std::move(path)) {}

  absl::Status Expected(absl::string_view what) const;

  const ConfigDocument& document_;
  const Json& json_;
  const std::string path_;
};

}  // namespace gpupart
