#include "gpupart/cli/command_line.h"

#include <absl/strings/match.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdlib>
#include <limits>

#include "gpupart/base/commit.h"
#include "gpupart/base/pci_address.h"
#include "gpupart/base/text.h"
#include "gpupart/cli/manual.h"
#include "gpupart/dashboard/dashboard.h"
#include "option_values.h"
#include "vm_options.h"

namespace gpupart::cli {
namespace {

void DefineGlobalOptions(CLI::App& app, GlobalOptions& global) {
  ConnectionOptions& connection = global.connection;
  app.option_defaults()->take_last();
  AddOption(app, "--address", "ADDRESS", Path(connection.address),
            absl::StrCat("unix:PATH or HOST:PORT; default $", kAddressVariable, ", else ",
                         kDefaultAddress));
  app.add_flag("--json", global.json, "Print the daemon's response, or the error, as JSON");
  AddOption(app, "--timeout", "DURATION", Parsed(global.timeout, ParseDuration),
            "Give up after this long, such as 90s or 10m");
  AddOption(app, "--ca", "FILE", Path(connection.ca_file),
            "For TCP: the CA that signed the daemon's certificate");
  AddOption(app, "--cert", "FILE", Path(connection.cert_file), "For TCP: the client's certificate");
  AddOption(app, "--key", "FILE", Path(connection.key_file), "For TCP: the client's private key");
  AddOption(app, "--server-name", "NAME", Text(connection.server_name),
            "For TCP: the name in the daemon's certificate, if it is not HOST");
  app.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::Throw);
  app.set_version_flag("--version", "gpupartctl " + VersionAndCommit(),
                       "Print the version and exit");
}

// Adds commands under one heading of the help, and the options that several of them share.
class CommandGroup {
 public:
  CommandGroup(CLI::App& app, Invocation& invocation, std::string heading)
      : app_(app), invocation_(invocation), heading_(std::move(heading)) {}

  CLI::App& Add(const std::string& name, Command* command, const std::string& summary,
                const std::string& details = "") {
    CLI::App* added = app_.add_subcommand(name, summary)->group(heading_)->footer(details);
    return *added->callback([&target = invocation_.command, command] { target = command; });
  }

  CLI::App& AddWithId(const std::string& name, Command* command, const std::string& summary,
                      const std::string& details = "") {
    CLI::App& added = Add(name, command, summary, details);
    AddPositional(added, "ID", Text(invocation_.arguments.allocation_id), "The allocation's id");
    return added;
  }

