#pragma once

#include <absl/status/statusor.h>

#include <optional>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>

#include "gpupart/base/pci_address.h"
#include "gpupart/base/status.h"

// Copies a plain struct to and from the protobuf message that has the same field names. The
// message is the format, and the compiler checks that the two agree.
namespace gpupart {

// A member that is an optional is written only if it has a value.
template <typename T>
const T* IfPresent(const T& value) {
  return &value;
}
template <typename T>
const T* IfPresent(const std::optional<T>& value) {
  return value ? &*value : nullptr;
}
template <typename T>
T& MadePresent(T& value) {
  return value;
}
template <typename T>
T& MadePresent(std::optional<T>& value) {
  return value.emplace();
}

// An enum keeps its number. A list that is optional is a message with the one field `items`, and a
// map is a list of messages with the fields `key` and `value`.
template <typename T, typename Field>
void WriteField(const T& value, Field& field);
// Throws std::invalid_argument on a value that cannot be read.
template <typename T, typename Field>
void ReadField(const Field& field, T& value);

// NOLINTBEGIN(bugprone-macro-parentheses)
#define GPUPART_WRITE_FIELD(name)                                  \
  if (const auto* present = IfPresent(name)) {                     \
    if constexpr (requires { to.mutable_##name(); }) {             \
      WriteField(*present, *to.mutable_##name());                  \
    } else {                                                       \
      to.set_##name(static_cast<decltype((to.name)())>(*present)); \
    }                                                              \
  }
#define GPUPART_READ_FIELD(name)                                        \
  if constexpr (requires { from.has_##name(); }) {                      \
    if (from.has_##name()) ReadField((from.name)(), MadePresent(name)); \
  } else {                                                              \
    ReadField((from.name)(), name);                                     \
  }
#define GPUPART_BINDING(name) , name##_member

// Repeats `action` for up to 16 arguments.
#define GPUPART_RESCAN_4(...) \
  GPUPART_RESCAN(GPUPART_RESCAN(GPUPART_RESCAN(GPUPART_RESCAN(__VA_ARGS__))))
#define GPUPART_RESCAN(...) __VA_ARGS__
#define GPUPART_PARENTHESES ()
#define GPUPART_NEXT() GPUPART_FIRST
#define GPUPART_FIRST(action, first, ...) \
  action(first) __VA_OPT__(GPUPART_NEXT GPUPART_PARENTHESES(action, __VA_ARGS__))
#define GPUPART_EACH(action, ...) \
  __VA_OPT__(GPUPART_RESCAN_4(    \
      GPUPART_RESCAN_4(GPUPART_RESCAN_4(GPUPART_RESCAN_4(GPUPART_FIRST(action, __VA_ARGS__))))))

// For a struct whose other members live only in memory.
#define GPUPART_SOME_FIELDS(...)                   \
  template <typename Target>                       \
  void WriteTo(Target& to) const {                 \
    GPUPART_EACH(GPUPART_WRITE_FIELD, __VA_ARGS__) \
  }                                                \
  template <typename Source>                       \
  void ReadFrom(const Source& from) {              \
    GPUPART_EACH(GPUPART_READ_FIELD, __VA_ARGS__)  \
  }

// For a struct whose `Base` is the message in its field `base`.
#define GPUPART_DERIVED_FIELDS(Base, base, ...)    \
  template <typename Target>                       \
  void WriteTo(Target& to) const {                 \
    Base::WriteTo(*to.mutable_##base());           \
    GPUPART_EACH(GPUPART_WRITE_FIELD, __VA_ARGS__) \
  }                                                \
  template <typename Source>                       \
  void ReadFrom(const Source& from) {              \
    Base::ReadFrom(from.base());                   \
    GPUPART_EACH(GPUPART_READ_FIELD, __VA_ARGS__)  \
  }

// Stands in a struct and lists all its members. It does not compile if one is left out.
#define GPUPART_FIELDS(first, ...)                                                             \
  GPUPART_SOME_FIELDS(first __VA_OPT__(, ) __VA_ARGS__)                                        \
  void ListsEveryMember() const {                                                              \
    [[maybe_unused]] const auto& [first##_member GPUPART_EACH(GPUPART_BINDING, __VA_ARGS__)] = \
        *this;                                                                                 \
  }
// NOLINTEND(bugprone-macro-parentheses)

template <typename Key, typename Value>
struct MapEntry {
  Key key;
  Value value;
  GPUPART_FIELDS(key, value)
};

template <typename T, typename Field>
void WriteField(const T& value, Field& field) {
  if constexpr (requires { value.WriteTo(field); }) {
    value.WriteTo(field);
  } else if constexpr (std::is_same_v<T, PciAddress>) {
    field = value.ToString();
  } else if constexpr (std::is_scalar_v<T> || std::is_same_v<T, std::string>) {
    field = static_cast<Field>(value);
  } else if constexpr (requires { field.mutable_items(); }) {
    WriteField(value, *field.mutable_items());
  } else if constexpr (requires { typename T::mapped_type; }) {
    for (const auto& [key, mapped] : value) {
      MapEntry<typename T::key_type, typename T::mapped_type>{key, mapped}.WriteTo(*field.Add());
    }
  } else {
    for (const auto& item : value) WriteField(item, *field.Add());
  }
}

template <typename T, typename Field>
void ReadField(const Field& field, T& value) {
  if constexpr (requires { value.ReadFrom(field); }) {
    value.ReadFrom(field);
  } else if constexpr (std::is_same_v<T, PciAddress>) {
    const absl::StatusOr<PciAddress> address = PciAddress::Parse(field);
    if (!address.ok()) throw std::invalid_argument(std::string(address.status().message()));
    value = *address;
  } else if constexpr (std::is_scalar_v<T> || std::is_same_v<T, std::string>) {
    value = static_cast<T>(field);
  } else if constexpr (requires { field.items(); }) {
    ReadField(field.items(), value);
  } else if constexpr (requires { typename T::mapped_type; }) {
    for (const auto& each : field) {
      MapEntry<typename T::key_type, typename T::mapped_type> entry{};
      entry.ReadFrom(each);
      value.emplace(std::move(entry.key), std::move(entry.value));
    }
  } else {
    for (const auto& each : field) {
      typename T::value_type item{};
      ReadField(each, item);
      value.insert(value.end(), std::move(item));
    }
  }
}

// The bytes of a struct that names its protobuf message as `Message`.
template <typename T, typename Message = typename T::Message>
std::string Encode(const T& value) {
  Message message;
  value.WriteTo(message);
  return message.SerializeAsString();
}

template <typename T, typename Message = typename T::Message>
absl::StatusOr<T> Decode(const std::string& bytes) {
  Message message;
  T value{};
  try {
    if (!message.ParseFromString(bytes)) throw std::invalid_argument("it is not such a message");
    value.ReadFrom(message);
  } catch (const std::invalid_argument& error) {
    return Error(Reason::kStateUnreadable, message.GetTypeName(), ": ", error.what());
  }
  return value;
}

}  // namespace gpupart
