// The library that gpupartd and its helpers load for --simulate.
#include "gpupart/resources/kernel/simulator.h"
#include "gpupart/sim/description.h"
#include "gpupart/sim/machine.h"

using gpupart::sim::Machine;

extern "C" const gpupart::Simulator gpupart_simulator;
const gpupart::Simulator gpupart_simulator = {
    .load_description = [](const std::string& name) -> absl::StatusOr<std::string> {
      ASSIGN_OR_RETURN(std::string text, gpupart::sim::LoadDescription(name));
      RETURN_IF_ERROR(gpupart::sim::ParseDescription(text).status());
      return text;
    },
    .create =
        [](const std::string& dir, const std::string& description) {
          return Machine::Create(dir, description).status();
        },
    .make_kernel = [](const std::string& dir) -> absl::StatusOr<std::unique_ptr<gpupart::Kernel>> {
      ASSIGN_OR_RETURN(const Machine machine, Machine::Open(dir));
      return machine.MakeKernel();
    },
    .make_subnet_manager =
        [](const std::string& dir) -> absl::StatusOr<std::shared_ptr<gpupart::SubnetManager>> {
      ASSIGN_OR_RETURN(const Machine machine, Machine::Open(dir));
      return machine.MakeSubnetManager();
    },
    .dir_variable = gpupart::sim::kMachineVariable,
};
