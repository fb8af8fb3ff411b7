#include "gpupart/core/notes.h"

#include <algorithm>
#include <stdexcept>

#include "gpupart/base/text.h"

namespace gpupart {

std::deque<Notes::Type>& Notes::Types() {
  static std::deque<Type> types;
  return types;
}

void Notes::WriteTo(google::protobuf::RepeatedPtrField<wire::Note>& notes) const {
  for (const auto& [type, value] : values_) {
    wire::Note& note = *notes.Add();
    note.set_type(type->name());
    note.set_body(type->encode(value));
  }
}

void Notes::ReadFrom(const google::protobuf::RepeatedPtrField<wire::Note>& notes) {
  for (const wire::Note& note : notes) {
    const auto type =
        std::ranges::find(Types(), note.type(), [](const Type& each) { return each.name(); });
    if (type == Types().end()) throw std::invalid_argument("unknown note " + Quote(note.type()));
    absl::StatusOr<std::any> value = type->decode(note.body());
    if (!value.ok()) throw std::invalid_argument(std::string(value.status().message()));
    values_[&*type] = *std::move(value);
  }
}

}  // namespace gpupart
