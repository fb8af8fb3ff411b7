#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>

#include "gpupart/base/text.h"
#include "gpupart/cli/commands.h"
#include "gpupart/cli/input.h"
#include "gpupart/cli/reply.h"
#include "gpupart/cli/session.h"

namespace gpupart::cli {
namespace {

absl::StatusOr<v1::GuestFormat> ParseFormat(const std::string& name) {
  v1::GuestFormat format = v1::GUEST_FORMAT_UNSPECIFIED;
  if (v1::GuestFormat_Parse(
          "GUEST_FORMAT_" + absl::StrReplaceAll(absl::AsciiStrToUpper(name), {{"-", "_"}}),
          &format)) {
    return format;
  }
  return UsageError(
      Quote(name) +
      " is not a format; use libvirt, qemu, cloud-hypervisor, nccl, cloud-init or cdi");
}

}  // namespace

Outcome RunRender(const Arguments& arguments, Session& session) {
  v1::RenderGuestRequest request;
  request.set_allocation_id(arguments.allocation_id);
  ASSIGN_OR_RETURN(const v1::GuestFormat format, ParseFormat(arguments.format));
  request.set_format(format);
  if (!arguments.domain_file.empty()) {
    ASSIGN_OR_RETURN(*request.mutable_domain_xml(), ReadDomain(arguments.domain_file));
  }
  ASSIGN_OR_RETURN(const auto response, session.Read<v1::RenderGuestResponse>(request));
  return Reply(session, response, response.content());
}

}  // namespace gpupart::cli
