#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <google/protobuf/util/time_util.h>

#include <map>

#include "gpupart/base/json.h"
#include "gpupart/base/status.h"
#include "gpupart/base/text.h"
#include "gpupart/cli/arguments.h"
#include "gpupart/cli/commands.h"
#include "gpupart/cli/console.h"
#include "gpupart/cli/session.h"
#include "gpupart/cli/table.h"
#include "gpupart/cli/wording.h"
#include "gpupart/client/errors.h"

namespace gpupart::cli {
// The commands that read the host's records: receipts, a part's history, and usage.

namespace {

constexpr uint32_t kPageSize = 1000;

google::protobuf::Timestamp TimestampOf(absl::Time time) {
  return google::protobuf::util::TimeUtil::MillisecondsToTimestamp(absl::ToUnixMillis(time));
}

// Every page as one response.
template <typename Request>
absl::StatusOr<ResponseTo<Request>> ReadAllPages(const Arguments& arguments, Session& session,
                                                 Request request) {
  if (arguments.from) *request.mutable_start_time() = TimestampOf(*arguments.from);
  if (arguments.to) *request.mutable_end_time() = TimestampOf(*arguments.to);
  request.set_page_size(kPageSize);
  ResponseTo<Request> all;
  do {
    ASSIGN_OR_RETURN(const auto page, session.Read(request));
    all.MergeFrom(page);
    request.set_page_token(page.next_page_token());
  } while (!request.page_token().empty());
  all.clear_next_page_token();
  if (all.has_complete_since())
    session.console().Note("note: the records of this host are complete only from " +
                           TimeWords(all.complete_since()));
  return all;
}

void AddEvidence(Table& table, const char* side,
                 const google::protobuf::RepeatedPtrField<v1::Evidence>& all) {
  for (const v1::Evidence& evidence : all) {
    const std::map<std::string, std::string> sorted(evidence.values().begin(),
                                                    evidence.values().end());
    const std::string values = absl::StrJoin(sorted, ", ", absl::PairFormatter(" "));
    table.AddRow({side, TimeWords(evidence.time()), evidence.name(), Words(evidence.result()),
                  absl::StrCat(evidence.detail(),
                               evidence.detail().empty() || values.empty() ? "" : ": ", values)});
  }
}

// A spreadsheet runs a cell that starts like a formula, and turns one like 007 or 1-2 into a number
// or a date. A leading apostrophe keeps it text.
std::string CsvText(const std::string& text) {
  const absl::string_view start = absl::StripLeadingAsciiWhitespace(text);
  const bool is_plain = start.empty() || absl::ascii_isalpha(start.front()) ||
                        static_cast<unsigned char>(start.front()) >= 0x80;
  return absl::StrCat("\"", is_plain ? "" : "'",
                      absl::StrReplaceAll(Printable(text), {{"\"", "\"\""}}), "\"");
}

// `host` gets a column unless it is empty.
std::string UsageCsv(const v1::ListUsageResponse& usage, const std::string& host) {
  std::string csv =
      absl::StrCat("allocation_id,tenant,model,slice_type,gpu_count,start_time,end_time,",
                   "gpu_hours,degraded_gpu_hours,labels", host.empty() ? "" : ",host", "\n");
  for (const v1::UsageRecord& record : usage.records()) {
    const Json labels =
        std::map<std::string, std::string>(record.labels().begin(), record.labels().end());
    absl::StrAppendFormat(
        &csv, "%s,%s,%s,%s,%g,%s,%s,%.6f,%.6f,\"%s\"%s\n", CsvText(record.allocation_id()),
        CsvText(record.tenant()), CsvText(record.model()), CsvText(record.slice_type()),
        record.gpu_count(), TimeWords(record.start_time()),
        record.has_end_time() ? TimeWords(record.end_time()) : "", record.gpu_hours(),
        record.degraded_gpu_hours(), absl::StrReplaceAll(labels.dump(), {{"\"", "\"\""}}),
        host.empty() ? "" : "," + CsvText(host));
  }
  return csv;
}

}  // namespace

Outcome RunReceipt(const Arguments& arguments, Session& session) {
  auto request = About<v1::GetReceiptRequest>(arguments.allocation_id);
  if (arguments.to) *request.mutable_created_before() = TimestampOf(*arguments.to);
  ASSIGN_OR_RETURN(const auto response, session.Read(request));
  std::string text = absl::StrCat("Receipt for ", arguments.allocation_id, ", made ",
                                  TimeWords(response.create_time()), "\n");
  for (const v1::Receipt& receipt : response.receipts()) {
    Table device;
    device.AddField(Words(receipt.kind()), receipt.address());
    device.AddField("UUID", receipt.uuid());
    device.AddField("Serial number", receipt.serial_number());
    device.AddField("Handed over",
                    absl::StrCat(TimeWords(receipt.hand_over_time()),
                                 receipt.verified() ? ", verified" : ", not verified"));
    device.AddField("Returned", receipt.has_return_time() ? TimeWords(receipt.return_time()) : "");
    Table evidence({"WHEN", "TIME", "WHAT", "RESULT", "DETAIL"});
    AddEvidence(evidence, "before", receipt.before());
    AddEvidence(evidence, "after", receipt.after());
    text += device.RenderSection() + evidence.RenderSection();
  }
  return session.Reply(response, text);
}

Outcome RunHistory(const Arguments& arguments, Session& session) {
  v1::GetDeviceHistoryRequest request;
  request.set_device(arguments.gpu);
  ASSIGN_OR_RETURN(const auto response, ReadAllPages(arguments, session, request));
  Table table({"TIME", "EVENT", "ALLOCATION", "TENANT", "MESSAGE"});
  for (const v1::Event& event : response.events())
    table.AddRow({TimeWords(event.time()), event.type(), event.allocation_id(), event.tenant(),
                  event.message()});
  return session.Reply(response,
                       response.events().empty() ? "No events in that time.\n" : table.Render());
}

Outcome RunUsage(const Arguments& arguments, Session& session) {
  if (arguments.csv && session.console().json()) return UsageError("give either --csv or --json");
  v1::ListUsageRequest request;
  request.set_tenant(arguments.tenant);
  ASSIGN_OR_RETURN(const auto response, ReadAllPages(arguments, session, request));
  if (arguments.csv)
    return session.Reply(
        response,
        UsageCsv(response, arguments.hosts_file.empty() ? "" : session.endpoint().ToString()));
  const auto hours = [](double value) { return absl::StrFormat("%.3f", value); };
  Table table({"ALLOCATION", "TENANT", "GPUS", "START", "END", "GPU-HOURS", "DEGRADED", "LABELS"});
  double sound = 0;
  double degraded = 0;
  for (const v1::UsageRecord& record : response.records()) {
    table.AddRow({record.allocation_id(), record.tenant(), absl::StrCat(record.gpu_count()),
                  TimeWords(record.start_time()),
                  record.has_end_time() ? TimeWords(record.end_time()) : "",
                  hours(record.gpu_hours()), hours(record.degraded_gpu_hours()),
                  LabelWords(record.labels())});
    sound += record.gpu_hours();
    degraded += record.degraded_gpu_hours();
  }
  return session.Reply(
      response, response.records().empty()
                    ? "No usage in that time.\n"
                    : absl::StrCat(table.Render(), "\nIn all: ", hours(sound), " GPU-hours, and ",
                                   hours(degraded), " more while degraded.\n"));
}

}  // namespace gpupart::cli