 private:
  CLI::App& app_;
  Invocation& invocation_;
  std::string heading_;
};

void AddTenant(CLI::App& command, Arguments& arguments) {
  AddOption(command, "--tenant", "NAME", Text(arguments.tenant), "Whom it is for");
}

void AddDevices(CLI::App& command, Arguments& arguments, const std::string& description) {
  AddOption(command, "--device", "ADDR", Devices(arguments.devices),
            description + "; repeat it, or separate addresses with commas")
      ->take_all();
}

void AddLabels(CLI::App& command, Arguments& arguments,
               const std::string& description = "A label of your own") {
  AddOption(command, "--label", "KEY=VALUE", Labels(arguments.labels),
            description + "; may be repeated")
      ->take_all();
}

CLI::App& AddHosts(CLI::App& command, Arguments& arguments,
                   const std::string& description = "Ask each of these daemons") {
  AddOption(command, "--hosts", "FILE", Path(arguments.hosts_file),
            description + ", one address a line");
  command
      .add_flag("--skip-unreachable", arguments.skip_unreachable,
                "Go on without hosts that do not answer")
      ->needs("--hosts");
  return command;
}

void AddWholeGpus(CLI::App& command, Arguments& arguments) {
  AddOption(command, "--gpus", "N", Number(arguments.gpu_count, 1U), "How many GPUs");
  AddOption(command, "--model", "MODEL", Text(arguments.model),
            "Only GPUs of this model, such as h100 or 10de:2330");
  AddDevices(command, arguments, "Exactly these GPUs");
  AddOption(command, "--partition", "N", Number(arguments.partition_id),
            "Exactly this NVSwitch partition");
  AddOption(command, "--numa-node", "N", Number(arguments.numa_node),
            "Only GPUs on this NUMA node");
}

void AddNetwork(CLI::App& command, Arguments& arguments) {
  AddOption(command, "--pkey", "PKEY", Parsed(arguments.pkey, ParsePkey),
            "The NICs' InfiniBand partition, such as 0x12 or 18");
  AddOption(command, "--vlan", "N", Number(arguments.vlan, 1U, 4094U), "For RoCE: the NICs' VLAN")
      ->excludes("--pkey");
}

void DefineHostCommands(CommandGroup group, Arguments& arguments) {
  group.Add("status", RunStatus, "Show the host, its fabric and what is free");
  AddHosts(group.Add("check", RunCheck, "Say what is wrong with the host, and the remedy",
                     "Exits with 11 if a check fails. Warnings alone exit with 0."),
           arguments);
  group.Add("topology", RunTopology, "Show the GPUs, NICs and NVSwitches as a PCIe tree")
      .add_flag("--all", arguments.all, "Show every PCI function");
  group.Add("partitions", RunPartitions, "List the NVSwitch partitions");

  CLI::App& events = group.Add("events", RunEvents, "Print the daemon's events, oldest first");
  AddOption(events, "--after", "N", Number(arguments.after_sequence),
            "Only the events after number N");
  AddOption(events, "--id", "ID", Name(arguments.allocation_id), "Only this allocation's");
  AddOption(events, "--tenant", "NAME", Name(arguments.tenant), "Only this tenant's");
  AddOption(events, "--device", "DEVICE", Name(arguments.gpu),
            "Only those about this PCI address, UUID or serial number");
  AddOption(events, "--type", "TYPE", Names(arguments.event_types),
            "Only this type, such as READY; repeat it, or separate types with commas")
      ->delimiter(',')
      ->take_all();
  events.add_flag("-f,--follow", arguments.follow,
                  "Keep printing new events, across restarts of the daemon");

  group.Add("module-map", RunModuleMap, "Print the GPUs' module ids as a fragment of the config");
  CLI::App& snapshot =
      group.Add("snapshot", RunSnapshot, "Describe the host for gpupartd --simulate FILE",
                "It holds no host name, serial number, UUID or tenant.");
  AddOption(snapshot, "-o,--output", "FILE", Path(arguments.output_file),
            "Write it to this file instead of standard output");

  group.Add("qualify", RunQualify, "Allocate, verify and release every free partition or GPU",
            "It resets the free GPUs, and leaves every allocation alone.");
  CLI::App& bundle =
      group.Add("support-bundle", RunSupportBundle, "Collect what a bug report needs",
                "It holds versions, checks, the snapshot, the config without secrets, health, "
                "events and the daemon's log.");
  AddOption(bundle, "-o,--output", "FILE", Path(arguments.output_file), "The .tar.gz to write")
      ->required();
  bundle.add_flag("--keep-tenant-names", arguments.keep_tenant_names,
                  "Do not replace tenants' names");
}

// The options of both allocate and import.
void AddTerms(CLI::App& command, Arguments& arguments) {
  AddOption(command, "--owner", "USER", Path(arguments.owner),
            "Give the VFIO group nodes to this uid or user name");
  AddOption(command, "--ttl", "DURATION", Parsed(arguments.ttl, ParseDuration),
            "Free it if no VM has used it within this time");
  AddOption(command, "--generation", "N", Number(arguments.generation),
            "Refuse if the id was released at this generation or a later one");
  command.add_flag("--dry-run,--validate-only", arguments.dry_run,
                   "Show what would be allocated, and change nothing");
}

void AddSliceOptions(CLI::App& allocate, Arguments& arguments) {
  AddOption(allocate, "--mig", "PROFILE", Name(arguments.mig_profile),
            "A MIG slice for a container, such as 3g.40gb");
  AddOption(allocate, "--vgpu", "TYPE", Name(arguments.vgpu_type),
            "A vGPU for a VM, such as L40S-12Q, or VF for plain SR-IOV");
  AddChoice(allocate, "--scheduler", "best-effort|equal-share|fixed-share", arguments.scheduler,
            "With --vgpu: how the GPU's vGPUs take turns");
  AddOption(allocate, "--time-slice", "DURATION", Parsed(arguments.time_slice, ParseDuration),
            "With --scheduler: the length of a turn, such as 2ms");
  AddOption(allocate, "--memory", "SIZE", Parsed(arguments.memory_mib, ParseMebibytes),
            "The smallest thing with this much GPU memory, such as 10G");
  AddChoice(allocate, "--isolation", "dedicated|hardware|time-shared", arguments.isolation,
            "With --memory: the least isolation that will do");
  allocate.add_flag("--container", arguments.container,
                    "With whole GPUs or --memory: for a container, not a VM");
}

void DefineAllocate(CommandGroup& group, Arguments& arguments) {
  CLI::App& allocate = group.AddWithId(
      "allocate", RunAllocate, "Pick GPUs, or part of one, and make them ready",
      "Give --gpus, --device, --partition, --mig, --vgpu or --memory. You choose the id,\n"
      "and the same command again returns the same allocation.");
  AddWholeGpus(allocate, arguments);
  AddOption(allocate, "--nics", "N", Number(arguments.nics_per_gpu), "RDMA NICs for each GPU");
  AddNetwork(allocate, arguments);
  allocate.add_flag("--exclusive-switches", arguments.exclusive_switches,
                    "Share no PCIe switch with another allocation");
  AddSliceOptions(allocate, arguments);
  AddTenant(allocate, arguments);
  AddTerms(allocate, arguments);
  AddLabels(allocate, arguments);
  AddHosts(allocate, arguments, "Take the best of these daemons");
  AddOption(allocate, "--host-count", "N", Number(arguments.host_count, 1U),
            "Allocate that much on each of N hosts, in one network, or on none")
      ->needs("--hosts");
}

void DefineChanges(CommandGroup& group, Arguments& arguments) {
  const std::string guard = "Refuse if the allocation is of a later generation";
  CLI::App& resize = group.AddWithId(
      "resize", RunResize, "Give an allocation more or fewer GPUs",
      "Stop its VM first. It keeps its id, network, labels and domain, and as many of\n"
      "its GPUs as it can. If that fails, it keeps what it had.");
  AddWholeGpus(resize, arguments);
  resize
      .add_flag("--any-numa-node", arguments.any_numa_node,
                "Leave the NUMA node that it asked for, if need be")
      ->excludes("--numa-node");
  AddOption(resize, "--generation", "N", Number(arguments.generation), guard);
  resize.add_flag("--dry-run,--validate-only", arguments.dry_run,
                  "Show what it would become, and change nothing");

  CLI::App& update =
      group.AddWithId("update", RunUpdate, "Change an allocation's labels or its ttl");
  AddLabels(update, arguments, "Add or change a label");
  AddOption(update, "--remove-label", "KEY", Names(arguments.removed_labels),
            "Remove a label; may be repeated")
      ->take_all();
  AddOption(update, "--ttl", "DURATION", Parsed(arguments.ttl, ParseDuration),
            "Let its ttl end this long from now");
  update.add_flag("--no-ttl", arguments.no_ttl, "Keep it until it is released")->excludes("--ttl");
  AddOption(update, "--generation", "N", Number(arguments.generation), guard);
}

void DefineAllocationCommands(CommandGroup group, Arguments& arguments) {
  DefineAllocate(group, arguments);
  CLI::App& release =
      group.AddWithId("release", RunRelease, "Reset an allocation's devices and give them back",
                      "An unknown id succeeds. Exits with 12 if devices were left quarantined.");
  AddOption(release, "--generation", "N", Number(arguments.generation),
            "Do nothing if the allocation is of a later generation");
  release.add_flag("--detach", arguments.detach,
                   "First take the devices out of the stopped domains that name them");
  AddHosts(release, arguments, "Release it on each of these daemons");
  DefineChanges(group, arguments);
  CLI::App& list = AddHosts(group.Add("list", RunList, "List the allocations"), arguments);
  AddOption(list, "--tenant", "NAME", Name(arguments.tenant), "Only this tenant's");
  AddLabels(list, arguments, "Only those with this label");
  group.AddWithId("show", RunShow, "Show an allocation and its devices");
  group.AddWithId("wait", RunWait, "Wait until an allocation is ready",
                  "Also waits for the daemon to start. Fails at once if the id is unknown, is\n"
                  "being released, or is degraded and not ready.");

  CLI::App& render =
      group.AddWithId("render", RunRender, "Print VM or container configuration for an allocation");
  AddOption(render, "--format", "FORMAT", Text(arguments.format),
            "libvirt (the default), qemu, cloud-hypervisor, nccl, cloud-init or cdi");
  AddOption(render, "--domain", "FILE", Path(arguments.domain_file),
            "The libvirt domain to add the devices to; - for standard input");
  AddShapeOptions(render, arguments);
  AddPassOptions(render, arguments);

  CLI::App& activate = group.AddWithId("activate", RunActivate,
                                       "Activate an NVSwitch partition, leaving drivers alone");
  AddOption(activate, "--partition", "N", Number(arguments.partition_id), "The partition")
      ->required();
  AddTenant(activate, arguments);
  AddLabels(activate, arguments);
  group.AddWithId("deactivate", RunDeactivate, "Undo activate",
                  "An unknown id succeeds. Exits with 12 if devices were left quarantined.");
}

void DefineLibvirtHook(CommandGroup& group, Arguments& arguments) {
  CLI::App& hook = group.Add(
      "libvirt-hook", RunLibvirtHook, "For libvirt's qemu hook: say whether a domain may start",
      "Reads the domain on standard input, and waits up to --timeout (default 5m) for its\n"
      "allocation. Put -- before the arguments from libvirt.");
  // Not through AddPositional: whatever libvirt passes is a value.
  const auto add = [&hook](const char* name, std::string& target, const char* description) {
    hook.add_option(name, target, description)->type_name("")->required();
  };
  add("DOMAIN", arguments.domain, "The domain's name");
  add("OPERATION", arguments.hook_operation, "Such as prepare");
  add("SUBOPERATION", arguments.hook_suboperation, "Such as begin");
  hook.add_option(
          "EXTRA", [](const CLI::results_t&) { return true; }, "Ignored")
      ->type_name("");
}

void DefineContainerHook(CommandGroup& group, Arguments& arguments) {
  CLI::App& hook = group.AddWithId("container-hook", RunContainerHook,
                                   "For a CDI spec's hook: record a starting container",
                                   "Reads the container's OCI state on standard input.");
  AddOption(hook, "--created", "MS", Number<int64_t>(arguments.created_unix_ms),
            "Refuse unless the allocation was made at this Unix time");
  AddOption(hook, "--prepared", "MS", Number<int64_t>(arguments.prepared_unix_ms),
            "Refuse unless it last became ready at this Unix time");
  AddOption(hook, "--mig-uuid", "UUID", Name(arguments.mig_uuid),
            "Refuse unless this is its slice");
}

void DefineDomainCommands(CommandGroup group, Arguments& arguments) {
  CLI::App& attach =
      group.AddWithId("attach", RunAttach, "Give an allocation's devices to a libvirt domain",
                      "Changes its stored definition, and hot-plugs them if it is running.");
  AddPositional(attach, "DOMAIN", Name(arguments.domain), "The domain's name or UUID");
  attach.add_flag("--release-on-undefine", arguments.release_on_undefine,
                  "Release the allocation once the domain is undefined and has stopped");
  AddPassOptions(attach, arguments);
  group.AddWithId("detach", RunDetach, "Take an allocation's devices out of its domain",
                  "The allocation stays.");

  group.AddWithId("export", RunExport, "Print what another host needs to take an allocation over",
                  "The plan is JSON, for import on that host. Nothing is changed.");
  CLI::App& importing =
      group.Add("import", RunImport, "Allocate the equivalent of an exported plan",
                "To abort the migration, release the allocation.");
  AddPositional(importing, "PLAN-FILE", Path(arguments.plan_file),
                "What export printed; - for standard input");
  AddOption(importing, "--id", "ID", Name(arguments.allocation_id),
            "The id here, if not the plan's");
  AddOption(importing, "--domain", "FILE", Path(arguments.domain_file),
            "The source's libvirt domain, to print with this host's devices");
  importing.add_flag("--cold", arguments.cold, "The VM will be stopped for the move");
  AddTerms(importing, arguments);
  DefineLibvirtHook(group, arguments);
  DefineContainerHook(group, arguments);
}

void AddCordonTarget(CLI::App& command, Arguments& arguments) {
  AddPositional(command, "ADDR", Device(arguments.device), "The PCI address of a GPU or NIC",
                /*required=*/false);
  command.add_flag("--host", arguments.whole_host, "The whole host, instead of one GPU");
}

void DefineMaintenanceCommands(CommandGroup group, Arguments& arguments) {
  CLI::App& adopt =
      group.AddWithId("adopt", RunAdopt, "Record GPUs that someone else set up as an allocation",
                      "Give --device or --partition, or both if the module ids are unknown. No "
                      "hardware is changed.");
  AddDevices(adopt, arguments, "The GPUs, and any NICs");
  AddOption(adopt, "--partition", "N", Number(arguments.partition_id), "Their NVSwitch partition");
  AddTenant(adopt, arguments);
  AddLabels(adopt, arguments);
  AddNetwork(adopt, arguments);
  AddOption(adopt, "--generation", "N", Number(arguments.generation), "As for allocate");

  CLI::App& repair = group.AddWithId("repair", RunRepair, "Prepare a degraded allocation afresh",
                                     "Accepts replaced or renumbered GPUs. Stop its VM first.");
  AddDevices(repair, arguments, "The GPUs to use from now on");

  CLI::App& cordon = group.Add("cordon", RunCordon, "Keep new allocations off a device or the host",
                               "Existing allocations stay.");
  AddCordonTarget(cordon, arguments);
  AddOption(cordon, "--reason", "TEXT", Text(arguments.reason), "Why, for other operators");
  AddCordonTarget(group.Add("uncordon", RunUncordon, "Undo cordon"), arguments);
  CLI::App& drain =
      group.Add("drain", RunDrain, "Cordon the host, and wait until nobody is on it",
                "It says who is there and who can move live, and moves and stops nobody.\n"
                "To end the drain, run uncordon --host.");
  AddOption(drain, "--reason", "TEXT", Text(arguments.reason), "Why, for other operators");
  drain.add_flag("--no-wait", arguments.no_wait, "Only cordon it, and say who is there");
  drain.add_flag("--dry-run,--validate-only", arguments.dry_run, "Only say who is there");
  group.Add("reload", RunReload, "Have the daemon read its config and certificates again",
            "If it finds a fault in them, it says which, and keeps the old ones.");

  AddPositional(group.Add("reset", RunReset, "Reset an unallocated device and lift its quarantine"),
                "ADDR", Device(arguments.device), "The PCI address of a GPU or NIC");

  AddCordonTarget(
      group.Add("accept-baseline", RunAcceptBaseline, "Accept a device's firmware and settings",
                "Run it after a firmware update. A device that was quarantined for the change\nis "
                "reset and freed."),
      arguments);

  CLI::App& report = group.AddWithId(
      "report-health", RunReportHealth, "Report an Xid that a guest saw",
      "The host sees none from a GPU on VFIO. A hardware fault quarantines the GPU\n"
      "and marks the allocation degraded; its VM is not touched.");
  AddOption(report, "--xid", "N", Number(arguments.xid, 1U), "The Xid's number")->required();
  AddOption(report, "--gpu", "GPU", Name(arguments.gpu),
            "Its UUID or its address on the host, if there are several");
  AddOption(report, "--message", "TEXT", Text(arguments.message),
            "The rest of the guest's log line");
}

void DefineRecordCommands(CommandGroup group, Arguments& arguments) {
  const std::string times =
      "A TIME is 2026-11-01 or 2026-11-01T09:30, in UTC, or how long ago, such as 7d.";
  CLI::App& receipt =
      group.AddWithId("receipt", RunReceipt, "Show how an allocation's devices were checked",
                      "It outlasts the release, and names no tenant.\n" + times);
  AddOption(receipt, "--before", "TIME", Parsed(arguments.to, ParseTime),
            "For a reused id: the last allocation made before then");

  CLI::App& history =
      group.Add("history", RunHistory, "Show what has happened to one GPU or NIC", times);
  AddPositional(history, "DEVICE", Name(arguments.gpu), "Its PCI address, UUID or serial number");
  AddOption(history, "--since", "TIME", Parsed(arguments.from, ParseTime), "Start there");
  AddOption(history, "--until", "TIME", Parsed(arguments.to, ParseTime), "End before then");

  CLI::App& usage = group.Add("usage", RunUsage, "Show the GPU-hours of each allocation", times);
  AddOption(usage, "--tenant", "NAME", Name(arguments.tenant), "Only this tenant's");
  AddOption(usage, "--from", "TIME", Parsed(arguments.from, ParseTime), "Start there");
  AddOption(usage, "--to", "TIME", Parsed(arguments.to, ParseTime), "End before then");
  usage.add_flag("--csv", arguments.csv, "Print CSV for a spreadsheet");
  AddHosts(usage, arguments);
}

void DefineDashboard(CommandGroup group, Arguments& arguments) {
  CLI::App& dashboard = group.Add("dashboard", nullptr, "Serve a read-only page of many hosts",
                                  "It runs until it is interrupted.");
  AddOption(dashboard, "--hosts", "FILE", Path(arguments.hosts_file),
            "The daemons, one address a line")
      ->required();
  AddOption(dashboard, "--http", "HOST:PORT", Path(arguments.http_address),
            "Where to serve it; default " + DashboardOptions().listen);
  AddOption(dashboard, "--prometheus", "URL", Path(arguments.prometheus_url),
            "Also show utilisation, from this Prometheus's DCGM metrics");
}

void DefineLocalCommands(CLI::App& app, Invocation& invocation) {
  CLI::App& completion = CommandGroup(app, invocation, "Shell")
                             .Add("completion", nullptr, "Print a completion script");
  AddPositional(completion, "bash|zsh|fish", Text(invocation.arguments.shell), "The shell");
  // The build runs this one. Having no heading hides it.
  CommandGroup(app, invocation, "").Add("man-page", nullptr, "Print the man page");
}

CommandManual DescribeCommand(const CLI::App& command) {
  CommandManual manual = {command.get_name(), command.get_description(), command.get_footer()};
  for (const CLI::Option* option : command.get_options()) {
    if (option == command.get_help_ptr() && command.get_parent() != nullptr) continue;
    OptionManual& entry = manual.options.emplace_back();
    for (const std::string& name : option->get_snames()) entry.names.push_back("-" + name);
    for (const std::string& name : option->get_lnames()) entry.names.push_back("--" + name);
    if (option->get_items_expected_max() > 0) {
      entry.value_name = entry.positional() ? option->get_name() : option->get_type_name();
    }
    if (absl::StrContains(entry.value_name, '|')) {
      entry.choices = absl::StrReplaceAll(entry.value_name, {{"|", " "}});
    }
    entry.description = option->get_description();
    entry.required = option->get_required();
    entry.repeatable = option->get_multi_option_policy() == CLI::MultiOptionPolicy::TakeAll;
  }
  return manual;
}

Manual Describe(const CLI::App& app) {
  Manual manual = {DescribeCommand(app)};
  for (const CLI::App* command : app.get_subcommands({})) {
    if (!command->get_group().empty()) manual.commands.push_back(DescribeCommand(*command));
  }
  return manual;
}

absl::StatusOr<std::string> Completion(const std::string& shell, const Manual& manual) {
  if (shell == "bash") return BashCompletion(manual);
  if (shell == "zsh") return ZshCompletion(manual);
  if (shell == "fish") return FishCompletion(manual);
  return UsageError(Quote(shell) + " is not bash, zsh or fish");
}

// As CLI11 takes them: last first, and "--name=" as two words, or it would use the next as value.
std::vector<std::string> ForParser(const std::vector<std::string>& words) {
  std::vector<std::string> prepared;
  bool options_ended = false;
  for (const std::string& word : words) {
    options_ended |= word == "--";
    const bool empty_value =
        !options_ended && absl::StartsWith(word, "--") && word.find('=') == word.size() - 1;
    prepared.push_back(empty_value ? word.substr(0, word.size() - 1) : word);
    if (empty_value) prepared.emplace_back();
  }
  std::ranges::reverse(prepared);
  return prepared;
}

absl::Status ExplainParseError(const CLI::App& app, const CLI::ParseError& error) {
  std::vector<std::string> unknown = app.remaining(/*recurse=*/true);
  std::erase(unknown, "--");
  const std::string problem = absl::StrReplaceAll(
      unknown.empty() ? error.what() : "unexpected argument " + Quote(unknown.front()),
      {{"A subcommand", "a command"},
       {"At Most 1 required but received", "it takes one value, not"}});
  if (!app.get_subcommands().empty()) {
    return UsageError(absl::StrCat(problem, "; see `gpupartctl ",
                                   app.get_subcommands().front()->get_name(), " --help`"));
  }
  if (unknown.empty() || absl::StartsWith(unknown.front(), "-")) {
    return UsageError(problem + "; see `gpupartctl --help`");
  }
  std::vector<std::string> names;
  for (const CommandManual& command : Describe(app).commands) names.push_back(command.name);
  return UsageError(absl::StrCat(Quote(unknown.front()), " is not a command; the nearest is `",
                                 Nearest(unknown.front(), names), "`; see `gpupartctl --help`"));
}

}  // namespace

