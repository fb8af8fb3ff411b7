#pragma once

#include <absl/status/statusor.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/string_view.h>

#include <string>
#include <vector>

#include "gpupart/guest/guest.h"
#include "layout.h"
#include "sizing.h"

// What the command lines of QEMU and Cloud Hypervisor have in common.
namespace gpupart::guest {

struct MicroVmCell {
  Vcpus vcpus;
  uint64_t memory = 0;
  // The host nodes of its devices. It has several only if the VM has too few sockets or pages.
  std::vector<int> nodes;
};

struct MicroVm {
  std::vector<const Device*> devices;
  // These two mean nothing if the caller wants only the devices. There is no cell if the host does
  // not tell its nodes.
  VmSize size;
  std::vector<MicroVmCell> cells;
  Layout layout;
};

absl::StatusOr<MicroVm> PlanMicroVm(const Guest& guest);

// Gives the layout the addresses that it has under Cloud Hypervisor.
void MoveToSegments(Layout& layout);

// The sysfs folder of one of PassedDevices.
std::string SysfsPath(const std::string& source);

struct Arguments {
  void Add(absl::string_view flag, const auto&... value) {
    absl::StrAppend(&text, flag, "\n", value..., "\n");
  }

  std::string text;
};

}  // namespace gpupart::guest
