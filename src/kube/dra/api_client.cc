#include "gpupart/kube/api_client.h"

#include <absl/strings/ascii.h>
#include <absl/time/clock.h>

#include <algorithm>
#include <memory>

#include "gpupart/base/files.h"
#include "gpupart/base/json.h"
#include "gpupart/base/text.h"
#include "gpupart/http/client.h"

namespace gpupart::kube {
namespace {

constexpr size_t kMaxTokenBytes = 64 << 10;

absl::StatusOr<std::string> ReadToken(const std::string& path) {
  absl::StatusOr<std::string> token = ReadFile(path, kMaxTokenBytes);
  if (!token.ok()) {
    return Error(Reason::kBadConfiguration, token.status().message(),
                 "; give the pod its service account's token, or name one with --token-file");
  }
  absl::StripAsciiWhitespace(&*token);
  if (token->empty() || !std::ranges::all_of(*token, absl::ascii_isgraph)) {
    return Error(Reason::kBadConfiguration, path,
                 " is not a bearer token; it must hold one word of ASCII and nothing else");
  }
  return token;
}

absl::StatusOr<std::string> ReadAuthority(const std::string& path) {
  absl::StatusOr<std::string> ca = ReadFile(path);
  // With an empty one, the system's authorities would be trusted.
  if (ca.ok() && !ca->empty()) return ca;
  return Error(Reason::kBadConfiguration,
               ca.ok() ? path + " is empty" : std::string(ca.status().message()),
               "; name the cluster's certificate authority with --ca-file");
}

absl::StatusOr<Json> Interpret(const std::string& call, long code, const std::string& text) {
  Json answer = Json::parse(text, nullptr, false);
  if (code / 100 == 2 && answer.is_object()) return answer;
  const bool explained = answer.contains("message") && answer["message"].is_string();
  const std::string message =
      absl::StrCat(call, ": HTTP ", code, ": ",
                   explained ? Printable(answer["message"].get<std::string>()) : Quote(text),
                   code == 401   ? "; check --token-file"
                   : code == 403 ? "; check that the driver's RBAC is applied"
                                 : "");
  if (code == 422) return absl::InvalidArgumentError(message);
  return code == 404 ? absl::NotFoundError(message) : absl::UnavailableError(message);
}

}  // namespace

absl::StatusOr<ApiClient> ApiClient::Create(Options options) {
  if (!options.server.starts_with("https://")) {
    return Error(Reason::kBadConfiguration, "the API server ", Quote(options.server),
                 " is not an https URL; give --api-server https://HOST:PORT");
  }
  while (options.server.ends_with('/')) options.server.pop_back();
  RETURN_IF_ERROR(ReadToken(options.token_file).status());
  RETURN_IF_ERROR(ReadAuthority(options.ca_file).status());
  return ApiClient(std::move(options));
}

absl::StatusOr<Json> ApiClient::Call(const std::string& method, const std::string& path,
                                     const Json& body, absl::Time deadline) const {
  ASSIGN_OR_RETURN(const std::string token, ReadToken(options_.token_file));
  ASSIGN_OR_RETURN(std::string ca, ReadAuthority(options_.ca_file));
  const std::string url = options_.server + path;
  const absl::StatusOr<HttpReply> reply =
      HttpClient({std::move(ca)})
          .Send({method, url, "Bearer " + token, body.is_null() ? "" : Serialize(body),
                 absl::ToChronoMilliseconds(deadline - absl::Now())});
  const std::string call = method + " " + url;
  if (reply.ok()) return Interpret(call, reply->status, reply->body);
  return absl::UnavailableError(
      absl::StrCat(call, ": ", reply.status().message(), "; check --api-server and --ca-file"));
}

}  // namespace gpupart::kube
