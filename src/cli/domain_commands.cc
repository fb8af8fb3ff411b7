// The commands that give an allocation to a libvirt domain, take it back, and move it.

#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include "gpupart/base/text.h"
#include "gpupart/cli/allocation_view.h"
#include "gpupart/cli/json.h"
#include "gpupart/cli/requests.h"
#include "gpupart/cli/session.h"

namespace gpupart::cli {

Outcome RunAttach(const Arguments& arguments, Session& session) {
  const std::string& id = arguments.allocation_id;
  auto request = About<v1::AttachDomainRequest>(id);
  request.set_domain(arguments.domain);
  request.set_release_on_undefine(arguments.release_on_undefine);
  *request.mutable_options() = MakePassOptions(arguments);
  ASSIGN_OR_RETURN(const auto response, session.Change(request, "Attaching " + id));
  const std::string line =
      absl::StrCat("Attached ", id, " to ", response.allocation().domain().name(),
                   response.hot_plugged() ? ", which is running and has the devices now." : ".");
  std::string text = Printable(line) + "\n";
  for (const std::string& warning : response.allocation().domain().warnings()) {
    text += Printable("Warning: " + warning) + "\n";
  }
  return session.Reply(response, text);
}

Outcome RunDetach(const Arguments& arguments, Session& session) {
  const std::string& id = arguments.allocation_id;
  const auto request = About<v1::DetachDomainRequest>(id);
  ASSIGN_OR_RETURN(const auto response, session.Change(request, "Detaching " + id));
  const std::string line =
      response.domains().empty()
          ? "Nothing to detach: no domain names the devices of " + id
          : absl::StrCat("Detached ", id, " from ", absl::StrJoin(response.domains(), ", "));
  return session.Reply(response, Printable(line) + ".\n");
}

Outcome RunExport(const Arguments& arguments, Session& session) {
  const auto request = About<v1::ExportAllocationRequest>(arguments.allocation_id);
  ASSIGN_OR_RETURN(const auto response, session.Read(request));
  if (!response.plan().live()) {
    session.console().Note(
        absl::StrCat("note: ", arguments.allocation_id,
                     " can only move cold, with `import --cold`: ", response.plan().cold_reason()));
  }
  ASSIGN_OR_RETURN(const std::string plan, MessageJson(response.plan()));
  return session.Reply(response, plan);
}

Outcome RunImport(const Arguments& arguments, Session& session) {
  ASSIGN_OR_RETURN(const auto request, MakeImportRequest(arguments, session.endpoint()));
  ASSIGN_OR_RETURN(const auto response,
                   arguments.dry_run
                       ? session.Read(request)
                       : session.Change(request, "Importing " + request.plan().allocation_id()));
  const std::string result = RenderResult(arguments.dry_run ? "Would import" : "Imported",
                                          response.allocation(), response.explanation());
  if (arguments.domain_file.empty() || session.console().json()) {
    return session.Reply(response, result);
  }
  for (const absl::string_view line : absl::StrSplit(result, '\n', absl::SkipEmpty())) {
    session.console().Note(line);
  }
  return session.Reply(response, response.domain_xml());
}

}  // namespace gpupart::cli
