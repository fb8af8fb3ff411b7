#pragma once

#include <functional>
#include <memory>
#include <string>

#include "gpupart/base/clock.h"
#include "gpupart/base/mutex.h"
#include "gpupart/opensm/partition_file.h"

namespace gpupart::opensm {

// The partition file on disk, which OpenSM may read at any moment. Thread-safe.
class StoredFile {
 public:
  using Edit = std::function<absl::StatusOr<std::string>(const PartitionFile&)>;

  explicit StoredFile(std::string path) : path_(std::move(path)) {}

  const std::string& path() const { return path_; }

  // Parses it again only if it has changed.
  absl::StatusOr<std::shared_ptr<const PartitionFile>> Read();

  // Replaces the text with what `edit` makes of it, durably and in one step, while holding a flock
  // on "<path>.lock". Nothing is written unless both texts are valid, nor after the deadline.
  // Returns whether the text changed.
  absl::StatusOr<bool> Change(const Edit& edit, Instant deadline);

 private:
  absl::StatusOr<PartitionFile> Load() const;

  const std::string path_;
  Mutex mutex_;
  std::string stamp_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<const PartitionFile> parsed_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gpupart::opensm
