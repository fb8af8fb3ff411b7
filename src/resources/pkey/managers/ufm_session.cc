#include "ufm_session.h"

#include <absl/strings/escaping.h>

#include <algorithm>
#include <thread>

#include "gpupart/base/text.h"

namespace gpupart {
namespace {

constexpr int kAttempts = 3;
constexpr Milliseconds kFirstPause(200);
constexpr char kSection[] = "network.subnet_manager.ufm";

}  // namespace

absl::StatusOr<std::unique_ptr<UfmSession>> UfmSession::Make(const UfmOptions& options) {
  ASSIGN_OR_RETURN(const Pems pems, ReadPems(kSection, options.tls));
  std::string login;
  if (!options.token_file.empty()) {
    // UFM wants a token as it is, and after the word Basic too.
    ASSIGN_OR_RETURN(login, ReadSecret(absl::StrCat(kSection, ".token_file"), options.token_file));
  } else if (!options.password_file.empty()) {
    ASSIGN_OR_RETURN(const std::string password,
                     ReadSecret(absl::StrCat(kSection, ".password_file"), options.password_file));
    login = absl::Base64Escape(absl::StrCat(options.user, ":", password));
  }
  return std::unique_ptr<UfmSession>(
      new UfmSession(options, pems, login.empty() ? "" : "Basic " + login));
}

absl::Status UfmSession::Problem(absl::string_view what) const {
  return Error(Reason::kSubnetManagerUnavailable, "UFM at ", url_, " ", what);
}

absl::Status UfmSession::Unexpected(const UfmRequest& request, absl::string_view answer,
                                    absl::string_view remedy) const {
  return Problem(absl::StrCat("answered ", request.method, " ", base_, request.path, " with ",
                              answer, "; ", remedy));
}

absl::StatusOr<HttpReply> UfmSession::Send(const UfmRequest& request, Instant deadline) {
  absl::Status failure = Problem("took too long; raise network.subnet_manager.timeout_seconds");
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const Milliseconds pause = kFirstPause * attempt * attempt;
    // A request that hangs leaves time for the later ones.
    const auto limit = std::chrono::duration_cast<Milliseconds>(deadline - Clock::now() - pause) /
                       (kAttempts - attempt);
    if (limit.count() <= 0) break;
    std::this_thread::sleep_for(pause);

    absl::StatusOr<HttpReply> sent = http_.Send(
        {request.method, url_ + base_ + request.path, authorization_, request.body, limit});
    const absl::string_view detail = sent.status().message();
    if (absl::IsUnauthenticated(sent.status())) {
      return Problem(absl::StrCat(
          "is not trusted (", detail, "); set ", kSection,
          ".ca to what signed its certificate, and use a name from that certificate in the url"));
    }
    if (absl::IsOutOfRange(sent.status()))
      return Unexpected(request, detail, "check that the url is UFM's");
    const std::string answer = absl::StrCat("HTTP ", sent.ok() ? sent->status : 0);
    if (!sent.ok()) {
      failure =
          Problem(absl::StrCat("does not answer (", detail, "); check UFM and the way to it"));
    } else if (sent->status == 429 || sent->status >= 500) {
      failure = Unexpected(request, answer, "see UFM's log");
    } else if (sent->status == 401 || sent->status == 403) {
      return Unexpected(request, answer,
                        absl::StrCat("check the login in ", kSection, ", and its role in UFM"));
    } else if (sent->status / 100 == 3) {
      return Unexpected(request, answer, "redirects are not followed, so give UFM's own url");
    } else {
      return sent;
    }
  }
  return failure;
}

}  // namespace gpupart
