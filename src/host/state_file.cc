// The migration from format 3, whose records were JSON. It uses only the protobuf messages, whose
// fields never change, and none of the structs that may.
#include "gpupart/host/state_file.h"

#include <absl/strings/ascii.h>
#include <google/protobuf/descriptor.h>
#include <google/protobuf/util/json_util.h>

#include <algorithm>
#include <map>
#include <stdexcept>

#include "core/records.pb.h"
#include "gpupart/base/json.h"
#include "gpupart/base/status.h"
#include "gpupart/store/database.h"
#include "gpupart/store/schema.h"
#include "host/host.pb.h"
#include "resources/access/access.pb.h"
#include "resources/acs/acs.pb.h"
#include "resources/gpu/gpu.pb.h"
#include "resources/nic/nic.pb.h"
#include "resources/nvswitch/nvswitch.pb.h"
#include "resources/slice/slice.pb.h"
#include "resources/vfio/vfio.pb.h"
#include "store/store.pb.h"

namespace gpupart {
namespace {

using google::protobuf::FieldDescriptor;
using NoteList = google::protobuf::RepeatedPtrField<wire::Note>;

Json Reshaped(const Json& old, const google::protobuf::Descriptor& type);

Json ReshapedValue(const Json& old, const FieldDescriptor& field) {
  if (field.message_type() != nullptr)
    return Reshaped(old.is_array() ? Json{{"items", old}} : old, *field.message_type());
  if (field.enum_type() != nullptr) return absl::AsciiStrToUpper(old.get<std::string>());
  // Protobuf may read a bare number as a double, which cannot hold a GUID.
  return old.is_number() ? Json(old.dump()) : old;
}

// The members of `old` that the message has fields for, as protobuf spells them in JSON.
Json Reshaped(const Json& old, const google::protobuf::Descriptor& type) {
  Json shaped = Json::object();
  for (const auto& [name, value] : old.items()) {
    const FieldDescriptor* field = type.FindFieldByName(name);
    if (field == nullptr || value.is_null()) continue;
    if (!field->is_repeated()) {
      shaped[name] = ReshapedValue(value, *field);
      continue;
    }
    for (const auto& [key, item] : value.items()) {
      shaped[name].push_back(
          ReshapedValue(value.is_object() ? Json{{"key", key}, {"value", item}} : item, *field));
    }
  }
  return shaped;
}

template <typename Message>
Message Converted(const Json& old) {
  Message message;
  const auto status = google::protobuf::util::JsonStringToMessage(
      Reshaped(old, *Message::descriptor()).dump(), &message);
  if (!status.ok()) throw std::invalid_argument(status.ToString());
  return message;
}

template <typename Message>
void AddNote(NoteList& notes, const Json& old, bool wanted = true) {
  if (old.is_null() || !wanted) return;
  wire::Note& note = *notes.Add();
  note.set_type(Message::descriptor()->full_name());
  note.set_body(Converted<Message>(old).SerializeAsString());
}

// A note with the one field `name`.
template <typename Message>
void AddNote(NoteList& notes, const char* name, const Json& old) {
  AddNote<Message>(notes, Json{{name, old}}, !old.empty() && old != Json(""));
}

wire::UnitRecord ConvertedUnit(const Json& old, bool may_be_dirty) {
  auto unit = Converted<wire::UnitRecord>(old);
  for (int index = 0; index < unit.functions_size(); ++index) {
    const Json& host = old.at("functions").at(index).at("host");
    AddNote<wire::HostSetup>(*unit.mutable_functions(index)->mutable_notes(), host);
    AddNote<wire::GpuSettings>(*unit.mutable_functions(index)->mutable_notes(), host);
  }
  unit.set_dirty(may_be_dirty && std::ranges::any_of(unit.steps(), [](const std::string& step) {
                   return step == "reset" || step == "reset_on_host";
                 }));
  AddNote<wire::Pairing>(*unit.mutable_notes(), "gpu", old.value("paired_gpu", Json()));
  AddNote<wire::AcsPorts>(*unit.mutable_notes(), "ports", old.value("acs_ports", Json()));
  AddNote<wire::SliceRecord>(*unit.mutable_notes(), old.value("slice", Json()));
  AddNote<wire::Membership>(*unit.mutable_notes(), old.value("membership", Json()));
  return unit;
}

// `place` is the old record itself, or its former place.
wire::Record ConvertedRecord(const Json& old, const Json& place, bool may_be_dirty) {
  auto record = Converted<wire::Record>(place);
  record.set_id(old.at("id").get<std::string>());
  for (int index = 0; index < record.units_size(); ++index)
    *record.mutable_units(index) = ConvertedUnit(place.at("units").at(index), may_be_dirty);
  AddNote<wire::PartitionNote>(*record.mutable_notes(), "id", place.at("partition_id"));

  const std::map<std::string, wire::Record::Extent> extents = {
      {"passthrough", wire::Record::WHOLE},
      {"fabric_only", wire::Record::RESERVATION},
      {"slice", wire::Record::PART},
      {"quarantine", !place.at("partition_id").is_null()             ? wire::Record::RESERVATION
                     : place.at("units").at(0).at("slice").is_null() ? wire::Record::WHOLE
                                                                     : wire::Record::PART}};
  record.set_extent(extents.at(old.at("kind").get<std::string>()));
  return record;
}

wire::Allocation ConvertedAllocation(const Json& old) {
  auto allocation = Converted<wire::Allocation>(old);
  *allocation.mutable_record() =
      ConvertedRecord(old, old, allocation.acknowledged() && !allocation.has_former());
  if (allocation.has_former())
    *allocation.mutable_former() = ConvertedRecord(old, old.at("former"), false);

  NoteList& terms = *allocation.mutable_terms();
  const Json& request = old.at("request");
  AddNote<wire::AllocationRequest>(terms, request);
  AddNote<wire::Owner>(terms, "uid", request.at("owner_uid"));
  if (old.at("used") == false) AddNote<wire::Ttl>(terms, "length_ms", request.at("ttl_ms"));
  AddNote<wire::Explanation>(terms, "text", old.at("explanation"));
  AddNote<wire::DomainLink>(terms, old.at("domain"));
  AddNote<wire::SeenInDomain>(terms, "name", old.at("seen_in_domain"));
  AddNote<wire::Containers>(terms, old, !old.at("containers").empty());
  return allocation;
}

wire::Quarantine ConvertedQuarantine(const Json& old) {
  wire::Quarantine quarantine;
  *quarantine.mutable_record() = ConvertedRecord(old, old, old.at("acknowledged") == true);
  *quarantine.mutable_cause() = Converted<wire::Condition>(old.at("conditions").at(0));
  if (old.at("former").is_null()) return quarantine;
  for (const Json& unit : old.at("former").at("units"))
    *quarantine.add_after_reset() = ConvertedUnit(unit, false);
  return quarantine;
}

// The tables' columns are a key and a body. Gives nothing for a note that is not JSON.
std::optional<Row> ConvertedRow(const std::string& table, const std::string& key,
                                const std::string& body) {
  const auto row = [](const auto& message, const std::string& id) {
    return Row{std::string(message.GetTypeName()), id, message.SerializeAsString()};
  };
  if (table == "json_records") {
    const Json old = Json::parse(body);
    return old.at("kind") == "quarantine" ? row(ConvertedQuarantine(old), key)
                                          : row(ConvertedAllocation(old), key);
  }
  if (table == "json_warm") {
    auto warm = Converted<wire::WarmUnit>(Json::parse(body));
    *warm.mutable_unit() = ConvertedUnit(Json::parse(body), false);
    return row(warm, key);
  }
  if (key == "cordons") return row(Converted<wire::Cordons>({{"cordons", Json::parse(body)}}), "");
  if (key == "gpus") return row(Converted<wire::GpuNotes>(Json::parse(body)), "");
  if (key == "health") return row(Converted<wire::HealthNotes>(Json::parse(body)), "");
  if (key == "foreign_partitions")
    return row(Converted<wire::ForeignPartitions>(Json::parse(body)), "");
  return std::nullopt;
}

absl::Status ConvertJsonTables(Database& database) try {
  for (const std::string table : {"json_records", "json_warm", "notes"}) {
    ASSIGN_OR_RETURN(const Database::Rows rows, database.Query("SELECT * FROM " + table));
    for (const std::vector<std::string>& old : rows) {
      if (const std::optional<Row> row = ConvertedRow(table, old[0], old[1]))
        RETURN_IF_ERROR(PutRow(database, *row));
    }
  }
  ASSIGN_OR_RETURN(const Database::Rows events,
                   database.Query("SELECT sequence, body FROM events"));
  for (const std::vector<std::string>& old : events) {
    const Database::Blob body{Converted<wire::Event>(Json::parse(old[1])).SerializeAsString()};
    RETURN_IF_ERROR(database.Run("UPDATE events SET body = ? WHERE sequence = ?", {body, old[0]}));
  }
  return absl::OkStatus();
} catch (const std::exception& error) {
  return Error(Reason::kStateUnreadable, error.what());
}

}  // namespace

absl::StatusOr<std::unique_ptr<Store>> OpenState(const std::string& state_dir,
                                                 const std::string& host_kind) {
  return Store::Open(state_dir, host_kind, SchemaMigrations(ConvertJsonTables));
}

}  // namespace gpupart
