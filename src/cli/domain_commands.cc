// The commands that give an allocation to a libvirt domain, and take it back.

#include <absl/strings/str_join.h>

#include "gpupart/base/text.h"
#include "gpupart/cli/reply.h"

namespace gpupart::cli {

Outcome RunAttach(const Arguments& arguments, Session& session) {
  const std::string& id = arguments.allocation_id;
  v1::AttachDomainRequest request;
  request.set_allocation_id(id);
  request.set_domain(arguments.domain);
  request.set_release_on_undefine(arguments.release_on_undefine);
  ASSIGN_OR_RETURN(const auto response,
                   session.Change<v1::AttachDomainResponse>(request, "Attaching " + id));
  const std::string line =
      absl::StrCat("Attached ", id, " to ", response.allocation().domain().name(),
                   response.hot_plugged() ? ", which is running and has the devices now." : ".");
  return Reply(session, response, Printable(line) + "\n");
}

Outcome RunDetach(const Arguments& arguments, Session& session) {
  const std::string& id = arguments.allocation_id;
  v1::DetachDomainRequest request;
  request.set_allocation_id(id);
  ASSIGN_OR_RETURN(const auto response,
                   session.Change<v1::DetachDomainResponse>(request, "Detaching " + id));
  const std::string line =
      response.domains().empty()
          ? "Nothing to detach: no domain names the devices of " + id
          : absl::StrCat("Detached ", id, " from ", absl::StrJoin(response.domains(), ", "));
  return Reply(session, response, Printable(line) + ".\n");
}

}  // namespace gpupart::cli
