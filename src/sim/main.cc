// gpupart-sim: acts on a simulated machine from outside the daemon.

#include <absl/strings/str_join.h>

#include <CLI/CLI.hpp>
#include <climits>
#include <csignal>
#include <iostream>
#include <map>

#include "gpupart/base/commit.h"
#include "gpupart/base/files.h"
#include "gpupart/sim/health.h"
#include "gpupart/sim/machine.h"
#include "gpupart/sim/settings.h"

namespace gpupart::sim {
namespace {

constexpr int kFailed = 1;
constexpr int kBadUsage = 2;

const std::map<std::string, Effect> kEffects = {{"fail", Effect::kFail},
                                                {"fail-after", Effect::kFailAfter},
                                                {"ignore", Effect::kIgnore},
                                                {"hang", Effect::kHang},
                                                {"kill-before", Effect::kKillBefore},
                                                {"kill-after", Effect::kKillAfter}};

const std::map<std::string, FabricManagerState> kStates = {
    {"stopped", FabricManagerState::kStopped},
    {"starting", FabricManagerState::kStarting},
    {"wrong-mode", FabricManagerState::kWrongMode},
    {"running", FabricManagerState::kRunning},
    {"restart-mode", FabricManagerState::kRestartMode}};

const std::map<std::string, AerSeverity> kSeverities = {{"correctable", AerSeverity::kCorrectable},
                                                        {"nonfatal", AerSeverity::kNonFatal},
                                                        {"fatal", AerSeverity::kFatal}};

const std::map<std::string, NvlinkFault> kNvlinkStates = {{"up", NvlinkFault::kNone},
                                                          {"down", NvlinkFault::kUntilReset},
                                                          {"broken", NvlinkFault::kLasting}};
const std::map<std::string, RowRemap> kRemaps = {
    {"none", RowRemap::kNone}, {"pending", RowRemap::kPending}, {"failed", RowRemap::kFailed}};

using Start = std::function<absl::StatusOr<std::vector<UniqueFd>>()>;

absl::Status RunUntilSignal(const Start& start) {
  sigset_t stop;
  sigemptyset(&stop);
  for (const int signal_number : {SIGHUP, SIGINT, SIGTERM}) sigaddset(&stop, signal_number);
  sigprocmask(SIG_BLOCK, &stop, nullptr);
  ASSIGN_OR_RETURN(const std::vector<UniqueFd> held, start());
  std::cout << "running\n" << std::flush;
  int received = 0;
  sigwait(&stop, &received);
  return absl::OkStatus();
}

absl::Status RunVm(const Machine& machine, const std::string& tenant,
                   const std::vector<std::string>& words) {
  std::vector<PciAddress> addresses;
  for (const std::string& word : words) {
    ASSIGN_OR_RETURN(addresses.emplace_back(), PciAddress::Parse(word));
  }
  return RunUntilSignal([&] { return machine.StartVm(tenant, addresses); });
}

class Program {
 public:
  Program() {
    app_.set_version_flag("--version", VersionAndCommit());
    app_.add_option("-d,--dir", dir_, "The machine's folder, or the state directory that holds it")
        ->envname(kMachineVariable);
    app_.require_subcommand(1);
    app_.fallthrough();
    AddDescriptionCommands();
    AddFaultCommands();
    AddHardwareCommands();
    AddHealthCommands();
    AddSliceCommands();
    AddReports();
  }

  int Run(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? 0 : kBadUsage;
    }
    const absl::Status status = actions_.at(app_.get_subcommands().front())();
    if (status.ok()) return 0;
    std::cerr << "gpupart-sim: " << status.message() << "\n";
    return ReasonOf(status) == Reason::kInvalidRequest ? kBadUsage : kFailed;
  }

 private:
  CLI::App* Add(const char* name, const char* help, std::function<absl::Status()> action) {
    CLI::App* command = app_.add_subcommand(name, help);
    actions_[command] = std::move(action);
    return command;
  }

