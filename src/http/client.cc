#include "gpupart/http/client.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <curl/curl.h>

#include <algorithm>

#include "gpupart/base/install_paths.h"
#include "gpupart/base/text.h"

namespace gpupart {
namespace {

constexpr size_t kMaxIdleConnections = 2;

size_t AppendToReply(char* data, size_t /*always_one*/, size_t count, void* target) {
  auto& body = *static_cast<std::string*>(target);
  if (body.size() + count > HttpClient::kMaxReplyBytes) return 0;
  body.append(data, count);
  return count;
}

int ShouldAbort(void* stop, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
  return static_cast<const std::stop_token*>(stop)->stop_requested() ? 1 : 0;
}

}  // namespace

bool HttpClient::IsUrl(const std::string& text) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> parsed(curl_url(), curl_url_cleanup);
  return (absl::StartsWithIgnoreCase(text, "http://") ||
          absl::StartsWithIgnoreCase(text, "https://")) &&
         curl_url_set(parsed.get(), CURLUPART_URL, text.c_str(), 0) == CURLUE_OK;
}

absl::StatusOr<HttpReply> HttpClient::Send(const HttpRequest& request) {
  static const CURLcode kStarted = curl_global_init(CURL_GLOBAL_DEFAULT);
  Handle handle(nullptr, curl_easy_cleanup);
  if (const MutexLock lock(mutex_); !idle_.empty()) {
    handle = std::move(idle_.back());
    idle_.pop_back();
  }
  if (!handle) handle.reset(curl_easy_init());
  if (!handle) return absl::UnavailableError(curl_easy_strerror(CURLE_FAILED_INIT));
  CURL* curl = handle.get();

  // Some options decide who is trusted, so nothing is sent unless each has taken.
  CURLcode code = kStarted;
  const auto set = [&](CURLoption option, auto value) {
    if (code == CURLE_OK) code = curl_easy_setopt(curl, option, value);
  };
  const auto set_pem = [&](CURLoption option, const std::string& pem) {
    curl_blob blob{const_cast<char*>(pem.data()), pem.size(), CURL_BLOB_COPY};
    if (!pem.empty()) set(option, &blob);
  };
  curl_slist* headers = curl_slist_append(nullptr, "Accept: application/json");
  if (!request.authorization.empty())
    headers = curl_slist_append(headers, ("Authorization: " + request.authorization).c_str());
  if (!request.body.empty()) {
    headers = curl_slist_append(headers, "Content-Type: application/json");
    set(CURLOPT_POSTFIELDS, request.body.c_str());
  }
  HttpReply reply;
  char explanation[CURL_ERROR_SIZE] = "";
  set(CURLOPT_ERRORBUFFER, explanation);
  set(CURLOPT_URL, request.url.c_str());
  set(CURLOPT_CUSTOMREQUEST, request.method.c_str());
  set(CURLOPT_HTTPHEADER, headers);
  set(CURLOPT_USERAGENT, ("gpupart/" + Version()).c_str());
  set(CURLOPT_ACCEPT_ENCODING, "gzip");
  set(CURLOPT_NOSIGNAL, 1L);
  // To libcurl, 0 would mean no limit.
  set(CURLOPT_TIMEOUT_MS, std::max<long>(1, request.limit.count()));
  set(CURLOPT_WRITEFUNCTION, AppendToReply);
  set(CURLOPT_WRITEDATA, &reply.body);
  set(CURLOPT_NOPROGRESS, 0L);
  set(CURLOPT_XFERINFOFUNCTION, ShouldAbort);
  set(CURLOPT_XFERINFODATA, &request.stop);
  set(CURLOPT_PROTOCOLS_STR, options_.plain_http ? "http,https" : "https");
  set(CURLOPT_SSLVERSION, static_cast<long>(CURL_SSLVERSION_TLSv1_2));
  if (!options_.proxy) set(CURLOPT_PROXY, "");
  if (!options_.ca.empty()) {
    set(CURLOPT_CAINFO, nullptr);
    set(CURLOPT_CAPATH, nullptr);
  }
  set_pem(CURLOPT_CAINFO_BLOB, options_.ca);
  set_pem(CURLOPT_SSLCERT_BLOB, options_.certificate);
  set_pem(CURLOPT_SSLKEY_BLOB, options_.key);
  if (code == CURLE_OK) code = curl_easy_perform(curl);
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &reply.status);
  curl_easy_reset(curl);
  curl_slist_free_all(headers);

  if (code == CURLE_WRITE_ERROR)
    return absl::OutOfRangeError(absl::StrCat("more than ", kMaxReplyBytes >> 20, " MiB"));
  if (code != CURLE_OK) {
    return absl::Status(code == CURLE_PEER_FAILED_VERIFICATION ? absl::StatusCode::kUnauthenticated
                                                               : absl::StatusCode::kUnavailable,
                        Printable(*explanation != '\0' ? explanation : curl_easy_strerror(code)));
  }
  const MutexLock lock(mutex_);
  if (idle_.size() < kMaxIdleConnections) idle_.push_back(std::move(handle));
  return reply;
}

}  // namespace gpupart
