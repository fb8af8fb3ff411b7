#include "history_calls.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <google/protobuf/util/time_util.h>

#include <algorithm>
#include <iterator>

#include "gpupart/base/clock.h"
#include "gpupart/base/fields.h"
#include "gpupart/base/status.h"
#include "gpupart/base/text.h"
#include "gpupart/core/ledger.h"
#include "gpupart/core/receipts.h"
#include "gpupart/core/records.h"
#include "gpupart/host/known_parts.h"
#include "gpupart/host/usage.h"
#include "gpupart/host/verification.h"
#include "gpupart/store/event.h"
#include "gpupart/store/journal.h"
#include "gpupart/store/store.h"
#include "requests.h"
#include "responses.h"
#include "store/store.pb.h"

namespace gpupart {
namespace {

using google::protobuf::util::TimeUtil;

constexpr uint32_t kUsualPageSize = 100;
constexpr uint32_t kLargestPageSize = 1000;

absl::StatusOr<int64_t> MillisecondsOf(const char* field, const google::protobuf::Timestamp& time) {
  if (time.seconds() < TimeUtil::kTimestampMinSeconds ||
      time.seconds() > TimeUtil::kTimestampMaxSeconds || time.nanos() < 0 ||
      time.nanos() > 999'999'999) {
    return Error(Reason::kInvalidRequest, field, " is not a time; give seconds since 1970");
  }
  return std::max<int64_t>(TimeUtil::TimestampToMilliseconds(time), 0);
}

// Reads the page that the request asks for, and fills in what every paged response has.
template <typename Request, typename Response>
absl::StatusOr<std::vector<JournalEntry>> ReadPage(Store& store, const Request& request,
                                                   JournalQuery& query, Response& response) {
  ASSIGN_OR_RETURN(query.from_ms, MillisecondsOf("start_time", request.start_time()));
  if (request.has_end_time()) {
    ASSIGN_OR_RETURN(query.to_ms, MillisecondsOf("end_time", request.end_time()));
  }
  if (query.to_ms < query.from_ms)
    return Error(Reason::kInvalidRequest, "the period ends before it starts; swap the two times");
  const std::pair<std::string, std::string> token =
      absl::StrSplit(request.page_token(), absl::MaxSplits('.', 1));
  if (!request.page_token().empty() && !(absl::SimpleAtoi(token.first, &query.after.first) &&
                                         absl::SimpleAtoi(token.second, &query.after.second))) {
    return Error(Reason::kInvalidRequest, "page_token ", Quote(request.page_token()),
                 " is not one of this daemon's; pass next_page_token as it came");
  }
  const size_t size =
      request.page_size() == 0 ? kUsualPageSize : std::min(request.page_size(), kLargestPageSize);
  query.limit = static_cast<int>(size) + 1;
  ASSIGN_OR_RETURN(std::vector<JournalEntry> entries, store.Read(query));
  size_t taken = 0;
  for (size_t bytes = 0; taken < std::min(size, entries.size()) && bytes < kFullPageBytes; ++taken)
    bytes += entries[taken].body.size();
  if (entries.size() > taken) {
    entries.resize(taken);
    response.set_next_page_token(absl::StrCat(entries.back().start_ms, ".", entries.back().id));
  }
  if (query.from_ms < store.journal_since_ms())
    *response.mutable_complete_since() =
        TimeUtil::MillisecondsToTimestamp(store.journal_since_ms());
  return entries;
}

void DescribeEvidence(const std::vector<Evidence>& all,
                      google::protobuf::RepeatedPtrField<v1::Evidence>& list) {
  for (const Evidence& evidence : all) {
    v1::Evidence& out = *list.Add();
    *out.mutable_time() = TimeUtil::MillisecondsToTimestamp(evidence.unix_ms);
    out.set_name(evidence.name);
    out.set_result(static_cast<v1::EvidenceResult>(v1::EVIDENCE_RESULT_DONE +
                                                   static_cast<int>(evidence.result)));
    out.set_detail(Printable(evidence.detail));
    out.mutable_values()->insert(evidence.values.begin(), evidence.values.end());
  }
}

}  // namespace

absl::Status AnswerGetReceipt(const Services& services, const v1::GetReceiptRequest& request,
                              v1::GetReceiptResponse& response) {
  const std::string& id = request.allocation_id();
  RETURN_IF_ERROR(ValidateId(id));
  int64_t before_ms = kOpenEnded;
  if (request.has_created_before()) {
    ASSIGN_OR_RETURN(before_ms, MillisecondsOf("created_before", request.created_before()));
  }
  ASSIGN_OR_RETURN(const std::vector<Receipt> receipts,
                   ReadReceipts(services.store, id, before_ms));
  // What is stored may be about an earlier allocation with the id, and so about another tenant.
  const AllocationPtr live = services.ledger.Find(id);
  if (receipts.empty() || (live && live->created_unix_ms < before_ms &&
                           live->created_unix_ms > receipts[0].hand_over.created_unix_ms)) {
    return Error(Reason::kAllocationNotFound, "there is no receipt for ", Quote(id),
                 live ? ", which is not ready yet or is older than this host's records"
                      : "; see \"gpupartctl usage\" for the allocations on record");
  }
  *response.mutable_create_time() =
      TimeUtil::MillisecondsToTimestamp(receipts[0].hand_over.created_unix_ms);
  for (const Receipt& receipt : receipts) {
    v1::Receipt& out = *response.add_receipts();
    out.set_address(receipt.address.ToString());
    out.set_kind(DescribeKind(receipt.kind));
    out.set_uuid(receipt.part.uuid);
    out.set_serial_number(receipt.part.serial);
    *out.mutable_hand_over_time() = TimeUtil::MillisecondsToTimestamp(receipt.hand_over.unix_ms);
    if (!receipt.after.empty())
      *out.mutable_return_time() = TimeUtil::MillisecondsToTimestamp(receipt.after.front().unix_ms);
    out.set_verified(std::ranges::any_of(receipt.before, [](const Evidence& each) {
      return each.name == kBaselineEvidence && (each.result == Evidence::Result::kPassed ||
                                                each.result == Evidence::Result::kRestored);
    }));
    DescribeEvidence(receipt.before, *out.mutable_before());
    DescribeEvidence(receipt.after, *out.mutable_after());
  }
  return absl::OkStatus();
}

absl::Status AnswerGetDeviceHistory(const Services& services,
                                    const v1::GetDeviceHistoryRequest& request,
                                    v1::GetDeviceHistoryResponse& response) {
  RETURN_IF_ERROR(ValidateText("device", request.device()));
  ASSIGN_OR_RETURN(const std::vector<KnownPart> parts, services.parts.Find(request.device()));
  JournalQuery query;
  std::ranges::transform(parts, std::back_inserter(query.keys), &KnownPart::key);
  ASSIGN_OR_RETURN(const std::vector<JournalEntry> entries,
                   ReadPage(services.store, request, query, response));
  for (const JournalEntry& entry : entries) {
    ASSIGN_OR_RETURN(const Event event, (Decode<Event, wire::Event>(entry.body)));
    *response.add_events() = DescribeEvent(event);
  }
  return absl::OkStatus();
}

absl::Status AnswerListUsage(const Services& services, const v1::ListUsageRequest& request,
                             v1::ListUsageResponse& response) {
  RETURN_IF_ERROR(ValidateText("tenant", request.tenant()));
  JournalQuery query{{UsageKey(request.tenant())}};
  ASSIGN_OR_RETURN(const std::vector<JournalEntry> entries,
                   ReadPage(services.store, request, query, response));
  const int64_t to_ms = std::min(query.to_ms, UnixMilliseconds());
  for (const JournalEntry& entry : entries) {
    ASSIGN_OR_RETURN(const Usage usage, Decode<Usage>(entry.body));
    // What is still running has not reached a period in the future.
    if (query.from_ms > to_ms) continue;
    v1::UsageRecord& out = *response.add_records();
    out.set_allocation_id(usage.allocation_id);
    out.set_tenant(usage.tenant);
    out.mutable_labels()->insert(usage.labels.begin(), usage.labels.end());
    out.set_gpu_count(usage.gpu_count);
    *out.mutable_start_time() = TimeUtil::MillisecondsToTimestamp(usage.held.start_ms);
    if (usage.held.end_ms != kOpenEnded)
      *out.mutable_end_time() = TimeUtil::MillisecondsToTimestamp(usage.held.end_ms);
    out.set_model(Printable(usage.model));
    out.set_slice_type(Printable(usage.slice_type));
    const GpuHours hours = HoursOf(usage, query.from_ms, to_ms);
    out.set_gpu_hours(hours.sound);
    out.set_degraded_gpu_hours(hours.degraded);
  }
  return absl::OkStatus();
}

}  // namespace gpupart
