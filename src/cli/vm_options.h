#pragma once

#include <CLI/CLI.hpp>

#include "gpupart/cli/arguments.h"
#include "option_values.h"

// The options with which render and attach describe a VM.
namespace gpupart::cli {

inline void AddPassOptions(CLI::App& command, Arguments& arguments) {
  command.add_flag("--iommufd", arguments.iommufd, "Pass the devices through iommufd");
  command.add_flag("--clique", arguments.clique,
                   "Let NVIDIA GPUs under one PCIe switch talk to each other directly");
  command.add_flag("--no-agent", arguments.no_agent, "Leave out the guest's agent and its channel");
}

inline void AddShapeOptions(CLI::App& render, Arguments& arguments) {
  AddOption(render, "--vcpus", "N", Number(arguments.vcpus, 1U), "By default 8 for each GPU");
  AddOption(render, "--sockets", "N", Number(arguments.sockets, 1U),
            "By default one for each NUMA node of the devices");
  AddOption(render, "--threads", "N", Number(arguments.threads, 1U, 2U),
            "Threads to a core: 1 or 2");
  AddOption(render, "--memory", "SIZE", Parsed(arguments.memory_mib, ParseMebibytes),
            "By default 32G for each GPU");
  AddOption(render, "--huge-pages", "SIZE", Parsed(arguments.huge_page_mib, ParseMebibytes),
            "Back the memory with huge pages of 2M or 1G");
  render.add_flag("--devices-only", arguments.devices_only,
                  "Leave the machine, CPUs and memory to your own arguments");
  AddOption(render, "--host-nodes", "N,...", Numbers(arguments.host_nodes),
            "With --devices-only: the host node of each of the VM's NUMA nodes");
  AddChoice(render, "--hypervisor", "qemu|cloud-hypervisor", arguments.hypervisor,
            "For nccl and cloud-init: what runs the guest (default qemu)");
}

}  // namespace gpupart::cli