  CLI::App* OnMachine(const char* name, const char* help,
                      const std::function<absl::Status(const Machine&)>& action) {
    return Add(name, help, [this, action] {
      ASSIGN_OR_RETURN(const std::string dir, Folder());
      ASSIGN_OR_RETURN(const Machine machine, Machine::Open(dir));
      return action(machine);
    });
  }

  absl::StatusOr<std::string> Folder() const {
    if (dir_.empty()) {
      return Error(Reason::kInvalidRequest, "name the machine with --dir or ", kMachineVariable);
    }
    return PathExists(dir_ + "/sim") ? dir_ + "/sim" : dir_;
  }

  void AddDescriptionCommands() {
    Add("profile", "Print a profile, or list the profiles", [this] {
      if (source_.empty()) {
        std::cout << absl::StrJoin(ProfileNames(), "\n") << "\n";
        return absl::OkStatus();
      }
      ASSIGN_OR_RETURN(const std::string description, LoadDescription(source_));
      std::cout << description;
      return absl::OkStatus();
    })->add_option("name", source_, "A profile, or a file to check");

    CLI::App* create = Add("create", "Build a machine and print its folder", [this] {
      ASSIGN_OR_RETURN(const std::string dir, Folder());
      ASSIGN_OR_RETURN(const std::string description, LoadDescription(source_));
      const auto build = real_kernel_ ? Machine::CreateOnRealKernel : Machine::Create;
      ASSIGN_OR_RETURN(const Machine machine, build(dir, description));
      std::cout << machine.dir() << "\n";
      return absl::OkStatus();
    });
    create->add_option("description", source_, "A profile or a file")->required();
    create->add_flag("--real-kernel", real_kernel_,
                     "Only the state behind the stand-in libraries, for the devices in /sys");

    OnMachine("reboot", "Restart the machine; stop the daemon first",
              [this](const Machine& machine) {
                if (source_.empty()) return machine.Reboot();
                ASSIGN_OR_RETURN(const std::string description, LoadDescription(source_));
                return machine.Reboot(description);
              })
        ->add_option("description", source_, "The profile or file that it comes back as");
  }

  void AddFaultCommands() {
    CLI::App* fault = OnMachine("fault", "Make calls go wrong", [this](const Machine& machine) {
      fault_.effect = kEffects.at(choice_);
      return machine.AddFault(fault_);
    });
    fault->add_option("operation", fault_.operation.name, "Such as unbind or activate")->required();
    fault->add_option("effect", choice_)->required()->check(CLI::IsMember(kEffects));
    fault->add_option("--target", fault_.operation.target,
                      "A PCI address, group, partition id or module; any by default");
    fault->add_option("--skip", fault_.skip, "Let this many calls pass first")
        ->check(CLI::NonNegativeNumber);
    fault->add_option("--times", fault_.times, "How many calls it hits (default 1); -1 for all");
    fault->add_option("--code", fault_.code, "The errno or library code to fail with");
    fault->add_option("--victim", fault_.victim, "The process to kill along with the caller")
        ->check(CLI::Range(1, INT_MAX));

    OnMachine("clear-faults", "Remove every fault and let hung calls finish",
              &Machine::ClearFaults);

    CLI::App* latency = OnMachine("latency", "Slow an operation", [this](const Machine& machine) {
      return machine.SetLatency(fault_.operation.name, milliseconds_);
    });
    latency->add_option("operation", fault_.operation.name, "Such as reset")->required();
    latency->add_option("milliseconds", milliseconds_)->required();
  }

  CLI::App* OnDevice(const char* name, const char* help,
                     const std::function<absl::Status(const Machine&, const PciAddress&)>& action) {
    CLI::App* command = OnMachine(name, help, [this, action](const Machine& machine) {
      ASSIGN_OR_RETURN(const PciAddress address, PciAddress::Parse(address_));
      return action(machine, address);
    });
    command->add_option("address", address_)->required();
    return command;
  }

  // A command that hands `action` the address and one more argument, which is read into `value`.
  template <typename Value, typename Action>
  void AddDeviceSetting(const char* name, const char* help, const char* argument, Value& value,
                        Action action) {
    const auto run = [&value, action](const Machine& machine, const PciAddress& address) {
      return std::invoke(action, machine, address, value);
    };
    OnDevice(name, help, run)->add_option(argument, value)->required();
  }

