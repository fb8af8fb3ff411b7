#include "utilisation.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/strip.h>

#include <cmath>
#include <memory>
#include <stop_token>
#include <utility>

#include "gpupart/base/pause.h"
#include "gpupart/http/client.h"

namespace gpupart::dashboard {
namespace {

// max by (UUID) (DCGM_FI_DEV_GPU_UTIL): a GPU that has changed hands has two series for a while.
constexpr char kQuery[] = "/api/v1/query?query=max%20by%20(UUID)%20(DCGM_FI_DEV_GPU_UTIL)";
constexpr Milliseconds kInterval(10'000);
constexpr Milliseconds kPatience(10'000);
constexpr int kMaxDepth = 16;

// Its errors go to every browser, so they never hold the URL, which may have a password in it.
absl::StatusOr<Percentages> Ask(const std::string& url, const std::stop_token& stop) {
  const absl::StatusOr<HttpReply> reply = HttpClient({.proxy = true, .plain_http = true})
                                              .Send({.url = url, .limit = kPatience, .stop = stop});
  if (!reply.ok())
    return absl::UnavailableError(absl::StrCat("Prometheus did not answer (",
                                               reply.status().message(), "); check --prometheus"));
  if (reply->status != 200) {
    return absl::UnavailableError(absl::StrCat("Prometheus answered with HTTP status ",
                                               reply->status,
                                               "; check the path and password in --prometheus"));
  }
  return ParseUtilisation(reply->body);
}

}  // namespace

absl::StatusOr<std::string> UtilisationQueryUrl(const std::string& prometheus_url) {
  RETURN_IF_ERROR(HttpClient::CheckLibrary());
  if (!HttpClient::IsUrl(prometheus_url) ||
      prometheus_url.find_first_of("?#") != std::string::npos) {
    return Error(Reason::kInvalidRequest,
                 "--prometheus needs an http or https URL without a query, such as "
                 "http://localhost:9090");
  }
  return absl::StrCat(absl::StripSuffix(prometheus_url, "/"), kQuery);
}

absl::StatusOr<Percentages> ParseUtilisation(const std::string& answer) {
  const auto shallow = [](int depth, Json::parse_event_t, Json&) { return depth <= kMaxDepth; };
  Percentages percentages;
  try {
    const Json json = Json::parse(answer, shallow);
    for (const Json& sample : json.at("data").at("result").get_ref<const Json::array_t&>()) {
      const std::string uuid = sample.at("metric").value("UUID", "");
      double percent = 0;
      // DCGM gives a huge number where it has no reading.
      if (!uuid.empty() &&
          absl::SimpleAtod(sample.at("value").at(1).get<std::string>(), &percent) && percent >= 0 &&
          percent <= 100) {
        percentages[absl::AsciiStrToLower(uuid)] = static_cast<int>(std::lround(percent));
      }
    }
  } catch (const Json::exception&) {
    return absl::UnavailableError("the answer is not one of Prometheus's; check --prometheus");
  }
  return percentages;
}

UtilisationWatch::UtilisationWatch(std::string query_url)
    : thread_([this, url = std::move(query_url)](const std::stop_token& stop) {
        do {
          absl::StatusOr<Percentages> answer = Ask(url, stop);
          const MutexLock lock(mutex_);
          if (answer != latest_) changed_ = Clock::now();
          latest_ = std::move(answer);
        } while (Pause(kInterval, stop));
      }) {}

Json UtilisationWatch::Overview(Instant since) const {
  const MutexLock lock(mutex_);
  Json overview = {{"error", std::string(latest_.status().message())}};
  if (changed_ >= since) overview["percent"] = latest_.value_or(Percentages());
  return overview;
}

}  // namespace gpupart::dashboard
