#include "gpupart/cli/json.h"

#include <google/protobuf/util/json_util.h>

#include <nlohmann/json.hpp>

#include "gpupart/base/text.h"
#include "gpupart/cli/wording.h"
#include "gpupart/client/errors.h"

namespace gpupart::cli {

std::string Dump(const OrderedJson& value, JsonLayout layout) {
  const int indent = layout == JsonLayout::kIndented ? 2 : -1;
  return value.dump(indent, ' ', /*ensure_ascii=*/true, OrderedJson::error_handler_t::replace) +
         "\n";
}

absl::StatusOr<OrderedJson> ToJson(const google::protobuf::Message& message) {
  google::protobuf::util::JsonPrintOptions options;
  options.always_print_primitive_fields = true;
  std::string text;
  const auto status = google::protobuf::util::MessageToJsonString(message, &text, options);
  OrderedJson value = OrderedJson::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!status.ok() || value.is_discarded()) {
    return Error(Reason::kInternal, "the daemon's answer has no JSON form: ", status.ToString());
  }
  return value;
}

absl::StatusOr<std::string> MessageJson(const google::protobuf::Message& message,
                                        JsonLayout layout) {
  ASSIGN_OR_RETURN(const OrderedJson value, ToJson(message));
  return Dump(value, layout);
}

absl::Status ParseMessageJson(const std::string& text, google::protobuf::Message& message) {
  const auto status = google::protobuf::util::JsonStringToMessage(text, &message);
  return status.ok() ? absl::OkStatus() : UsageError(Quote(status.message().ToString()));
}

OrderedJson DescribeError(const absl::Status& status) {
  OrderedJson error = {{"code", absl::StatusCodeToString(status.code())},
                       {"reason", ReasonText(status)},
                       {"message", InCommandWords(status)}};
  for (const auto& [key, value] : DetailsOf(status)) error["metadata"][key] = value;
  if (!HostOf(status).empty()) error["host"]["address"] = HostOf(status);
  return error;
}

std::string ErrorJson(const absl::Status& status) {
  return Dump({{"error", DescribeError(status)}}, JsonLayout::kOneLine);
}

}  // namespace gpupart::cli
