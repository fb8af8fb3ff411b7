#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <absl/strings/string_view.h>

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <tuple>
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
  ErrorDetails details;
  GPUPART_FIELDS(reason, message, details)

  static Failure From(const absl::Status& error) {
    return {ReasonOf(error), std::string(error.message()), DetailsOf(error)};
  }
  absl::Status ToStatus() const { return WithDetails(MakeError(reason, message), details); }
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
  Reuse reuse = Reuse::kAny;
  // Whether a call that gave way is begun again, for as long as the limit allows.
  bool resumes = true;
};

// The arguments of a call of `function` in a helper. GPUPART_HELPER_CALL defines it.
template <auto function>
struct HelperCall;

template <typename Result, typename... Parameters>
std::tuple<std::decay_t<Parameters>...> ArgumentsOf(Result (*)(Kernel&, Parameters...));
template <typename Result, typename... Parameters>
std::tuple<std::decay_t<Parameters>...> ArgumentsOf(Result (*)(Parameters...));

// Lets Helpers run `function`. Its parameters, other than a Kernel that comes first, travel in the
// named fields of the protobuf message `Wire`, and a value that it returns in the field `result`.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define GPUPART_HELPER_CALL(function, Wire, ...)     \
  template <>                                        \
  struct HelperCall<function> {                      \
    using Message = Wire;                            \
    static constexpr char kName[] = #function;       \
    void WriteTo(auto& to) const {                   \
      const auto& [__VA_ARGS__] = arguments;         \
      GPUPART_EACH(GPUPART_WRITE_FIELD, __VA_ARGS__) \
    }                                                \
    void ReadFrom(const auto& from) {                \
      auto& [__VA_ARGS__] = arguments;               \
      GPUPART_EACH(GPUPART_READ_FIELD, __VA_ARGS__)  \
    }                                                \
    decltype(ArgumentsOf(function)) arguments;       \
  }
// NOLINTEND(bugprone-macro-parentheses)

// Runs calls that can block for ever in helper processes, each under a time limit and with the
// locks of what it acts on. The helper program is linked with the same code, and so knows each call
// that the daemon can make. Thread-safe.
class Helpers {
 public:
  static absl::StatusOr<std::unique_ptr<Helpers>> Start(HelperCommand command,
                                                        const std::string& lock_folder,
                                                        Milliseconds device_limit);

  Milliseconds device_limit() const { return device_limit_; }
  const HelperLocks& locks() const { return locks_; }
  std::function<void()> ExpectBurst() { return client_->ExpectBurst(); }

  // Has the lock of each device, and the limit for devices.
  Job DeviceJob(absl::string_view doing, const std::vector<PciAddress>& devices,
                const Hold* hold = nullptr) const;
  // Whether a helper, perhaps an earlier daemon's, has the device's lock.
  bool IsBusy(const PciAddress& device) const { return locks_.IsTaken(device.ToString()); }
  // Whether others have every lock of one of the job's lists.
  bool WouldWait(const Job& job) const;
  absl::Status WaitUntilIdle(const std::vector<PciAddress>& devices) const;

  // Returns the function's Status, or else a StatusOr of its value.
  template <auto function, typename... Arguments>
  auto Run(const Job& job, const Arguments&... arguments) {
    using Call = HelperCall<function>;
    using Result = decltype(Invoke<function>(std::declval<Kernel&>(), {}));
    const absl::StatusOr<std::string> bytes =
        Send(job, kName<function>, Encode(Call{{arguments...}}));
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

  template <auto function>
  static auto Invoke(Kernel& kernel, const HelperCall<function>& call) {
    const auto invoke = [&](const auto&... arguments) {
      if constexpr (requires { function(arguments...); }) {
        return function(arguments...);
      } else {
        return function(kernel, arguments...);
      }
    };
    auto result = std::apply(invoke, call.arguments);
    if constexpr (requires { result.ok(); }) {
      return result;
    } else {
      return absl::StatusOr<decltype(result)>(std::move(result));
    }
  }

  using Handler = absl::StatusOr<std::string> (*)(Kernel&, const std::string&);
  static std::map<std::string, Handler>& Handlers();

  template <auto function>
  static absl::StatusOr<std::string> Handle(Kernel& kernel, const std::string& bytes) {
    using Call = HelperCall<function>;
    ASSIGN_OR_RETURN(const Call call, Decode<Call>(bytes));
    auto result = Invoke(kernel, call);
    if constexpr (std::is_same_v<decltype(result), absl::Status>) {
      RETURN_IF_ERROR(result);
      return "";
    } else {
      RETURN_IF_ERROR(result.status());
      using Value = Answer<typename decltype(result)::value_type>;
      return Encode<Value, typename Call::Message>({*std::move(result)});
    }
  }

  // Adds the function to Handlers() before main starts.
  template <auto function>
  static inline const std::string& kName =
      Handlers().emplace(HelperCall<function>::kName, &Handle<function>).first->first;

  Helpers(const std::string& lock_folder, Milliseconds device_limit,
          std::unique_ptr<HelperClient> client)
      : locks_(lock_folder), device_limit_(device_limit), client_(std::move(client)) {}
  absl::StatusOr<std::string> Send(const Job& job, const std::string& function, std::string call);

  const HelperLocks locks_;
  const Milliseconds device_limit_;
  const std::unique_ptr<HelperClient> client_;
};

}  // namespace gpupart
