#include "support/test_files.h"

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <stdexcept>

namespace gpupart::testing {

TempDir::TempDir() : path_(std::filesystem::temp_directory_path() / "gpupart-XXXXXX") {
  if (mkdtemp(path_.data()) == nullptr) throw std::runtime_error("cannot create " + path_);
}

TempDir::~TempDir() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string TempDir::Write(std::string_view name, std::string_view content) const {
  const std::filesystem::path file = *this / name;
  std::filesystem::create_directories(file.parent_path());
  std::ofstream(file, std::ios::binary) << content;
  return file;
}

std::string SourcePath(std::string_view relative) { return SOURCE_DIR "/" + std::string(relative); }

std::string BuildPath(std::string_view relative) { return BUILD_DIR "/" + std::string(relative); }

std::string ReferenceDataPath(std::string_view relative) {
  return REFERENCE_DATA "/" + std::string(relative);
}

std::vector<std::string> SourcesUnder(const std::string& folder) {
  std::vector<std::string> sources;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(SourcePath(folder))) {
    const std::filesystem::path& path = entry.path();
    if (path.extension() == ".cc" || path.extension() == ".h")
      sources.push_back(path.lexically_relative(SOURCE_DIR));
  }
  return sources;
}

}  // namespace gpupart::testing
