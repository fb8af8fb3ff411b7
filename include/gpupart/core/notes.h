#pragma once

#include <absl/status/statusor.h>

#include <any>
#include <deque>
#include <map>
#include <string>
#include <utility>

#include "core/records.pb.h"
#include "gpupart/base/fields.h"
#include "gpupart/base/status.h"

namespace gpupart {

// What the resources remember about a function, a unit or a record: at most one value of each type.
// A type is a struct with GPUPART_FIELDS that names its protobuf message as `Message`. The core
// copies and stores the values, and never looks inside.
class Notes {
 public:
  // Null if there is none.
  template <typename T>
  const T* Find() const {
    const auto found = values_.find(&kType<T>);
    return found == values_.end() ? nullptr : std::any_cast<T>(&found->second);
  }
  // A blank one if there is none.
  template <typename T>
  const T& Get() const {
    static const T blank{};
    const T* value = Find<T>();
    return value != nullptr ? *value : blank;
  }
  // Adds a blank one if there is none.
  template <typename T>
  T& Edit() {
    return std::any_cast<T&>(values_.try_emplace(&kType<T>, std::in_place_type<T>).first->second);
  }
  template <typename T>
  bool Erase() {
    return values_.erase(&kType<T>) > 0;
  }

  void WriteTo(google::protobuf::RepeatedPtrField<wire::Note>& notes) const;
  // Throws std::invalid_argument on a note that no code of this program uses.
  void ReadFrom(const google::protobuf::RepeatedPtrField<wire::Note>& notes);

 private:
  struct Type {
    std::string (*name)();
    std::string (*encode)(const std::any&);
    absl::StatusOr<std::any> (*decode)(const std::string&);
  };
  static std::deque<Type>& Types();

  // Is added to Types() before main starts.
  template <typename T>
  static inline const Type& kType = Types().emplace_back(Type{
      [] { return std::string(T::Message::descriptor()->full_name()); },
      [](const std::any& value) { return Encode(std::any_cast<const T&>(value)); },
      [](const std::string& bytes) -> absl::StatusOr<std::any> {
        ASSIGN_OR_RETURN(T value, Decode<T>(bytes));
        return absl::StatusOr<std::any>(absl::in_place, std::move(value));
      }});

  std::map<const Type*, std::any> values_;
};

}  // namespace gpupart
