#include "gpupart/http/client.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <curl/curl.h>
#include <sys/mman.h>

#include <algorithm>

#include "gpupart/base/files.h"
#include "gpupart/base/install_paths.h"
#include "gpupart/base/shared_library.h"
#include "gpupart/base/text.h"
#include "gpupart/base/unique_fd.h"

namespace gpupart {
namespace {

constexpr size_t kMaxIdleConnections = 2;

// libcurl brings some thirty libraries with it, and most daemons never make a request. The system's
// own also knows where that system keeps its certificate authorities. RHEL 9 has version 7.76.
struct Curl {
  SharedLibrary library{"libcurl.so.4"};

  GPUPART_LOAD(curl_easy_cleanup);
  GPUPART_LOAD(curl_easy_getinfo);
  GPUPART_LOAD(curl_easy_init);
  GPUPART_LOAD(curl_easy_perform);
  GPUPART_LOAD(curl_easy_reset);
  GPUPART_LOAD(curl_easy_setopt);
  GPUPART_LOAD(curl_easy_strerror);
  GPUPART_LOAD(curl_global_init);
  GPUPART_LOAD(curl_slist_append);
  GPUPART_LOAD(curl_slist_free_all);
  GPUPART_LOAD(curl_url);
  GPUPART_LOAD(curl_url_cleanup);
  GPUPART_LOAD(curl_url_set);

  const CURLcode started =
      library.error().empty() ? curl_global_init(CURL_GLOBAL_DEFAULT) : CURLE_FAILED_INIT;
};

const Curl& LoadCurl() {
  static const Curl& curl = *new Curl;
  return curl;
}

// libcurl before 7.77 takes authorities only from a file.
absl::StatusOr<UniqueFd> FileInMemory(const std::string& text) {
  UniqueFd file(memfd_create("ca", MFD_CLOEXEC));
  if (write(file.get(), text.data(), text.size()) == static_cast<ssize_t>(text.size())) return file;
  return absl::UnavailableError(ErrnoError(errno, "hold the authority's certificate").message());
}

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

absl::Status HttpClient::CheckLibrary() {
  const std::string& error = LoadCurl().library.error();
  if (error.empty()) return absl::OkStatus();
  return Error(Reason::kBadConfiguration, "libcurl cannot be loaded (", error,
               "); install libcurl4, or on RHEL libcurl");
}

bool HttpClient::IsUrl(const std::string& text) {
  const Curl& api = LoadCurl();
  if (!api.library.error().empty()) return false;
  const std::unique_ptr<CURLU, void (*)(CURLU*)> parsed(api.curl_url(), api.curl_url_cleanup);
  return (absl::StartsWithIgnoreCase(text, "http://") ||
          absl::StartsWithIgnoreCase(text, "https://")) &&
         api.curl_url_set(parsed.get(), CURLUPART_URL, text.c_str(), 0) == CURLUE_OK;
}

absl::StatusOr<HttpReply> HttpClient::Send(const HttpRequest& request) {
  if (const absl::Status loaded = CheckLibrary(); !loaded.ok())
    return absl::UnavailableError(loaded.message());
  if (!absl::StartsWithIgnoreCase(request.url, "https://") &&
      !(options_.plain_http && absl::StartsWithIgnoreCase(request.url, "http://"))) {
    return absl::UnavailableError("the URL must start with https://");
  }
  const Curl& api = LoadCurl();
  Handle handle(nullptr, api.curl_easy_cleanup);
  std::string ca_path;
  {
    const MutexLock lock(mutex_);
    if (!options_.ca.empty()) {
      if (!ca_file_.valid()) {
        ASSIGN_OR_RETURN(ca_file_, FileInMemory(options_.ca));
      }
      ca_path = absl::StrCat("/proc/self/fd/", ca_file_.get());
    }
    if (!idle_.empty()) {
      handle = std::move(idle_.back());
      idle_.pop_back();
    }
  }
  if (!handle) handle.reset(api.curl_easy_init());
  if (!handle) return absl::UnavailableError(api.curl_easy_strerror(CURLE_FAILED_INIT));
  CURL* curl = handle.get();

  // Some options decide who is trusted, so nothing is sent unless each has taken.
  CURLcode code = api.started;
  const auto set = [&](CURLoption option, auto value) {
    if (code == CURLE_OK) code = (api.curl_easy_setopt)(curl, option, value);
  };
  const auto set_pem = [&](CURLoption option, const std::string& pem) {
    curl_blob blob{const_cast<char*>(pem.data()), pem.size(), CURL_BLOB_COPY};
    if (!pem.empty()) set(option, &blob);
  };
  curl_slist* headers = api.curl_slist_append(nullptr, "Accept: application/json");
  if (!request.authorization.empty())
    headers = api.curl_slist_append(headers, ("Authorization: " + request.authorization).c_str());
  if (!request.body.empty()) {
    headers = api.curl_slist_append(headers, "Content-Type: application/json");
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
  set(CURLOPT_SSLVERSION, static_cast<long>(CURL_SSLVERSION_TLSv1_2));
  if (!options_.proxy) set(CURLOPT_PROXY, "");
  if (!options_.ca.empty()) {
    set(CURLOPT_CAINFO, ca_path.c_str());
    set(CURLOPT_CAPATH, nullptr);
  }
  set_pem(CURLOPT_SSLCERT_BLOB, options_.certificate);
  set_pem(CURLOPT_SSLKEY_BLOB, options_.key);
  if (code == CURLE_OK) code = api.curl_easy_perform(curl);
  (api.curl_easy_getinfo)(curl, CURLINFO_RESPONSE_CODE, &reply.status);
  api.curl_easy_reset(curl);
  api.curl_slist_free_all(headers);

  if (code == CURLE_WRITE_ERROR)
    return absl::OutOfRangeError(absl::StrCat("more than ", kMaxReplyBytes >> 20, " MiB"));
  if (code != CURLE_OK) {
    return absl::Status(
        code == CURLE_PEER_FAILED_VERIFICATION ? absl::StatusCode::kUnauthenticated
                                               : absl::StatusCode::kUnavailable,
        Printable(*explanation != '\0' ? explanation : api.curl_easy_strerror(code)));
  }
  const MutexLock lock(mutex_);
  if (idle_.size() < kMaxIdleConnections) idle_.push_back(std::move(handle));
  return reply;
}

}  // namespace gpupart
