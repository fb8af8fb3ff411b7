#pragma once

#include "gpupart/cli/arguments.h"
#include "gpupart/client/errors.h"

// The commands that talk to the daemon. Each prints its result and returns the exit code, or
// returns an error for the caller to print.
namespace gpupart::cli {

class Console;
class Session;

using Outcome = absl::StatusOr<ExitCode>;
using Command = Outcome (*)(const Arguments&, Session&);
// One that talks to the daemons of a hosts file.
using FleetCommand = Outcome (*)(const Arguments&, const GlobalOptions&, Console&);

Outcome RunStatus(const Arguments& arguments, Session& session);
Outcome RunCheck(const Arguments& arguments, Session& session);
Outcome RunTopology(const Arguments& arguments, Session& session);
Outcome RunPartitions(const Arguments& arguments, Session& session);
Outcome RunModuleMap(const Arguments& arguments, Session& session);
Outcome RunSnapshot(const Arguments& arguments, Session& session);
Outcome RunQualify(const Arguments& arguments, Session& session);
Outcome RunSupportBundle(const Arguments& arguments, Session& session);
Outcome RunEvents(const Arguments& arguments, Session& session);

Outcome RunAllocate(const Arguments& arguments, Session& session);
Outcome RunRelease(const Arguments& arguments, Session& session);
Outcome RunList(const Arguments& arguments, Session& session);
Outcome RunShow(const Arguments& arguments, Session& session);
Outcome RunWait(const Arguments& arguments, Session& session);
Outcome RunRender(const Arguments& arguments, Session& session);
Outcome RunActivate(const Arguments& arguments, Session& session);
Outcome RunDeactivate(const Arguments& arguments, Session& session);

Outcome RunAttach(const Arguments& arguments, Session& session);
Outcome RunDetach(const Arguments& arguments, Session& session);
Outcome RunLibvirtHook(const Arguments& arguments, Session& session);
Outcome RunContainerHook(const Arguments& arguments, Session& session);
Outcome RunExport(const Arguments& arguments, Session& session);
Outcome RunImport(const Arguments& arguments, Session& session);

Outcome RunAdopt(const Arguments& arguments, Session& session);
Outcome RunRepair(const Arguments& arguments, Session& session);
Outcome RunCordon(const Arguments& arguments, Session& session);
Outcome RunUncordon(const Arguments& arguments, Session& session);
Outcome RunReset(const Arguments& arguments, Session& session);
Outcome RunReportHealth(const Arguments& arguments, Session& session);

Outcome RunAllocateOnBestHost(const Arguments& arguments, const GlobalOptions& global,
                              Console& console);
// Replaces this process, and returns only an error.
Outcome LaunchDashboard(const Arguments& arguments, const GlobalOptions& global, Console& console);

}  // namespace gpupart::cli
