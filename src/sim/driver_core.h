#pragma once

#include <string>

#include "device.h"

// What Linux 6.1 does when a PCI attribute is written. An int result is 0 or the kernel's errno.
namespace gpupart::sim {

// Transaction::Run, after finishing each unbind whose device is no longer in use.
absl::Status WithHardware(const std::string& dir, const Transaction::Body& body);

// The same for a body that returns a StatusOr.
template <typename Body, typename Result = std::invoke_result_t<Body, Transaction&>>
Result FromHardware(const std::string& dir, const Body& body) {
  Result result;
  RETURN_IF_ERROR(WithHardware(dir, [&](Transaction& files) {
    result = body(files);
    return result.status();
  }));
  return result;
}

// The same on one device; kUnknownDevice if there is none.
absl::Status WithDevice(const std::string& dir, const PciAddress& address,
                        const std::function<absl::Status(Transaction&, const Device&)>& body);

// What `look` finds; an empty value if the machine is gone.
template <typename Look, typename Value = std::invoke_result_t<Look, Transaction&>>
Value Observe(const std::string& dir, const Look& look) {
  const auto body = [&](Transaction& files) { return absl::StatusOr<Value>(look(files)); };
  return FromHardware(dir, body).value_or(Value());
}

int SetOverride(Transaction& files, const Device& device, const std::string& value);
int Bind(Transaction& files, const Device& device, const std::string& driver);
int Probe(Transaction& files, const Device& device);

// The driver link goes at once. If the device is in use, it is left unbinding until it is not.
int Unbind(Transaction& files, const Device& device, const std::string& driver);
bool IsUnbinding(const Transaction& files, const std::string& name);

int Reset(Transaction& files, const Device& device, const std::string& value);
int SetResetMethods(Transaction& files, const Device& device, const std::string& value);

// kMustWait while a VF that is to go is in use.
int SetVfCount(Transaction& files, const Device& device, const std::string& value);
int SetVfAutoprobe(Transaction& files, const Device& device, const std::string& value);

// Only the ACS control word can be written.
int WriteConfig(Transaction& files, const Device& device, size_t offset, uint16_t value);

int LoadDriver(Transaction& files, const std::string& module);

}  // namespace gpupart::sim
