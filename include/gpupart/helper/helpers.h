#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <absl/strings/string_view.h>

#include <functional>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "gpupart/base/clock.h"
#include "gpupart/base/fields.h"
#include "gpupart/base/pci_address.h"
#include "gpupart/base/status.h"
#include "gpupart/base/unique_fd.h"
#include "gpupart/helper/locks.h"
#include "gpupart/helper/process.h"

namespace gpupart {

// What a call acts on; see resources/kernel/kernel.h.
class Kernel;

// Open descriptors that keep others off some devices, for as long as any process has them.
using Hold = std::vector<UniqueFd>;

// An error in a form that a message can carry.
struct Failure {
  Reason reason = Reason::kInternal;
  std::string message;
  GPUPART_FIELDS(reason, message)

  static Failure From(const absl::Status& error) {
    return {ReasonOf(error), std::string(error.message())};
  }
  absl::Status ToStatus() const { return MakeError(reason, message); }
};

// How a call is to be run.
struct Job {
  // Starts the message of an error, as in "resetting 0000:3b:00.0: no answer within 90 s".
  std::string what;
  Milliseconds limit;
  // One lock of each list is taken.
  std::vector<std::vector<std::string>> locks;
  const Hold* hold = nullptr;
  // What it means when the limit passes.
  Reason overdue = Reason::kHardwareHung;
  // Waits for one more lock, after the others and outside the limit.
  std::function<absl::StatusOr<UniqueFd>()> take_turn;
  // For a library that may keep a device open until its process ends.
  bool needs_own_process = false;
  // Whether a call that gave way is begun again, for as long as the limit allows.
  bool resumes = true;
};

// Runs calls that can block for ever in helper processes, each under a time limit and with the
// locks of what it acts on. Thread-safe.
//
// A call is a struct with GPUPART_FIELDS, its protobuf message as `Message`, and a method
// `Run(Kernel&) const` that returns a Status or a StatusOr. The value of the latter travels in the
// message's field `result`. The helper program is linked with the same code, and so knows each call
// that the daemon can make.
class Helpers {
 public:
  static absl::StatusOr<std::unique_ptr<Helpers>> Start(HelperCommand command,
                                                        const std::string& lock_folder,
                                                        Milliseconds device_limit);

  Milliseconds device_limit() const { return device_limit_; }
  const HelperLocks& locks() const { return locks_; }

  // Has the lock of each device, and the limit for devices.
  Job DeviceJob(absl::string_view doing, const std::vector<PciAddress>& devices,
                const Hold* hold = nullptr) const;
  // Whether a helper, perhaps an earlier daemon's, has the device's lock.
  bool IsBusy(const PciAddress& device) const { return locks_.IsTaken(device.ToString()); }
  absl::Status WaitUntilIdle(const std::vector<PciAddress>& devices) const;

  template <typename Call>
  auto Run(const Job& job, const Call& call) {
    using Result = decltype(call.Run(std::declval<Kernel&>()));
    const absl::StatusOr<std::string> bytes = Send(job, kHandler<Call>, Encode(call));
    if constexpr (std::is_same_v<Result, absl::Status>) {
      return bytes.status();
    } else {
      if (!bytes.ok()) return Result(bytes.status());
      auto answer = Decode<Answer<typename Result::value_type>, typename Call::Message>(*bytes);
      return answer.ok() ? Result(std::move(answer->result)) : Result(answer.status());
    }
  }

  // The helper program's side. Returns when the daemon has gone.
  static void Serve(Kernel& kernel);
  // Ends the call that this helper process is running, and the process. For any of its threads.
  [[noreturn]] static void GiveWay();

 private:
  template <typename T>
  struct Answer {
    T result;
    GPUPART_FIELDS(result)
  };

  struct Handler {
    std::string (*type)();
    absl::StatusOr<std::string> (*run)(Kernel&, const std::string&);
  };
  static std::vector<Handler>& Handlers();

  template <typename Call>
  static absl::StatusOr<std::string> Handle(Kernel& kernel, const std::string& bytes) {
    ASSIGN_OR_RETURN(const Call call, Decode<Call>(bytes));
    auto result = call.Run(kernel);
    if constexpr (std::is_same_v<decltype(result), absl::Status>) {
      RETURN_IF_ERROR(result);
      return "";
    } else {
      RETURN_IF_ERROR(result.status());
      using Value = Answer<typename decltype(result)::value_type>;
      return Encode<Value, typename Call::Message>({*std::move(result)});
    }
  }

  // Is added to Handlers() before main starts.
  template <typename Call>
  static inline const Handler kHandler = Handlers().emplace_back(Handler{
      [] { return std::string(Call::Message::descriptor()->full_name()); }, &Handle<Call>});

  Helpers(const std::string& lock_folder, Milliseconds device_limit,
          std::unique_ptr<HelperClient> client);
  absl::StatusOr<std::string> Send(const Job& job, const Handler& handler, std::string call);

  const HelperLocks locks_;
  const Milliseconds device_limit_;
  const std::unique_ptr<HelperClient> client_;
};

}  // namespace gpupart