absl::Status ParseCommandLine(const std::vector<std::string>& words, Invocation& invocation) {
  const char* address = std::getenv(kAddressVariable);
  invocation.global.connection.address =
      address != nullptr && *address != '\0' ? address : kDefaultAddress;

  CLI::App app("The operator's client of gpupartd, which partitions a GPU server among tenants",
               "gpupartctl");
  app.fallthrough()->require_subcommand(1);
  app.get_formatter()->column_width(28);
  app.get_formatter()->label("SUBCOMMAND", "COMMAND");
  app.get_formatter()->label("REQUIRED", "(required)");
  app.get_formatter()->label("Positionals", "Arguments");
  DefineGlobalOptions(app, invocation.global);
  DefineHostCommands({app, invocation, "The host"}, invocation.arguments);
  DefineAllocationCommands({app, invocation, "Allocations"}, invocation.arguments);
  DefineDomainCommands({app, invocation, "libvirt and migration"}, invocation.arguments);
  DefineMaintenanceCommands({app, invocation, "Maintenance"}, invocation.arguments);
  DefineRecordCommands({app, invocation, "Records"}, invocation.arguments);
  DefineDashboard({app, invocation, "Many hosts"}, invocation.arguments);
  DefineLocalCommands(app, invocation);
  app.footer("Options may come before or after the command. Each command has its own --help.");

  try {
    app.parse(ForParser(words));
  } catch (const CLI::CallForHelp&) {
    invocation.text = app.help();
    return absl::OkStatus();
  } catch (const CLI::CallForVersion& version) {
    invocation.text = absl::StrCat(version.what(), "\n");
    return absl::OkStatus();
  } catch (const CLI::ParseError& error) {
    invocation.global.json = std::ranges::count(words, "--json") > 0;
    return ExplainParseError(app, error);
  }

  if (!invocation.arguments.hosts_file.empty() && app.count("--address") > 0) {
    return UsageError("give either --address or --hosts");
  }
  invocation.dashboard = app.got_subcommand("dashboard");
  // libvirt takes what a hook prints for a new domain.
  if (app.got_subcommand("libvirt-hook")) invocation.global.json = false;
  if (app.got_subcommand("man-page")) invocation.text = ManPage(Describe(app));
  if (app.got_subcommand("completion")) {
    ASSIGN_OR_RETURN(invocation.text, Completion(invocation.arguments.shell, Describe(app)));
  }
  return absl::OkStatus();
}

}  // namespace gpupart::cli
