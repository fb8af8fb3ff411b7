#include "gpupart/helper/helpers.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <chrono>
#include <map>

#include "gpupart/base/files.h"
#include "gpupart/base/text.h"
#include "helper/helper.pb.h"

namespace gpupart {

absl::StatusOr<std::unique_ptr<Helpers>> Helpers::Start(HelperCommand command,
                                                        const std::string& lock_folder,
                                                        Milliseconds device_limit) {
  RETURN_IF_ERROR(MakeDirectories(lock_folder, 0700));
  ASSIGN_OR_RETURN(std::unique_ptr<HelperClient> client, HelperClient::Start(std::move(command)));
  return std::unique_ptr<Helpers>(new Helpers(lock_folder, device_limit, std::move(client)));
}

Job Helpers::DeviceJob(absl::string_view doing, const std::vector<PciAddress>& devices,
                       const Hold* hold) const {
  Job job{.what = absl::StrCat(doing, " ", JoinAddresses(devices)),
          .limit = device_limit_,
          .hold = hold};
  for (const PciAddress& device : devices) job.locks.push_back({device.ToString()});
  return job;
}

bool Helpers::WouldWait(const Job& job) const {
  return std::ranges::any_of(job.locks, [&](const std::vector<std::string>& names) {
    return std::ranges::all_of(names,
                               [&](const std::string& name) { return locks_.IsTaken(name); });
  });
}

absl::Status Helpers::WaitUntilIdle(const std::vector<PciAddress>& devices) const {
  const Instant deadline = Clock::now() + device_limit_;
  for (const PciAddress& device : devices) {
    if (!IsBusy(device)) continue;
    const absl::Status status = locks_.TakeAny({device.ToString()}, deadline).status();
    if (!status.ok()) return Error(ReasonOf(status), device, ": ", status);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> Helpers::Send(const Job& job, const std::string& function,
                                          std::string call) {
  const auto explain = [&](const absl::Status& status) {
    const Reason reason =
        FailedLooks::Note(ErrnoOf(status)) ? Reason::kDriverUnavailable : ReasonOf(status);
    return Error(reason == Reason::kHardwareHung ? job.overdue : reason, job.what, ": ", status);
  };

  // The locks are taken here and travel with the request, so there is no moment at which a request
  // is under way and the next daemon could find them free.
  Hold locks;
  const Instant lock_deadline = Clock::now() + job.limit;
  for (size_t index = 0; index < job.locks.size() + (job.take_turn ? 1 : 0); ++index) {
    absl::StatusOr<UniqueFd> lock = index < job.locks.size()
                                        ? locks_.TakeAny(job.locks[index], lock_deadline)
                                        : job.take_turn();
    if (!lock.ok()) return explain(lock.status());
    locks.push_back(*std::move(lock));
  }
  std::vector<int> keep_open;
  for (const UniqueFd& lock : locks) keep_open.push_back(lock.get());
  if (job.hold != nullptr) {
    for (const UniqueFd& held : *job.hold) keep_open.push_back(held.get());
  }

  wire::HelperRequest request;
  request.set_type(function);
  request.set_call(std::move(call));
  const Instant deadline = Clock::now() + job.limit;
  wire::HelperReply reply;
  for (Milliseconds left = job.limit;;) {
    const absl::StatusOr<std::string> bytes =
        client_->Call(request.SerializeAsString(), keep_open, left, job.reuse);
    if (!bytes.ok()) return explain(bytes.status());
    if (!reply.ParseFromString(*bytes))
      return explain(Error(Reason::kInternal, "its helper process died"));
    if (!reply.gave_way()) break;
    left = std::chrono::ceil<Milliseconds>(deadline - Clock::now());
    if (!job.resumes || left <= Milliseconds(0))
      return explain(Error(Reason::kHardwareHung, "no answer in time"));
  }
  if (!reply.has_failure()) return reply.answer();
  Failure failure;
  failure.ReadFrom(reply.failure());
  return failure.ToStatus();
}

std::map<std::string, Helpers::Handler>& Helpers::Handlers() {
  static std::map<std::string, Handler> handlers;
  return handlers;
}

void Helpers::Serve(Kernel& kernel) {
  ServeHelperCalls([&](const std::string& bytes) {
    const FailedLooks looks;
    wire::HelperRequest request;
    absl::StatusOr<std::string> answer =
        request.ParseFromString(bytes) && Handlers().contains(request.type())
            ? Handlers().at(request.type())(kernel, request.call())
            : Error(Reason::kInternal, "the helper does not know the call ", Quote(request.type()));
    if (!looks.status().ok()) answer = looks.status();

    wire::HelperReply reply;
    if (answer.ok()) {
      reply.set_answer(*answer);
    } else {
      Failure::From(answer.status()).WriteTo(*reply.mutable_failure());
    }
    return reply.SerializeAsString();
  });
}

void Helpers::GiveWay() {
  wire::HelperReply reply;
  reply.set_gave_way(true);
  EndHelperProcess(reply.SerializeAsString());
}

}  // namespace gpupart
