#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>

#include "gpupart/base/files.h"
#include "gpupart/base/text.h"
#include "gpupart/cli/commands.h"
#include "gpupart/cli/reply.h"
#include "gpupart/cli/session.h"

namespace gpupart::cli {
namespace {

// Past the daemon's own limit, so that the daemon is the one to explain that.
constexpr size_t kMaxDomainFileBytes = 3 << 20;

absl::StatusOr<v1::GuestFormat> ParseFormat(const std::string& name) {
  v1::GuestFormat format = v1::GUEST_FORMAT_UNSPECIFIED;
  if (v1::GuestFormat_Parse(
          "GUEST_FORMAT_" + absl::StrReplaceAll(absl::AsciiStrToUpper(name), {{"-", "_"}}),
          &format)) {
    return format;
  }
  return UsageError(Quote(name) +
                    " is not a format; use libvirt, qemu, cloud-hypervisor, nccl or cloud-init");
}

absl::StatusOr<std::string> ReadDomain(const std::string& path) {
  absl::StatusOr<std::string> xml =
      ReadFile(path == "-" ? "/dev/stdin" : path, kMaxDomainFileBytes);
  if (!xml.ok()) return FileError(xml.status().message());
  // To the daemon, empty means "make up a domain", which would hide a failed export.
  if (absl::StripAsciiWhitespace(*xml).empty()) {
    return UsageError(path + " is empty; export the domain with \"virsh dumpxml --inactive NAME\"");
  }
  const std::string flat = absl::StrReplaceAll(*xml, {{"\n", " "}, {"\r", " "}, {"\t", " "}});
  if (Printable(flat) != flat) {
    return UsageError(path + " has control characters or is not UTF-8; save it as UTF-8");
  }
  return xml;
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