  void AddDeviceSwitch(
      const char* name, const char* help,
      const std::function<absl::Status(const Machine&, const PciAddress&, bool)>& set) {
    OnDevice(name, help,
             [this, set](const Machine& machine, const PciAddress& address) {
               return set(machine, address, choice_ == "on");
             })
        ->add_option("state", choice_)
        ->required()
        ->check(CLI::IsMember({"on", "off"}));
  }

  void AddHardwareCommands() {
    OnMachine(
        "fabric-manager", "Restart Fabric Manager in a state",
        [this](const Machine& machine) { return machine.SetFabricManager(kStates.at(choice_)); })
        ->add_option("state", choice_)
        ->required()
        ->check(CLI::IsMember(kStates));
    for (const bool active : {true, false}) {
      OnMachine(active ? "activate" : "deactivate", "Change a partition as another client would",
                [this, active](const Machine& machine) {
                  return machine.SetPartitionActive(partition_, active);
                })
          ->add_option("partition", partition_)
          ->required();
    }
    AddDeviceSwitch("dead", "Make a device fall off the bus, or come back",
                    &Machine::SetDeviceDead);
    AddDeviceSwitch("persistence", "Set a GPU's persistence mode", &Machine::SetPersistenceMode);
    AddDeviceSetting("rebind", "Move a device to a driver as someone else would", "driver", text_,
                     &Machine::Rebind);
    CLI::App* setting = OnDevice(
        "setting", "Print a setting that outlasts a reset, or change it as a guest could",
        [this](const Machine& machine, const PciAddress& address) {
          if (!text_.empty()) return ChangeSetting(machine, address, choice_, text_);
          ASSIGN_OR_RETURN(const std::string value, ReadSetting(machine, address, choice_));
          std::cout << value << '\n';
          return absl::OkStatus();
        });
    setting
        ->add_option("name", choice_,
                     "ecc, cc, dram_encryption, vbios, ecc_errors, or a NIC's firmware")
        ->required();
    setting->add_option("value", text_);
    AddDeviceSetting("regroup", "Remove and rescan a device, so that it is in another IOMMU group",
                     "group", number_, &Machine::Regroup);

    CLI::App* vm =
        OnMachine("vm", "Run a pretend VM until a signal; prints \"running\" once it does",
                  [this](const Machine& machine) { return RunVm(machine, tenant_, addresses_); });
    vm->add_option("tenant", tenant_)->required();
    vm->add_option("addresses", addresses_, "Its GPUs and NICs")->required();
  }

  void AddCodeCommand(const char* name, const char* help, decltype(InjectXid)* inject) {
    CLI::App* command =
        OnDevice(name, help, [this, inject](const Machine& machine, const PciAddress& address) {
          return inject(machine, address, number_, text_);
        });
    command->add_option("code", number_)->required()->check(CLI::Range(1, 99999));
    command->add_option("text", text_, "What follows the code");
  }

