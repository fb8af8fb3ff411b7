#pragma once

#include "gpupart/cli/arguments.h"
#include "gpupart/client/errors.h"

// The commands that talk to the daemon. Each prints its result and returns the exit code, or
// returns an error for the caller to print.
namespace gpupart::cli {

class Console;
class Session;

using Outcome = absl::StatusOr<ExitCode>;
using Command = Outcome(const Arguments& arguments, Session& session);

Command RunStatus, RunCheck, RunTopology, RunPartitions, RunModuleMap, RunEvents;
Command RunSnapshot, RunQualify, RunSupportBundle;
Command RunAllocate, RunRelease, RunList, RunShow, RunWait, RunRender, RunActivate, RunDeactivate;
Command RunAttach, RunDetach, RunExport, RunImport, RunLibvirtHook, RunContainerHook;
Command RunAdopt, RunRepair, RunCordon, RunUncordon, RunReset, RunReportHealth;
Command RunResize, RunUpdate, RunDrain, RunReload;
Command RunAcceptBaseline, RunReceipt, RunHistory, RunUsage;

// Allocates on the daemon of a hosts file that has the id already, or else that it fits best. The
// next best is tried only once the last is known to be left without the id. An error that one host
// caused has that host's address (see HostOf).
Outcome RunAllocateOnBestHost(const Arguments& arguments, const GlobalOptions& global,
                              Console& console);

// The same on `host_count` of them, in one network: on all, or on none, even if this process is
// killed. For that it forks, so it must come before any thread or connection exists. Both processes
// return.
Outcome RunAllocateOnSeveralHosts(const Arguments& arguments, const GlobalOptions& global,
                                  Console& console);

// Runs `command` on every daemon of a hosts file at once, and prints the results together.
Outcome RunOnEveryHost(Command* command, const Arguments& arguments, const GlobalOptions& global,
                       Console& console);

}  // namespace gpupart::cli
