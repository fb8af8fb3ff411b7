// The stand-in for libnvidia-ml.so.1.

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <list>
#include <mutex>

#include "device.h"
#include "file_locks.h"
#include "gpupart/backend/nvml_abi.h"
#include "hook.h"

namespace gpupart::nvml {

struct OpaqueDevice {
  std::string address;
  // As with the real library, a session keeps each GPU that it has touched open.
  UniqueFd node;
};

namespace {

using sim::Transaction;
using Action = std::function<Code(Transaction&, const sim::Device&)>;

struct Library {
  std::mutex mutex;
  int sessions = 0;
  std::string dir;
  std::list<OpaqueDevice> devices;
} library;

Code Request(const std::string& dir, const sim::Operation& operation, const Action& action) {
  const auto serve = [&](Transaction& files) {
    const auto gpu = sim::LoadDevice(files, operation.target);
    if (!gpu || !sim::IsGpu(gpu->spec) || sim::DriverOf(files, *gpu) != sim::kNvidiaDriver) {
      return kNotFound;
    }
    return sim::IsDead(files, *gpu) ? kGpuIsLost : action(files, *gpu);
  };
  return static_cast<Code>(
      sim::Perform(dir, {.operation = operation, .typical_failure = kUnknown, .action = serve})
          .value_or(kDriverNotLoaded));
}

Code OnDevice(Device device, const char* operation, bool arguments_valid, const Action& action) {
  std::unique_lock lock(library.mutex);
  if (library.sessions == 0) return kUninitialized;
  const bool known = std::ranges::any_of(library.devices,
                                         [&](const OpaqueDevice& each) { return &each == device; });
  if (!known || !arguments_valid) return kInvalidArgument;
  const std::string dir = library.dir;
  const std::string address = device->address;
  lock.unlock();
  return Request(dir, {operation, address}, action);
}

}  // namespace

Code nvmlInitWithFlags(uint32_t flags) {
  if ((flags & ~(kInitTolerateNoGpus | kInitNoAttach)) != 0) return kInvalidArgument;
  const char* dir = getenv(sim::kMachineVariable);
  if (dir == nullptr) return kDriverNotLoaded;
  bool has_gpu = false;
  const absl::Status reached = Transaction::Run(dir, [&](Transaction& files) {
    ASSIGN_OR_RETURN(const sim::HostDescription host, sim::LoadHost(files));
    has_gpu = std::ranges::any_of(host.functions, [](const sim::FunctionDescription& function) {
      return sim::IsNvidiaGpu(function);
    });
    return absl::OkStatus();
  });
  if (!reached.ok() || !has_gpu) return kDriverNotLoaded;
  const std::scoped_lock lock(library.mutex);
  library.dir = dir;
  ++library.sessions;
  return kSuccess;
}

Code nvmlShutdown() {
  const std::scoped_lock lock(library.mutex);
  if (library.sessions == 0) return kUninitialized;
  if (--library.sessions == 0) library.devices.clear();
  return kSuccess;
}

Code nvmlDeviceGetHandleByPciBusId_v2(const char* bus_id, Device* device) {
  std::unique_lock lock(library.mutex);
  if (library.sessions == 0) return kUninitialized;
  const std::string dir = library.dir;
  lock.unlock();
  if (bus_id == nullptr || device == nullptr) return kInvalidArgument;
  const auto address = PciAddress::Parse(bus_id);
  if (!address.ok()) return kInvalidArgument;
  OpaqueDevice opened{.address = address->ToString()};
  const Code code =
      Request(dir, {"nvml_query", opened.address}, [&](Transaction& files, const sim::Device& gpu) {
        // There is no such file on a real kernel.
        opened.node = sim::OpenLocked(files, sim::HostNode(gpu, sim::kNvidiaDriver),
                                      sim::Opener::kHostProgram)
                          .value_or(UniqueFd());
        return kSuccess;
      });
  if (code != kSuccess) return code;
  lock.lock();
  const auto known = std::ranges::find(library.devices, opened.address, &OpaqueDevice::address);
  *device =
      known != library.devices.end() ? &*known : &library.devices.emplace_back(std::move(opened));
  return kSuccess;
}

Code nvmlDeviceGetUUID(Device device, char* uuid, uint32_t length) {
  return OnDevice(device, "nvml_query", uuid != nullptr, [&](Transaction&, const sim::Device& gpu) {
    if (gpu.spec.uuid.size() >= length) return kInsufficientSize;
    memcpy(uuid, gpu.spec.uuid.c_str(), gpu.spec.uuid.size() + 1);
    return kSuccess;
  });
}

Code nvmlDeviceGetModuleId(Device device, uint32_t* module_id) {
  return OnDevice(device, "nvml_query", module_id != nullptr,
                  [&](Transaction&, const sim::Device& gpu) {
                    // A real GPU that is not on a board still gives a number.
                    *module_id = gpu.spec.module_id.value_or(1);
                    return kSuccess;
                  });
}

Code nvmlDeviceGetPersistenceMode(Device device, uint32_t* enabled) {
  return OnDevice(device, "nvml_query", enabled != nullptr,
                  [&](Transaction& files, const sim::Device& gpu) {
                    *enabled = sim::InPersistenceMode(files, gpu) ? 1 : 0;
                    return kSuccess;
                  });
}

Code nvmlDeviceSetPersistenceMode(Device device, uint32_t enabled) {
  return OnDevice(device, "persistence", enabled <= 1,
                  [&](Transaction& files, const sim::Device& gpu) {
                    sim::SetPersistence(files, gpu, enabled != 0);
                    return kSuccess;
                  });
}

}  // namespace gpupart::nvml
