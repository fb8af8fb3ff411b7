#include "gpupart/resources/access/containers.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <sys/stat.h>

#include <cerrno>

#include "gpupart/base/fields.h"
#include "gpupart/base/files.h"
#include "gpupart/base/status.h"
#include "gpupart/base/text.h"
#include "resources/access/access.pb.h"

namespace gpupart {
namespace {

constexpr size_t kMostContainers = 1000;

// A container that was given an allocation's device nodes, by its control group.
struct Container {
  // The folder, below the root.
  std::string cgroup;
  // A later group of the same name has another.
  uint64_t inode = 0;
  GPUPART_FIELDS(cgroup, inode)

  friend bool operator==(const Container&, const Container&) = default;
};

// The term of an allocation: those that may still be running.
struct TrackedContainers {
  std::string boot_id;
  std::vector<Container> containers;
  GPUPART_FIELDS(boot_id, containers)
  using Message = wire::Containers;
};

bool Lives(const std::string& root, const Container& container) {
  const std::string folder = root + container.cgroup;
  struct stat info {};
  if (stat(folder.c_str(), &info) != 0) return errno != ENOENT;
  if (info.st_ino != container.inode) return false;
  // Version 1 has no such file, and a runtime removes the group with the container.
  return !absl::StrContains(ReadFile(folder + "/cgroup.events").value_or(""), "populated 0");
}

// Lines read "0::/PATH" in version 2, and "5:devices:/PATH" in version 1.
absl::StatusOr<Container> ContainerOf(const std::string& root, uint32_t pid) {
  const absl::StatusOr<std::string> lines = ReadFile(absl::StrCat(root, "/proc/", pid, "/cgroup"));
  if (!lines.ok()) {
    return Error(Reason::kInvalidRequest, "cannot find the container's process ", pid, " (",
                 lines.status(), "); run the hook on the daemon's host");
  }
  for (const absl::string_view line : absl::StrSplit(*lines, '\n')) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3 || (!fields[1].empty() && fields[1] != "devices") || fields[2] == "/") {
      continue;
    }
    const std::string cgroup =
        absl::StrCat("/sys/fs/cgroup", fields[1].empty() ? "" : "/", fields[1], fields[2]);
    struct stat info {};
    if (stat((root + cgroup).c_str(), &info) == 0) return Container{cgroup, info.st_ino};
  }
  return Error(Reason::kInvalidRequest, "the process ", pid,
               " has no control group of its own, so its end could not be seen; start the "
               "container with cgroups turned on");
}

}  // namespace

absl::Status Containers::Track(Allocation& allocation, uint32_t pid) const {
  ASSIGN_OR_RETURN(const Container container, ContainerOf(root_, pid));
  auto& [boot_id, containers] = allocation.terms.Edit<TrackedContainers>();
  if (std::exchange(boot_id, boot_id_) != boot_id_) containers.clear();
  std::erase_if(containers,
                [&](const Container& each) { return each == container || !Lives(root_, each); });
  if (containers.size() >= kMostContainers) {
    return Error(Reason::kNoCapacity, "the allocation ", Quote(allocation.id), " already has ",
                 kMostContainers, " containers; stop some");
  }
  containers.push_back(container);
  return absl::OkStatus();
}

absl::Status Containers::Exclude(const Subject& subject, Hold& /*hold*/) {
  if (subject.allocation == nullptr) return absl::OkStatus();
  const auto& tracked = subject.allocation->terms.Get<TrackedContainers>();
  for (const Container& container : tracked.containers) {
    if (tracked.boot_id != boot_id_ || !Lives(root_, container)) continue;
    return Error(Reason::kDeviceHeld, "the allocation ", Quote(subject.record.id),
                 " is held by the container in ",
                 Mention{Printable(container.cgroup), {{"holder", container.cgroup}}},
                 "; stop the container first");
  }
  return absl::OkStatus();
}

}  // namespace gpupart
