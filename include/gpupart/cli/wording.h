#pragma once

#include <absl/status/status.h>
#include <absl/strings/str_cat.h>

#include <string>
#include <vector>

#include "gpupart/v1/allocation.pb.h"
#include "gpupart/v1/host.pb.h"

// The API's values in words. Nothing here is made printable yet.
namespace gpupart::cli {

std::string EnumWords(const google::protobuf::EnumDescriptor& type, int number);

// FABRIC_STATE_WRONG_MODE as "wrong mode", and DEVICE_KIND_NVSWITCH as "NVSwitch". Empty if
// unspecified, and "unknown (9)" for a value that only a newer daemon knows.
template <typename Enum>
std::string Words(Enum value) {
  return EnumWords(*google::protobuf::GetEnumDescriptor<Enum>(), value);
}

// "12 GiB", or "9984 MiB" where that is exact. Empty for 0.
std::string MemoryWords(uint64_t mebibytes);

// Its model, or else its PCI ids.
std::string ModelWords(const v1::Device& device);

// "degraded (GPU_MISSING): ..."
std::string ConditionWords(const v1::Condition& condition);

// "pkey 0x0012" or "VLAN 100". Empty for none.
std::string NetworkWords(const v1::Network& network);

bool NeedsAttention(const v1::DeviceHealth& health);

// "faulty: ... (recommended action: ...)"
std::string HealthWords(const v1::DeviceHealth& health);

// " (recommended action: ...)", to end a sentence. Empty for none.
std::string ActionWords(const std::string& recommended_action);

// "a, b, c, d, e and 2 more"
std::string FirstFew(std::vector<std::string> names);

// "Host: NAME at ADDRESS", safe to print.
std::string HostHeading(const v1::Host& host, const std::string& address);

// "order=17, project=blue", in order of key.
std::string LabelWords(const google::protobuf::Map<std::string, std::string>& labels);

// The error's message, with the flags and commands that stand for the API's fields and calls.
std::string InCommandWords(const absl::Status& error);

// 2025-01-31T09:30:00Z
std::string TimeWords(const google::protobuf::Timestamp& time);

// An optional field: empty if absent.
inline std::string NumberIf(bool present, uint64_t number) {
  return present ? absl::StrCat(number) : "";
}

}  // namespace gpupart::cli
