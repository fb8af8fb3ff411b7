#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace gpupart::testing {

// A fresh folder that is removed with everything in it.
class TempDir {
 public:
  TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;
  ~TempDir();

  const std::string& path() const { return path_; }
  std::string operator/(std::string_view name) const { return path_ + "/" + std::string(name); }

  // Writes a file, making its folders, and returns its full path.
  std::string Write(std::string_view name, std::string_view content) const;

 private:
  std::string path_;
};

// Paths below the checkout, the build tree and the optional folder of captures.
std::string SourcePath(std::string_view relative);
std::string BuildPath(std::string_view relative);
std::string ReferenceDataPath(std::string_view relative);

// The .cc and .h files below a folder of the source tree, relative to its top.
std::vector<std::string> SourcesUnder(const std::string& folder);

}  // namespace gpupart::testing
