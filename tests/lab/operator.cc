#include "lab/operator.h"

#include <absl/strings/match.h>

#include <filesystem>
#include <thread>

#include "gpupart/base/files.h"
#include "support/test_files.h"

namespace gpupart::lab {
namespace {

// Other users may be unable to reach the build tree.
std::string VfioClient() {
  constexpr char kCopy[] = "/run/vfio-client";
  if (!PathExists(kCopy)) {
    std::filesystem::copy_file(testing::BuildPath("test-bin/vfio-client"), kCopy);
    std::filesystem::permissions(kCopy, static_cast<std::filesystem::perms>(0755));
  }
  return kCopy;
}

}  // namespace

Words CtlCommand(const Words& arguments) {
  Words command = {"gpupartctl", "--json", "--timeout", "200s"};
  command.insert(command.end(), arguments.begin(), arguments.end());
  return command;
}

Json Ctl(const Words& arguments) {
  const testing::Finished result = testing::RunProgram(CtlCommand(arguments));
  Json output = Json::parse(result.out, nullptr, /*allow_exceptions=*/false);
  if (output.is_object()) return output;
  return {{"error", {{"reason", "NOT_JSON"}, {"message", result.out + result.err}}}};
}

bool KnowsItsBoard(Json status) {
  Json& host = status["host"];
  return host["ready"] == true && host["fabric"]["state"] == "FABRIC_STATE_READY" &&
         host["fabric"]["moduleMapComplete"] == true;
}

Json DeviceOf(const Json& topology, const PciAddress& address) {
  for (const Json& device : topology.at("devices")) {
    if (device.at("address") == address.ToString()) return device;
  }
  return Json::object();
}

std::vector<PciAddress> AddressesOf(const Json& response) {
  std::vector<PciAddress> addresses;
  for (const Json& device : response.at("allocation").at("devices")) {
    addresses.push_back(PciAddress::Parse(device.at("address").get<std::string>()).value());
  }
  return addresses;
}

Words VmCommand(const std::vector<PciAddress>& devices, const Words& wrapper) {
  Words command = wrapper;
  command.push_back(VfioClient());
  for (const PciAddress& device : devices) command.push_back(device.ToString());
  return command;
}

std::unique_ptr<testing::Process> StartVm(const std::vector<PciAddress>& devices,
                                          const Words& wrapper) {
  Words command = VmCommand(devices, wrapper);
  command.emplace_back("--hold");
  auto vm = std::make_unique<testing::Process>(command);
  EXPECT_TRUE(WaitUntil([&] { return !vm->Running() || absl::EndsWith(vm->Stdout(), "\n"); }));
  EXPECT_EQ(vm->Stdout(), "ready\n") << vm->Stderr();
  return vm;
}

Words AsUser(uid_t uid) {
  return {"setpriv", absl::StrCat("--reuid=", uid), absl::StrCat("--regid=", uid),
          "--clear-groups"};
}

std::vector<pid_t> ProcessesNamed(const std::string& name) {
  std::vector<pid_t> pids;
  for (const std::string& entry : ListDirectory("/proc")) {
    // "123 (name) S ..."
    const std::string stat = ReadAttribute("/proc/" + entry + "/stat").value_or("");
    const std::string start = absl::StrCat(entry, " (", name, ") ");
    if (stat.starts_with(start) && stat[start.size()] != 'Z') pids.push_back(std::stoi(entry));
  }
  return pids;
}

bool WaitUntil(const std::function<bool()>& condition) {
  return testing::Eventually(
      [&] {
        if (condition()) return true;
        std::this_thread::sleep_for(std::chrono::milliseconds(200));
        return false;
      },
      std::chrono::seconds(180));
}

}  // namespace gpupart::lab
