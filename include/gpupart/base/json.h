#pragma once

#include <nlohmann/json.hpp>
#include <string>

// Heavy: include it from source files only.
namespace gpupart {

using Json = nlohmann::json;

// Never throws on text that is not UTF-8.
inline std::string Serialize(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace gpupart