  void AddHealthCommands() {
    AddCodeCommand("xid", "Log an Xid of a GPU", InjectXid);
    AddCodeCommand("sxid", "Log an SXid of an NVSwitch", InjectSxid);
    OnMachine("log", "Write any line to the kernel's log",
              [this](const Machine& machine) { return WriteKernelLog(machine, text_); })
        ->add_option("text", text_)
        ->required();

    CLI::App* aer = OnDevice("aer", "Count PCIe errors on a device or a port",
                             [this](const Machine& machine, const PciAddress& address) {
                               return InjectAer(machine, address, kSeverities.at(choice_), number_);
                             });
    aer->add_option("severity", choice_)->required()->check(CLI::IsMember(kSeverities));
    aer->add_option("count", number_, "1 by default")->check(CLI::Range(1, 1000000000));

    CLI::App* ras = OnDevice("ras", "Count errors of an AMD GPU's memory",
                             [this](const Machine& machine, const PciAddress& address) {
                               return InjectRas(machine, address, choice_, number_);
                             });
    ras->add_option("kind", choice_)->required()->check(CLI::IsMember({"ce", "de", "ue"}));
    ras->add_option("count", number_, "1 by default")->check(CLI::Range(1, 1000000000));
    OnDevice("nvlink", "Take one NVLink of a board's GPU down, or bring it up",
             [this](const Machine& machine, const PciAddress& address) {
               return SetNvlinkFault(machine, address, kNvlinkStates.at(choice_));
             })
        ->add_option("state", choice_)
        ->required()
        ->check(CLI::IsMember(kNvlinkStates));

    AddDeviceSetting("link-width", "Retrain a device's link to a number of lanes", "lanes", number_,
                     SetLinkWidth);
    AddDeviceSwitch("unplugged", "Take a device out of sysfs, or put it back", SetDeviceUnplugged);
    OnDevice("row-remap", "Set what NVML says about a GPU's bad memory",
             [this](const Machine& machine, const PciAddress& address) {
               return SetRowRemap(machine, address, kRemaps.at(choice_));
             })
        ->add_option("state", choice_)
        ->required()
        ->check(CLI::IsMember(kRemaps));
  }

  void AddSliceCommands() {
    AddDeviceSwitch("mig", "Set a GPU's MIG mode as someone else would", &Machine::SetMigMode);
    OnDevice("erase-slices", "Remove a GPU's instances and vGPUs as someone else would",
             &Machine::EraseSlices);

    CLI::App* vm = OnMachine(
        "slice-vm", "As vm, on the IOMMU group of a vGPU or a VF", [this](const Machine& machine) {
          return RunUntilSignal([&] { return machine.StartVmOnGroup(tenant_, group_); });
        });
    vm->add_option("tenant", tenant_)->required();
    vm->add_option("group", group_)->required();

    OnMachine("container", "As vm, on a MIG device",
              [this](const Machine& machine) {
                return RunUntilSignal([&] { return machine.StartContainer(mig_uuid_); });
              })
        ->add_option("uuid", mig_uuid_)
        ->required();
  }

  void AddReport(const char* name, const char* help, void (*print)(const Machine&)) {
    OnMachine(name, help, [print](const Machine& machine) {
      print(machine);
      return absl::OkStatus();
    });
  }

  void AddReports() {
    AddReport("violations", "List the harm that was done", [](const Machine& machine) {
      for (const std::string& violation : machine.Violations()) std::cout << violation << "\n";
    });
    AddReport("owners", "List each VFIO group's node and its owner", [](const Machine& machine) {
      for (const auto& [group, uid] : machine.GroupOwners())
        std::cout << group << " " << uid << "\n";
    });
    AddReport("differences", "List what is not as it booted", [](const Machine& machine) {
      for (const auto& [address, what] : machine.DifferencesFromBoot()) {
        std::cout << address << " " << what << "\n";
      }
    });
    AddReport("partitions", "List the active partitions and their GPUs",
              [](const Machine& machine) {
                for (const uint32_t id : machine.ActivePartitions()) {
                  std::cout << id << " " << JoinAddresses(machine.PartitionGpus(id)) << "\n";
                }
              });
    AddReport("operations", "List and forget the changing calls", [](const Machine& machine) {
      for (const auto& [name, target] : machine.TakeOperations()) {
        std::cout << name << (target.empty() ? "" : " ") << target << "\n";
      }
    });
  }

  CLI::App app_{"Acts on the simulated host of gpupartd --simulate.", "gpupart-sim"};
  std::map<const CLI::App*, std::function<absl::Status()>> actions_;
  std::string dir_;
  std::string source_;
  std::string choice_;
  std::string tenant_;
  std::string address_;
  std::string mig_uuid_;
  std::string text_;
  std::vector<std::string> addresses_;
  Fault fault_;
  uint32_t partition_ = 0;
  uint32_t number_ = 1;
  int group_ = 0;
  int milliseconds_ = 0;
  bool real_kernel_ = false;
};

}  // namespace
}  // namespace gpupart::sim

int main(int argc, char** argv) { return gpupart::sim::Program().Run(argc, argv); }
