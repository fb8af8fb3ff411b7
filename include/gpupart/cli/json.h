#pragma once

#include <cstdint>
#include <map>
#include <nlohmann/json.hpp>
#include <string>

#include "gpupart/base/pci_address.h"
#include "gpupart/base/status.h"

namespace google::protobuf {
class Message;
}

// Each text is ASCII, so it is safe on a terminal, and ends with a newline.
namespace gpupart::cli {

using OrderedJson = nlohmann::ordered_json;

enum class JsonLayout { kIndented, kOneLine };

std::string Dump(const OrderedJson& value, JsonLayout layout = JsonLayout::kIndented);

// Standard proto3 JSON, with default values included.
absl::StatusOr<OrderedJson> ToJson(const google::protobuf::Message& message);
absl::StatusOr<std::string> MessageJson(const google::protobuf::Message& message,
                                        JsonLayout layout = JsonLayout::kIndented);

// The reverse. A field that this program does not know is an error.
absl::Status ParseMessageJson(const std::string& text, google::protobuf::Message& message);

// {"code", "reason", "message"}, with "metadata" and "host" if the error has them.
OrderedJson DescribeError(const absl::Status& status);
// That as {"error": ...}, on one line.
std::string ErrorJson(const absl::Status& status);

}  // namespace gpupart::cli
