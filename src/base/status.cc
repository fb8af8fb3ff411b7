#include "gpupart/base/status.h"

#include <absl/strings/cord.h>
#include <absl/strings/numbers.h>
#include <absl/strings/strip.h>

#include <system_error>

namespace gpupart {
namespace {

constexpr char kReasonPayload[] = "gpupart/reason";
constexpr char kErrnoPayload[] = "gpupart/errno";
constexpr char kDetailPayload[] = "gpupart/detail/";

struct ReasonInfo {
  Reason reason;
  const char* name;
  absl::StatusCode code;
};

#define GPUPART_REASON_INFO(reason, name, code) {Reason::reason, name, absl::StatusCode::code},
constexpr ReasonInfo kReasons[] = {GPUPART_REASONS(GPUPART_REASON_INFO)};

const ReasonInfo& InfoOf(Reason reason) { return kReasons[static_cast<size_t>(reason)]; }

}  // namespace

std::vector<Reason> AllReasons() {
  std::vector<Reason> reasons;
  for (const ReasonInfo& info : kReasons) reasons.push_back(info.reason);
  return reasons;
}

std::string ReasonName(Reason reason) { return InfoOf(reason).name; }

bool MayPass(Reason reason) {
  return absl::IsUnavailable(MakeError(reason, "")) || reason == Reason::kDeviceHeld ||
         reason == Reason::kModuleMapUnknown || reason == Reason::kFabricWrongMode ||
         reason == Reason::kFabricFailed || reason == Reason::kInternal;
}

absl::Status MakeError(Reason reason, absl::string_view message) {
  absl::Status status(InfoOf(reason).code, message);
  // The simulator's library has its own copy of Abseil. Only a short Cord may pass between two.
  status.SetPayload(kReasonPayload, absl::Cord(std::string(1, static_cast<char>(reason))));
  return status;
}

Reason ReasonOf(const absl::Status& status) {
  const auto payload = status.GetPayload(kReasonPayload);
  return payload ? static_cast<Reason>((*payload)[0]) : Reason::kInternal;
}

ErrorDetails DetailsOf(const absl::Status& status) {
  ErrorDetails details;
  status.ForEachPayload([&](absl::string_view name, const absl::Cord& value) {
    if (absl::ConsumePrefix(&name, kDetailPayload)) details.emplace(name, value);
  });
  return details;
}

absl::Status WithDetails(absl::Status status, const ErrorDetails& details) {
  for (const auto& [key, value] : details) {
    const std::string name = kDetailPayload + key;
    if (!value.empty() && !status.GetPayload(name)) status.SetPayload(name, absl::Cord(value));
  }
  return status;
}

absl::Status ErrnoError(int error_number, absl::string_view operation) {
  absl::Status status =
      Error(Reason::kInternal, operation, ": ", std::generic_category().message(error_number));
  status.SetPayload(kErrnoPayload, absl::Cord(absl::StrCat(error_number)));
  return status;
}

int ErrnoOf(const absl::Status& status) {
  const auto payload = status.GetPayload(kErrnoPayload);
  int number = 0;
  return payload && absl::SimpleAtoi(std::string(*payload), &number) ? number : 0;
}

}  // namespace gpupart
