#pragma once

#include <gmock/gmock.h>

#include <memory>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "gpupart/base/pci_address.h"
#include "support/process.h"

// What an operator and a tenant do in the guest, through the real programs.
namespace gpupart::lab {

using Json = nlohmann::json;
using Words = std::vector<std::string>;

// `gpupartctl --json` with these arguments, for the daemon's default socket.
Words CtlCommand(const Words& arguments);

// Its output: a response or {"error": ...}.
Json Ctl(const Words& arguments);

// Whether `gpupartctl status` shows a daemon that is ready and has heard from both libraries.
bool KnowsItsBoard(Json status);

// The entry of `gpupartctl topology` for one function.
Json DeviceOf(const Json& topology, const PciAddress& address);

// The addresses of the devices in a response that has an allocation.
std::vector<PciAddress> AddressesOf(const Json& response);

// The VFIO client with these devices, after `wrapper`, which may be empty.
Words VmCommand(const std::vector<PciAddress>& devices, const Words& wrapper = {});

// A VFIO client that holds these devices. Adds a test failure if it cannot get them.
std::unique_ptr<testing::Process> StartVm(const std::vector<PciAddress>& devices,
                                          const Words& wrapper = {});

// A wrapper that runs a program as this user, with no privileges.
Words AsUser(uid_t uid);

// The live processes of this name; those that only wait to be reaped do not count.
std::vector<pid_t> ProcessesNamed(const std::string& name);

// Like Eventually, with pauses and a limit that suit an emulated CPU.
[[nodiscard]] bool WaitUntil(const std::function<bool()>& condition);

inline constexpr char kHelper[] = "gpupart-helper";

MATCHER(Succeeds, "") { return arg.is_object() && !arg.contains("error"); }

MATCHER_P2(IsRefused, reason, text, "") {
  return arg.contains("error") && arg["error"]["reason"] == reason &&
         arg["error"]["message"].template get<std::string>().find(text) != std::string::npos;
}

}  // namespace gpupart::lab

namespace nlohmann {

// GoogleTest would print a value as a container of itself, without end.
inline void PrintTo(const json& value, std::ostream* out) { *out << value.dump(); }

}  // namespace nlohmann
