// The two ends of a migration.

#include <absl/strings/str_split.h>

#include "gpupart/cli/allocation_view.h"
#include "gpupart/cli/reply.h"
#include "gpupart/cli/requests.h"

namespace gpupart::cli {

Outcome RunExport(const Arguments& arguments, Session& session) {
  v1::ExportAllocationRequest request;
  request.set_allocation_id(arguments.allocation_id);
  ASSIGN_OR_RETURN(const auto response, session.Read<v1::ExportAllocationResponse>(request));
  if (!response.plan().live()) {
    session.console().Note(
        absl::StrCat("note: ", arguments.allocation_id,
                     " can only move cold, with `import --cold`: ", response.plan().cold_reason()));
  }
  ASSIGN_OR_RETURN(const std::string plan, MessageJson(response.plan()));
  return Reply(session, response, plan);
}

Outcome RunImport(const Arguments& arguments, Session& session) {
  using Response = v1::ImportAllocationResponse;
  ASSIGN_OR_RETURN(const auto request, MakeImportRequest(arguments, session.endpoint()));
  ASSIGN_OR_RETURN(const auto response,
                   arguments.dry_run ? session.Read<Response>(request)
                                     : session.Change<Response>(
                                           request, "Importing " + request.plan().allocation_id()));
  const std::string result = RenderResult(arguments.dry_run ? "Would import" : "Imported",
                                          response.allocation(), response.explanation());
  if (arguments.domain_file.empty() || session.console().json()) {
    return Reply(session, response, result);
  }
  for (const absl::string_view line : absl::StrSplit(result, '\n', absl::SkipEmpty())) {
    session.console().Note(line);
  }
  return Reply(session, response, response.domain_xml());
}

}  // namespace gpupart::cli
