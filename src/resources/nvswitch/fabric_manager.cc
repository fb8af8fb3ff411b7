#include "gpupart/resources/nvswitch/fabric_manager.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <arpa/inet.h>
#include <sys/un.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <memory>

#include "gpupart/base/shared_library.h"
#include "gpupart/base/text.h"
#include "gpupart/resources/nvswitch/nvfm_abi.h"

namespace gpupart {
namespace {

constexpr uint32_t kConnectTimeoutMs = 2000;

// A helper has one thread, and may make many calls.
bool library_is_initialized = false;

std::optional<nvfm::ConnectParams> ConnectParamsFor(absl::string_view address) {
  nvfm::ConnectParams params{.version = nvfm::kConnectParamsV2,
                             .timeout_ms = kConnectTimeoutMs,
                             .address_type = nvfm::kInet};
  uint32_t cid = 0;
  uint32_t port = 0;
  bool valid = false;
  if (absl::ConsumePrefix(&address, "unix:") || absl::StartsWith(address, "/")) {
    params.address_type = nvfm::kUnix;
    params.address_is_unix_socket = 1;
    valid = absl::StartsWith(address, "/") && address.size() < sizeof(sockaddr_un::sun_path);
  } else if (absl::ConsumePrefix(&address, "vsock:")) {
    params.address_type = nvfm::kVsock;
    const std::vector<std::string> parts = absl::StrSplit(address, ':');
    valid =
        parts.size() == 2 && absl::SimpleAtoi(parts[0], &cid) && absl::SimpleAtoi(parts[1], &port);
  } else {
    absl::ConsumePrefix(&address, "tcp:");
    const std::vector<std::string> parts = absl::StrSplit(address, ':');
    in_addr ip{};
    valid = inet_pton(AF_INET, parts[0].c_str(), &ip) == 1 &&
            (parts.size() == 1 ||
             (parts.size() == 2 && absl::SimpleAtoi(parts[1], &port) && port > 0 && port < 65536));
  }
  if (!valid || address.size() >= sizeof params.address) return std::nullopt;
  address.copy(params.address, address.size());
  return params;
}

std::string Describe(nvfm::Code code) {
  static const std::map<nvfm::Code, const char*> kMeanings = {
      {nvfm::kBadParameter, "bad parameter"},       {nvfm::kNotSupported, "not supported"},
      {nvfm::kUninitialized, "uninitialised"},      {nvfm::kTimeout, "timeout"},
      {nvfm::kVersionMismatch, "version mismatch"}, {nvfm::kInUse, "in use"},
      {nvfm::kPartitionIdInUse, "in use"},          {nvfm::kPartitionIdNotInUse, "not in use"},
      {nvfm::kNotConfigured, "not ready"},          {nvfm::kNotReady, "not ready"},
      {nvfm::kConnectionNotValid, "no connection"}, {nvfm::kNvlinkError, "NVLink error"},
  };
  const char* meaning = kMeanings.contains(code) ? kMeanings.at(code) : "an error";
  return absl::StrCat(meaning, " (", static_cast<int>(code), ")");
}

absl::Status Unreachable(const FabricEndpoint& endpoint, nvfm::Code code) {
  return Error(Reason::kFabricUnavailable, "cannot reach Fabric Manager at ", endpoint.address,
               ": ", Describe(code),
               "; run \"systemctl start nvidia-fabricmanager\", and check that fabric.address "
               "matches FM_CMD_BIND_INTERFACE or FM_CMD_UNIX_SOCKET_PATH in fabricmanager.cfg");
}

// Connects, calls the library's function `name` with the handle and `arguments`, and disconnects.
template <typename Function, typename... Arguments>
absl::StatusOr<nvfm::Code> Invoke(const FabricEndpoint& endpoint, const char* name,
                                  Arguments... arguments) {
  if (endpoint.library.empty()) {
    return Error(Reason::kFabricUnavailable,
                 "Fabric Manager is turned off under --root; name fabric.address or fabric.library "
                 "in the config to use it");
  }
  SharedLibrary library(endpoint.library);
  const auto init = library.Required<decltype(nvfm::fmLibInit)>("fmLibInit");
  const auto connect = library.Required<decltype(nvfm::fmConnect)>("fmConnect");
  const auto disconnect = library.Required<decltype(nvfm::fmDisconnect)>("fmDisconnect");
  const auto function = library.Required<Function>(name);
  if (!library.error().empty()) {
    return Error(Reason::kFabricUnavailable, "cannot load ", endpoint.library, ": ",
                 library.error(),
                 "; install the nvidia-fabricmanager-dev package of the driver's branch");
  }
  RETURN_IF_ERROR(ValidateFabricAddress(endpoint.address));
  nvfm::ConnectParams params = *ConnectParamsFor(endpoint.address);

  nvfm::Handle handle = nullptr;
  nvfm::Code code = library_is_initialized ? nvfm::kSuccess : init();
  if (code != nvfm::kSuccess) return Unreachable(endpoint, code);
  library_is_initialized = true;
  code = connect(&params, &handle);
  if (code == nvfm::kVersionMismatch && params.address_type != nvfm::kVsock) {
    params.version = nvfm::kConnectParamsV1;
    code = connect(&params, &handle);
  }
  if (code != nvfm::kSuccess) return Unreachable(endpoint, code);
  code = function(handle, arguments...);
  disconnect(handle);
  if (code == nvfm::kConnectionNotValid) return Unreachable(endpoint, code);
  return code;
}

#define NVFM_CALL(endpoint, function, ...) \
  Invoke<decltype(nvfm::function)>(endpoint, #function, __VA_ARGS__)

absl::StatusOr<nvfm::Code> Activate(const FabricEndpoint& endpoint, uint32_t id,
                                    const std::vector<PciAddress>& vfs) {
  if (vfs.empty()) return NVFM_CALL(endpoint, fmActivateFabricPartition, id);
  std::vector<nvfm::PciDevice> devices;
  devices.reserve(vfs.size());
  for (const PciAddress& vf : vfs) devices.push_back({vf.domain, vf.bus, vf.device, vf.function});
  return NVFM_CALL(endpoint, fmActivateFabricPartitionWithVFs, id, devices.data(),
                   static_cast<uint32_t>(devices.size()));
}

template <size_t N>
absl::string_view Field(const char (&text)[N]) {
  return {text, strnlen(text, N)};
}

FabricGpu Convert(const nvfm::GpuInfo& info) {
  FabricGpu gpu{.module_id = info.physical_id, .uuid = Printable(Field(info.uuid))};
  // "Not reported" comes both as an empty string and as address zero.
  const auto address = PciAddress::Parse(Field(info.pci_bus_id));
  if (address.ok() && *address != PciAddress()) gpu.address = *address;
  return gpu;
}

}  // namespace

absl::Status ValidateFabricAddress(const std::string& address) {
  if (ConnectParamsFor(address)) return absl::OkStatus();
  return Error(Reason::kBadConfiguration, Quote(address),
               " is not a Fabric Manager address; write 127.0.0.1:6666 (an IPv4 address, not a "
               "name), unix:/path or vsock:CID:PORT");
}

bool IsLocalFabricAddress(const std::string& address) {
  const auto params = ConnectParamsFor(address);
  return params &&
         (params->address_type == nvfm::kUnix || absl::StartsWith(Field(params->address), "127."));
}

absl::StatusOr<FabricListing> ListFabricPartitions(const FabricEndpoint& endpoint) {
  const auto list = std::make_unique<nvfm::PartitionList>();
  list->version = nvfm::kPartitionListVersion;
  ASSIGN_OR_RETURN(const nvfm::Code code,
                   NVFM_CALL(endpoint, fmGetSupportedFabricPartitions, list.get()));
  if (code == nvfm::kNotSupported) {
    return Error(Reason::kFabricWrongMode,
                 "Fabric Manager is not in shared NVSwitch mode; set FABRIC_MODE=1 in "
                 "/usr/share/nvidia/nvswitch/fabricmanager.cfg and restart nvidia-fabricmanager");
  }
  if (code == nvfm::kUninitialized) {
    return FabricListing{Describe(code) +
                         ", as it does on UNIX_SOCKET_PATH, which is not FM_CMD_UNIX_SOCKET_PATH"};
  }
  if (code != nvfm::kSuccess) return FabricListing{Describe(code)};

  // A truncated partition could match the wrong GPUs, so counts are refused and never clamped.
  const absl::Status oversized =
      Error(Reason::kFabricUnavailable, "Fabric Manager's list is larger than ", endpoint.library,
            " can hold; install the library of the same branch");
  if (list->count > nvfm::kMaxPartitions) return oversized;
  FabricListing listing;
  for (uint32_t row = 0; row < list->count; ++row) {
    const nvfm::PartitionInfo& info = list->partitions[row];
    if (info.gpu_count > nvfm::kMaxGpus) return oversized;
    listing.partitions.push_back({info.id, info.is_active != 0});
    std::transform(info.gpus, info.gpus + info.gpu_count,
                   std::back_inserter(listing.partitions.back().gpus), Convert);
  }
  std::ranges::sort(listing.partitions, {}, &FabricPartition::id);
  return listing;
}

absl::Status SetFabricPartitionActive(const FabricEndpoint& endpoint, uint32_t id, bool active,
                                      const std::vector<PciAddress>& vfs) {
  ASSIGN_OR_RETURN(
      const nvfm::Code code,
      active ? Activate(endpoint, id, vfs) : NVFM_CALL(endpoint, fmDeactivateFabricPartition, id));
  if (code == nvfm::kSuccess) return absl::OkStatus();
  if (active && code == nvfm::kNvlinkError) {
    return Error(Reason::kHardwareFailed, "Fabric Manager answered: ", Describe(code));
  }
  const bool passing =
      code == nvfm::kNotConfigured || code == nvfm::kNotReady || code == nvfm::kTimeout;
  return Error(passing ? Reason::kFabricUnavailable : Reason::kFabricFailed,
               "Fabric Manager answered: ", Describe(code));
}

absl::Status RestoreFabricPartitions(const FabricEndpoint& endpoint,
                                     const std::vector<uint32_t>& ids) {
  nvfm::ActivatedList list{nvfm::kActivatedListVersion, static_cast<uint32_t>(ids.size())};
  if (ids.size() > nvfm::kMaxPartitions) return ErrnoError(E2BIG, "restore the active partitions");
  std::copy(ids.begin(), ids.end(), list.ids);
  ASSIGN_OR_RETURN(const nvfm::Code code,
                   NVFM_CALL(endpoint, fmSetActivatedFabricPartitions, &list));
  if (code == nvfm::kSuccess) return absl::OkStatus();
  return Error(Reason::kFabricUnavailable, "Fabric Manager answered: ", Describe(code));
}

absl::StatusOr<std::string> ReadFabricManagerVersion(Kernel& kernel, const std::string& program) {
  ASSIGN_OR_RETURN(const ProgramResult result, kernel.RunProgram(program, {"--version"}));
  for (const absl::string_view word :
       absl::StrSplit(result.output, absl::ByAnyChar(" \t\n"), absl::SkipEmpty())) {
    if (word.find('.') != word.npos && word.find_first_not_of("0123456789.") == word.npos) {
      return std::string(word);
    }
  }
  return Error(Reason::kFabricUnavailable, program, " --version printed ", Quote(result.output));
}

}  // namespace gpupart
