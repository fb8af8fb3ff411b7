#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <absl/strings/string_view.h>

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "gpupart/base/clock.h"
#include "gpupart/base/json.h"
#include "gpupart/config/document.h"
#include "gpupart/topology/network.h"

namespace gpupart::config {

// Reads a config file from a declaration of its keys, and says exactly where it is wrong.

class Value;
// Takes in one value. It refuses one by calling a method of Value, which ends the whole reading.
using Reader = std::function<void(const Value&)>;
// The keys of an object. Each is optional, and a null counts as absent.
using Keys = std::map<std::string, Reader>;

class Value {
 public:
  // An error is "<file>:<line>: <path of the key>: <what>".
  static absl::Status Read(const Document& document, const Reader& reader);

  [[noreturn]] void Refuse(absl::string_view what) const;
  void Require(bool holds, absl::string_view otherwise) const {
    if (!holds) Refuse(otherwise);
  }
  template <typename T>
  T OrRefuse(absl::StatusOr<T> result) const {
    Require(result.ok(), result.status().message());
    return *std::move(result);
  }

  // An object with no keys but these, and one with any keys.
  void Fields(const Keys& keys) const;
  void Entries(const std::function<void(const std::string&, const Value&)>& reader) const;
  // A list, or one string that stands for a list of one.
  void Each(const Reader& reader) const;

  const Json& json() const { return json_; }
  std::string Text() const;
  double Number(double least, double most) const;
  uint32_t WholeNumber(uint32_t least, uint32_t most) const;
  // The index of the word, in any case.
  size_t OneOf(const std::vector<std::string>& words) const;
  // A relative path is taken from the file's folder.
  std::string Anchored(const std::string& path) const;
  [[noreturn]] void Expected(absl::string_view what) const;

 private:
  Value(const Document& document, const Json& json, const Value* parent, std::string name,
        Document::Key key)
      : document_(document), json_(json), parent_(parent), name_(std::move(name)), key_(key) {}

  const Document& document_;
  const Json& json_;
  const Value* const parent_;
  // Its part of the path, such as ".address" or "[1]".
  const std::string name_;
  const Document::Key key_;
};

// The text of a config file of up to 1 MiB.
absl::StatusOr<std::string> ReadConfigFile(const std::string& file);

// The readers of the common kinds of value. `target` must outlive the reader.
Reader Section(Keys keys);
Reader Text(std::string& target);
Reader Flag(bool& target);
Reader Path(std::string& target);
// A path, or the name of a systemd credential. No error quotes it, since it may be the secret
// itself.
Reader SecretPath(std::string& target);
// Up to an hour.
Reader Seconds(Milliseconds& target, double least = 0.01);
Reader Names(std::set<std::string>& target);
// A tenant's pkey or VLAN, and {"first", "last"} of them.
Reader NetworkKey(uint16_t& target, LinkLayer link);
Reader NetworkKeys(KeyRange& target, LinkLayer link);

// The target becomes the index of the word.
template <typename T>
Reader Word(T& target, std::vector<std::string> words) {
  return [&target, words = std::move(words)](const Value& value) {
    target = static_cast<T>(value.OneOf(words));
  };
}

}  // namespace gpupart::config
