#include "chaos/books.h"

#include <google/protobuf/util/time_util.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "gpupart/base/clock.h"

namespace gpupart::testing {
namespace {

using google::protobuf::util::TimeUtil;
using Records = std::vector<v1::UsageRecord>;

int64_t StartOf(const v1::UsageRecord& record) {
  return TimeUtil::TimestampToMilliseconds(record.start_time());
}
int64_t EndOf(const v1::UsageRecord& record) {
  return record.has_end_time() ? TimeUtil::TimestampToMilliseconds(record.end_time()) : INT64_MAX;
}

void ExpectWithin(int64_t time_ms, const Window& window) {
  EXPECT_GE(time_ms, window.from_ms);
  EXPECT_LE(time_ms, window.to_ms);
}

std::map<std::string, Records> UsageBySerial(const Client& client, int64_t from_ms) {
  std::map<std::string, Records> usage;
  std::string token;
  do {
    const auto page =
        client
            .Ask<v1::ListUsageResponse>(absl::StrCat("start_time {seconds: ", from_ms / 1000,
                                                     "} page_token: '", token, "'"))
            .value();
    for (const v1::UsageRecord& record : page.records())
      usage[record.labels().at("serial")].push_back(record);
    token = page.next_page_token();
  } while (!token.empty());
  return usage;
}

void Compare(const Stay& stay, Records records) {
  std::ranges::stable_sort(records, {}, StartOf);
  ASSERT_EQ(records.size(), stay.sizes.size());
  for (size_t index = 0; index < records.size(); ++index) {
    SCOPED_TRACE(records[index].ShortDebugString());
    EXPECT_EQ(records[index].tenant(), stay.tenant);
    EXPECT_DOUBLE_EQ(records[index].gpu_count(), stay.sizes[index].gpus);
    ExpectWithin(StartOf(records[index]), stay.sizes[index].began);
    if (index > 0) EXPECT_EQ(StartOf(records[index]), EndOf(records[index - 1]));
  }
  ExpectWithin(EndOf(records.back()), stay.ended.value_or(Window{INT64_MAX, INT64_MAX}));
}

}  // namespace

void Books::Count(const std::string& what) {
  const std::scoped_lock lock(mutex_);
  ++counts_[what];
  ++operations_;
}

int64_t Books::operations() const {
  const std::scoped_lock lock(mutex_);
  return operations_;
}

std::map<std::string, int64_t> Books::counts() const {
  const std::scoped_lock lock(mutex_);
  return counts_;
}

void Books::Promise(const std::vector<PciAddress>& devices) {
  const std::scoped_lock lock(mutex_);
  for (const PciAddress& device : devices)
    EXPECT_TRUE(promised_.insert(device).second) << "double allocation of " << device;
}

void Books::Withdraw(const std::vector<PciAddress>& devices) {
  const std::scoped_lock lock(mutex_);
  for (const PciAddress& device : devices) promised_.erase(device);
}

std::string Books::NextSerial() {
  const std::scoped_lock lock(mutex_);
  return absl::StrCat(++serials_);
}

void Books::Enter(const std::string& serial, const Stay& stay) {
  const std::scoped_lock lock(mutex_);
  stays_[serial] = stay;
}

int Books::Audit(const Client& client) {
  const std::scoped_lock lock(mutex_);
  int64_t from_ms = audited_until_ms_;
  for (const auto& [serial, stay] : stays_)
    from_ms = std::min(from_ms, stay.sizes.front().began.from_ms);
  std::map<std::string, Records> usage = UsageBySerial(client, std::max<int64_t>(from_ms - 1, 0));

  int compared = 0;
  for (const auto& [serial, stay] : stays_) {
    SCOPED_TRACE("the usage of serial " + serial);
    Compare(stay, usage[serial]);
    compared += stay.ended ? static_cast<int>(usage[serial].size()) : 0;
    usage.erase(serial);
  }
  for (const auto& [serial, records] : usage) {
    EXPECT_LE(EndOf(records.back()), audited_until_ms_)
        << "billed, but never had: " << records.back().ShortDebugString();
  }
  std::erase_if(stays_, [](const auto& entry) { return entry.second.ended.has_value(); });
  audited_until_ms_ = UnixMilliseconds();
  return compared;
}

}  // namespace gpupart::testing
