#include "gpupart/sim/health.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <functional>

#include "announce.h"
#include "device.h"
#include "driver_core.h"
#include "gpupart/base/files.h"
#include "lasting.h"
#include "layout.h"

namespace gpupart::sim {
namespace {

constexpr size_t kLongestText = 1024;
// An escaped byte takes four.
constexpr off_t kLongestRecord = 5 * kLongestText;

absl::Status RequireSimulatedKernel(const Transaction& files) {
  if (!files.Exists(layout::kRealKernel)) return absl::OkStatus();
  return Error(Reason::kUnsupported, "this machine stands on a real kernel; make the fault there");
}

absl::Status RequireNvidiaGpu(const Device& device) {
  if (IsNvidiaGpu(device.spec)) return absl::OkStatus();
  return Error(Reason::kInvalidRequest, device.name, " is not an NVIDIA GPU");
}

// The number after that of the last record, which reads "4,17,58110921,-;text".
uint64_t NextRecord(int log) {
  const off_t size = lseek(log, 0, SEEK_END);
  std::string tail(std::clamp<off_t>(size, 0, kLongestRecord), '\0');
  if (pread(log, tail.data(), tail.size(), size - static_cast<off_t>(tail.size())) <= 0) return 0;
  const size_t start = tail.find(',', tail.rfind('\n', tail.size() - 2) + 1) + 1;
  uint64_t last = 0;
  return absl::SimpleAtoi(tail.substr(start, tail.find(',', start) - start), &last) ? last + 1 : 0;
}

// In place, since a reader keeps the file open.
absl::Status Append(const Transaction& files, const std::string& text) {
  RETURN_IF_ERROR(RequireSimulatedKernel(files));
  if (text.size() > kLongestText) {
    return Error(Reason::kInvalidRequest, "a record of the kernel's log has at most ", kLongestText,
                 " bytes");
  }
  const std::string path = files.Absolute(layout::kKernelLog);
  ASSIGN_OR_RETURN(const UniqueFd log, OpenFile(path, O_RDWR | O_APPEND | O_CREAT, 0644));
  const auto uptime = std::chrono::duration_cast<std::chrono::microseconds>(
      std::chrono::steady_clock::now().time_since_epoch());
  std::string record = absl::StrCat("4,", NextRecord(log.get()), ",", uptime.count(), ",-;");
  for (const unsigned char byte : text) {
    const bool plain = byte >= ' ' && byte < 0x7f && byte != '\\';
    record += plain ? std::string(1, static_cast<char>(byte)) : absl::StrFormat("\\x%02x", byte);
  }
  record += '\n';
  if (write(log.get(), record.data(), record.size()) == static_cast<ssize_t>(record.size())) {
    Announce(files.Absolute(layout::kLogEvents));
    return absl::OkStatus();
  }
  const int error = errno;
  return ErrnoError(error, "write " + path);
}

std::string TypicalXidText(uint32_t xid) {
  if (xid == 79) return "GPU has fallen off the bus.";
  if (xid == 154) return "GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)";
  return "injected by gpupart-sim";
}

}  // namespace

absl::Status WriteKernelLog(const Machine& machine, const std::string& text) {
  return WithHardware(machine.dir(), [&](Transaction& files) { return Append(files, text); });
}

absl::Status InjectXid(const Machine& machine, const PciAddress& gpu, uint32_t xid,
                       const std::string& text) {
  return WithDevice(machine.dir(), gpu, [&](Transaction& files, const Device& device) {
    RETURN_IF_ERROR(RequireNvidiaGpu(device));
    return Append(files,
                  absl::StrCat("NVRM: Xid (PCI:", device.name.substr(0, device.name.find('.')),
                               "): ", xid, ", pid='<unknown>', name=<unknown>, ",
                               text.empty() ? TypicalXidText(xid) : text));
  });
}

absl::Status InjectSxid(const Machine& machine, const PciAddress& nvswitch, uint32_t sxid,
                        const std::string& text) {
  return WithDevice(machine.dir(), nvswitch, [&](Transaction& files, const Device& device) {
    if (!IsNvSwitch(device.spec)) {
      return Error(Reason::kInvalidRequest, device.name, " is not an NVSwitch");
    }
    const std::string lead = absl::StrCat("nvidia-nvswitch", device.minor,
                                          ": SXid (PCI:", device.name, "): ", sxid, ", ");
    RETURN_IF_ERROR(Append(files, lead + (text.empty() ? "Fatal, injected by gpupart-sim" : text)));
    return Append(files, lead + "Severity 1 Engine instance 00 Sub-engine instance 00");
  });
}

absl::Status InjectAer(const Machine& machine, const PciAddress& address, AerSeverity severity,
                       uint64_t count) {
  struct Counter {
    const char* file;
    const char* error;
    const char* total;
    const char* logged;
  };
  constexpr Counter kCounters[] = {
      {"aer_dev_correctable", "BadTLP", "TOTAL_ERR_COR", "Corrected, type=Data Link"},
      {"aer_dev_nonfatal", "CmpltTO", "TOTAL_ERR_NONFATAL",
       "Uncorrected (Non-Fatal), type=Transaction"},
      {"aer_dev_fatal", "DLP", "TOTAL_ERR_FATAL", "Uncorrected (Fatal), type=Data Link"}};
  const Counter& counter = kCounters[static_cast<size_t>(severity)];
  const auto add = [&](Transaction& files, const Device& device) {
    RETURN_IF_ERROR(RequireSimulatedKernel(files));
    const std::string before = files.ReadLine(device.Attribute(counter.file));
    uint64_t total = 0;
    if (!absl::SimpleAtoi(before.substr(before.rfind(' ') + 1), &total)) total = 0;
    total += count;
    files.PutLine(device.Attribute(counter.file),
                  absl::StrCat(counter.error, " ", total, "\n", counter.total, " ", total));
    return absl::OkStatus();
  };
  // The kernel counts an error, and then logs it.
  RETURN_IF_ERROR(WithDevice(machine.dir(), address, add));
  return WriteKernelLog(machine, absl::StrCat("pci ", address.ToString(),
                                              ": PCIe Bus Error: severity=", counter.logged,
                                              " Layer, (Receiver ID)"));
}

absl::Status SetLinkWidth(const Machine& machine, const PciAddress& address, uint32_t lanes) {
  return WithDevice(machine.dir(), address, [&](Transaction& files, const Device& device) {
    RETURN_IF_ERROR(RequireSimulatedKernel(files));
    if (device.spec.link_width == 0) {
      return Error(Reason::kInvalidRequest, device.name,
                   " has no link width; give it link= in the host's description");
    }
    if (lanes < 1 || lanes > device.spec.link_width) {
      return Error(Reason::kInvalidRequest, "the link of ", device.name, " can have from 1 to ",
                   device.spec.link_width, " lanes");
    }
    files.PutLine(device.Attribute("current_link_width"), lanes);
    return absl::OkStatus();
  });
}

absl::Status SetDeviceUnplugged(const Machine& machine, const PciAddress& address, bool unplugged) {
  return WithDevice(machine.dir(), address, [&](Transaction& files, const Device& device) {
    RETURN_IF_ERROR(RequireSimulatedKernel(files));
    files.Remove(layout::kPciDevices + device.name);
    if (!unplugged) files.Link(layout::kPciDevices + device.name, device.path);
    return absl::OkStatus();
  });
}

absl::Status SetRowRemap(const Machine& machine, const PciAddress& gpu, RowRemap state) {
  return WithDevice(machine.dir(), gpu, [&](Transaction& files, const Device& device) {
    RETURN_IF_ERROR(RequireNvidiaGpu(device));
    files.PutLine(layout::kRowRemaps + device.name, static_cast<int>(state));
    if (state != RowRemap::kNone) StoreSetting(files, device, "remapped_rows", "1");
    return absl::OkStatus();
  });
}

absl::Status SetNvlinkFault(const Machine& machine, const PciAddress& gpu, NvlinkFault fault) {
  return WithDevice(machine.dir(), gpu, [&](Transaction& files, const Device& device) {
    if (!device.spec.module_id)
      return Error(Reason::kInvalidRequest, device.name, " is not a GPU of an NVSwitch board");
    files.PutLine(layout::kNvlinkFaults + device.name, static_cast<int>(fault));
    return absl::OkStatus();
  });
}

absl::Status InjectRas(const Machine& machine, const PciAddress& gpu, const std::string& kind,
                       uint64_t count) {
  return WithDevice(machine.dir(), gpu, [&](Transaction& files, const Device& device) {
    const std::string path = device.Attribute("ras/umc_err_count");
    if (!files.Exists(path))
      return Error(Reason::kInvalidRequest, device.name, " is not on amdgpu");
    const std::string before = files.ReadLine(path);
    std::string text;
    for (const absl::string_view line : absl::StrSplit(before, '\n')) {
      uint64_t total = 0;
      if (!absl::SimpleAtoi(line.substr(line.find(' ') + 1), &total)) continue;
      absl::StrAppend(&text, line.substr(0, 2), ": ",
                      total + (line.substr(0, 2) == kind ? count : 0), "\n");
    }
    files.Put(path, text);
    return absl::OkStatus();
  });
}

}  // namespace gpupart::sim
