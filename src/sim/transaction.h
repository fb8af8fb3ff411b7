#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "gpupart/base/status.h"

namespace gpupart::sim {

// Changes to the files of a folder that happen together or not at all, even if the process is
// killed: they are journalled first, and whoever takes the lock next finishes them. They are
// applied in order and each file is replaced in one step, so readers need no lock.
//
// Paths are relative to the folder. Reads see the changes made so far, except List.
class Transaction {
 public:
  using Body = std::function<absl::Status(Transaction&)>;

  // Runs `body` under the folder's lock, and commits if it succeeds. `body` must not block, fork or
  // start another transaction.
  static absl::Status Run(const std::string& dir, const Body& body);
  // For a new folder that nobody else can see: changes are made at once, with no lock or journal.
  static absl::Status Populate(const std::string& dir, const Body& body);

  const std::string& dir() const { return dir_; }
  std::string Absolute(absl::string_view path) const { return absl::StrCat(dir_, "/", path); }

  std::optional<std::string> Read(const std::string& path) const;
  // Without its final newline; empty if the file is missing.
  std::string ReadLine(const std::string& path) const;
  // 0 if the file is missing.
  uint64_t ReadNumber(const std::string& path) const;
  // The last component of a link's target; empty if there is no such link.
  std::string LinkName(const std::string& path) const;
  bool Exists(const std::string& path) const;
  std::vector<std::string> List(const std::string& path) const;

  // These make missing parent folders.
  void Put(const std::string& path, std::string content);
  void PutLine(const std::string& path, const absl::AlphaNum& line);
  // Makes a relative link.
  void Link(const std::string& path, const std::string& target);
  void MakeFolder(const std::string& path);
  // A file, a link or a whole folder.
  void Remove(const std::string& path);
  // Put if `present`, and else Remove.
  void PutOrRemove(bool present, const std::string& path, std::string content = "");
  // Replaces the folder `path` with the folder `source`.
  void MoveFolder(const std::string& source, const std::string& path);

 private:
  enum class Kind : char { kPut = 'P', kLink = 'L', kFolder = 'F', kRemove = 'R', kMove = 'M' };
  struct Change {
    Kind kind;
    std::string path;
    std::string value;
  };

  Transaction(std::string dir, bool direct) : dir_(std::move(dir)), direct_(direct) {}

  void Add(Change change);
  // The newest change that decides what is at `path`.
  const Change* Pending(const std::string& path) const;
  absl::Status Apply(const Change& change) const;
  int TryApply(const Change& change, const std::string& path) const;
  absl::Status Recover(int journal);
  absl::Status Commit(int journal);
  absl::Status ApplyAndClear(int journal);

  std::string dir_;
  bool direct_;
  std::vector<Change> changes_;
  absl::Status direct_status_;
};

}  // namespace gpupart::sim
