#include "gpupart/cli/json.h"

#include <google/protobuf/util/json_util.h>

#include <nlohmann/json.hpp>

#include "gpupart/base/text.h"
#include "gpupart/cli/placement.h"
#include "gpupart/client/errors.h"

namespace gpupart::cli {
namespace {

using Json = nlohmann::ordered_json;

std::string Dump(const Json& value, JsonLayout layout) {
  const int indent = layout == JsonLayout::kIndented ? 2 : -1;
  return value.dump(indent, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + "\n";
}

absl::StatusOr<Json> ToJson(const google::protobuf::Message& message) {
  google::protobuf::util::JsonPrintOptions options;
  options.always_print_primitive_fields = true;
  std::string text;
  const auto status = google::protobuf::util::MessageToJsonString(message, &text, options);
  Json value = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!status.ok() || value.is_discarded()) {
    return Error(Reason::kInternal, "the daemon's answer has no JSON form: ", status.ToString());
  }
  return value;
}

}  // namespace

absl::StatusOr<std::string> MessageJson(const google::protobuf::Message& message,
                                        JsonLayout layout) {
  ASSIGN_OR_RETURN(const Json value, ToJson(message));
  return Dump(value, layout);
}

absl::StatusOr<std::string> PlacementJson(const Placement& placement) {
  ASSIGN_OR_RETURN(Json value, ToJson(placement.response));
  value["host"]["address"] = placement.address;
  value["host"]["name"] = placement.host_name;
  value["skippedHosts"] = placement.skipped;
  return Dump(value, JsonLayout::kIndented);
}

absl::Status ParseMessageJson(const std::string& text, google::protobuf::Message& message) {
  const auto status = google::protobuf::util::JsonStringToMessage(text, &message);
  return status.ok() ? absl::OkStatus() : UsageError(Quote(status.message().ToString()));
}

std::string ErrorJson(const absl::Status& status) {
  Json value;
  value["error"]["code"] = absl::StatusCodeToString(status.code());
  value["error"]["reason"] = ReasonText(status);
  value["error"]["message"] = std::string(status.message());
  if (!HostOf(status).empty()) value["error"]["host"]["address"] = HostOf(status);
  return Dump(value, JsonLayout::kOneLine);
}

std::string ModuleMapJson(const std::map<PciAddress, uint32_t>& module_ids) {
  Json map = Json::object();
  for (const auto& [address, module_id] : module_ids) map[address.ToString()] = module_id;
  Json value;
  value["fabric"]["module_map"] = map;
  return Dump(value, JsonLayout::kIndented);
}

}  // namespace gpupart::cli
