#include "gpupart/cli/json.h"

#include <google/protobuf/util/json_util.h>

#include <nlohmann/json.hpp>

#include "gpupart/base/text.h"
#include "gpupart/cli/errors.h"

namespace gpupart::cli {
namespace {

using Json = nlohmann::ordered_json;

std::string Dump(const Json& value, JsonLayout layout) {
  const int indent = layout == JsonLayout::kIndented ? 2 : -1;
  return value.dump(indent, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + "\n";
}

}  // namespace

absl::StatusOr<std::string> MessageJson(const google::protobuf::Message& message,
                                        JsonLayout layout) {
  google::protobuf::util::JsonPrintOptions options;
  options.always_print_primitive_fields = true;
  std::string text;
  const auto status = google::protobuf::util::MessageToJsonString(message, &text, options);
  const Json value = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!status.ok() || value.is_discarded()) {
    return Error(Reason::kInternal, "the daemon's answer has no JSON form: ", status.ToString());
  }
  return Dump(value, layout);
}

absl::Status ParseMessageJson(const std::string& text, google::protobuf::Message& message) {
  if (!Json::accept(text)) return UsageError("it is not JSON");
  const auto status = google::protobuf::util::JsonStringToMessage(text, &message);
  return status.ok() ? absl::OkStatus() : UsageError(Quote(status.message().ToString()));
}

std::string ErrorJson(const absl::Status& status) {
  Json value;
  value["error"]["code"] = absl::StatusCodeToString(status.code());
  value["error"]["reason"] = ReasonText(status);
  value["error"]["message"] = std::string(status.message());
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
