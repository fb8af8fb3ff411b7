#include "host_service.h"

#include <absl/strings/str_cat.h>

#include <functional>
#include <random>

#include "google/rpc/error_details.pb.h"
#include "google/rpc/status.pb.h"
#include "gpupart/base/clock.h"
#include "gpupart/base/commit.h"
#include "gpupart/base/install_paths.h"
#include "gpupart/base/log.h"
#include "gpupart/base/parallel.h"
#include "gpupart/base/pci_address.h"
#include "gpupart/base/status.h"
#include "gpupart/base/text.h"
#include "gpupart/core/ledger.h"
#include "gpupart/core/records.h"
#include "gpupart/core/reports.h"
#include "gpupart/host/allocations.h"
#include "gpupart/host/domain_index.h"
#include "gpupart/host/domains.h"
#include "gpupart/host/host_status.h"
#include "gpupart/host/migration.h"
#include "gpupart/host/terms.h"
#include "gpupart/store/event.h"
#include "gpupart/v1/host_service.grpc.pb.h"
#include "history_calls.h"
#include "requests.h"
#include "responses.h"
#include "shared_work.h"

namespace gpupart {
namespace {

// The message travels twice in the trailers, and clients drop trailers over 8 KiB.
constexpr size_t kMaxErrorBytes = 1500;
constexpr size_t kMaxDetailBytes = 512;

std::string NewInstanceId() {
  std::random_device random;
  return absl::StrCat(absl::Hex(random(), absl::kZeroPad8), absl::Hex(random(), absl::kZeroPad8));
}

enum class Mode {
  kRead,
  kChange,
  // A change that may wait for a device. Its repeats share its work.
  kChangeOnce,
  // A change that makes an allocation. Its repeats wait for that in the ledger.
  kMake,
};

// A call that has been admitted.
struct Call {
  const char* rpc;
  // An allocation's id or a device's address; empty if it is about neither.
  const std::string& subject;
  const std::string& caller;
  std::function<bool()> caller_gone;
};

std::string SubjectOf(const v1::ImportAllocationRequest& request) { return IdOf(request); }
std::string SubjectOf(const v1::ResetDeviceRequest& request) { return request.address(); }
template <typename Request>
std::string SubjectOf(const Request& request) {
  if constexpr (requires { request.allocation_id(); }) return request.allocation_id();
  return "";
}

// For an error that names neither by itself.
template <typename Request>
ErrorDetails SubjectDetails(const Request& request, const std::string& subject) {
  if constexpr (requires { request.address(); }) {
    const absl::StatusOr<PciAddress> address = PciAddress::Parse(request.address());
    return address.ok() ? MentionOf(*address).details : ErrorDetails();
  }
  return {{"allocation_id", ValidateId(subject).ok() ? subject : ""}};
}

// Defines the method `Name`. The block that follows runs once the call is admitted. It has `call`,
// `request` and `response`, and returns a status.
#define GPUPART_RPC(Name, mode, lane)                                               \
  grpc::Status Name(grpc::ServerContext* context, const v1::Name##Request* request, \
                    v1::Name##Response* response) override {                        \
    return Serve(*context, #Name, Mode::mode, Lane::lane, *request, *response,      \
                 &HostService::Do##Name);                                           \
  }                                                                                 \
  absl::Status Do##Name([[maybe_unused]] const Call& call,                          \
                        [[maybe_unused]] const v1::Name##Request& request,          \
                        [[maybe_unused]] v1::Name##Response& response)

class HostService final : public v1::HostService::Service {
 public:
  HostService(const Services& services, Admission& admission, const ServerOptions& options,
              Reloading reloading)
      : to_(services), admission_(admission), options_(options), reloading_(std::move(reloading)) {}

  GPUPART_RPC(GetHost, kRead, kQuick) {
    v1::Host& host = *response.mutable_host() = DescribeHost(to_.observer.Status());
    host.set_name(Printable(options_.host_name));
    host.set_version(Version());
    host.set_commit(Commit());
    host.set_instance_id(instance_id_);
    host.set_simulated(options_.simulated);
    host.set_ready(to_.reconciler.Ready());
    *host.mutable_versions() = DescribeVersions(to_.observer.CurrentVersions());
    return absl::OkStatus();
  }

  GPUPART_RPC(CheckHost, kRead, kCheck) {
    for (const HostCheck& check : to_.checks.All()) *response.add_checks() = DescribeCheck(check);
    const std::shared_ptr<const LiveOptions> live = reloading_.live.Get();
    *response.add_checks() = DescribeCheck(CheckCertificates(*live));
    *response.add_checks() = DescribeCheck(CheckConfig(*live));
    return absl::OkStatus();
  }

  // It changes nothing, but is for admins only.
  GPUPART_RPC(GetDiagnostics, kChange, kQuick) {
    response.set_config(reloading_.live.Get()->shareable_config);
    for (std::string& line : RecentLogLines()) response.add_log_lines(std::move(line));
    return absl::OkStatus();
  }

  GPUPART_RPC(GetTopology, kRead, kQuick) {
    const HostStatus host = to_.observer.Status();
    response = DescribeTopology(host);
    if (!request.with_slice_menus()) return absl::OkStatus();
    for (const SliceMenu& menu : SliceMenus(host.SliceSupplyWith()))
      *response.add_slice_menus() = DescribeMenu(menu);
    return absl::OkStatus();
  }

  GPUPART_RPC(ListPartitions, kRead, kQuick) {
    const HostStatus host = to_.observer.Status();
    // An empty list would say that the host has no NVSwitch.
    if (host.partitions().empty()) RETURN_IF_ERROR(host.observed().fabric.value.status);
    response = DescribePartitions(host);
    return absl::OkStatus();
  }

  GPUPART_RPC(Allocate, kMake, kSlow) {
    ASSIGN_OR_RETURN(const AllocationRequest parsed, ParseRequest(request));
    if (request.validate_only()) {
      ASSIGN_OR_RETURN(const Previewed preview, to_.allocations.Preview(call.subject, parsed));
      DescribeChoice(*preview.host, preview.allocation, response);
      response.set_fit_score(FitScore(*preview.host, preview.allocation));
      return absl::OkStatus();
    }
    ASSIGN_OR_RETURN(const Allocation record,
                     to_.allocations.Allocate(call.subject, parsed, call.caller, call.caller_gone));
    DescribeChoice(to_.observer.Status(), record, response);
    return absl::OkStatus();
  }

  GPUPART_RPC(Release, kChange, kRelease) {
    ReleaseOptions options;
    if (request.has_generation()) options.generation = request.generation();
    if (request.detach_domains()) options.if_named = IfNamed::kDetach;
    ASSIGN_OR_RETURN(options.if_labels, ParseLabels(request.if_labels()));
    return End(call, request, response, options);
  }

  GPUPART_RPC(GetAllocation, kRead, kQuick) {
    ASSIGN_OR_RETURN(const AllocationPtr record, Find(request.allocation_id()));
    return AnswerWith(*record, response);
  }

  GPUPART_RPC(ListAllocations, kRead, kQuick) {
    return AnswerListAllocations(to_, request, response);
  }

  GPUPART_RPC(UpdateAllocation, kChangeOnce, kSlow) {
    ASSIGN_OR_RETURN(const AllocationUpdate update, ParseRequest(request));
    ASSIGN_OR_RETURN(const Allocation record,
                     gpupart::UpdateAllocation(to_.ledger, call.subject, update, call.caller));
    return AnswerWith(record, response);
  }

  GPUPART_RPC(Resize, kChangeOnce, kSlow) {
    ASSIGN_OR_RETURN(const ResizeOptions options, ParseRequest(request));
    if (request.validate_only()) {
      ASSIGN_OR_RETURN(const Previewed preview,
                       to_.allocations.PreviewResize(call.subject, options));
      DescribeChoice(*preview.host, preview.allocation, response);
      return absl::OkStatus();
    }
    ASSIGN_OR_RETURN(const Allocation record,
                     to_.allocations.Resize(call.subject, options, call.caller, call.caller_gone));
    DescribeChoice(to_.observer.Status(), record, response);
    return absl::OkStatus();
  }

  GPUPART_RPC(RenderGuest, kRead, kQuick) {
    ASSIGN_OR_RETURN(const AllocationPtr record, Find(request.allocation_id()));
    return Render(to_, *record, options_.guest, request, response);
  }

  GPUPART_RPC(AttachDomain, kChangeOnce, kSlow) {
    RETURN_IF_ERROR(ValidateId(request.allocation_id()));
    RETURN_IF_ERROR(ValidateText("domain", request.domain()));
    if (request.domain().empty()) return Invalid("domain is missing; give its name or UUID");
    ASSIGN_OR_RETURN(
        const Attached result,
        to_.domains.Attach(request.allocation_id(), request.domain(), request.release_on_undefine(),
                           ParseOptions(request.options()), call.caller));
    response.set_hot_plugged(result.hot_plugged);
    return AnswerWith(result.allocation, response);
  }

  GPUPART_RPC(DetachDomain, kChangeOnce, kSlow) {
    RETURN_IF_ERROR(ValidateId(request.allocation_id()));
    ASSIGN_OR_RETURN(const Detached result, to_.domains.Detach(call.subject, call.caller));
    for (const std::string& name : result.domains) response.add_domains(Printable(name));
    return AnswerWith(result.allocation, response);
  }

  GPUPART_RPC(CheckDomain, kRead, kQuick) {
    ASSIGN_OR_RETURN(*response.mutable_allocation_id(),
                     to_.domains.CheckStart(request.domain_xml()));
    return absl::OkStatus();
  }

  GPUPART_RPC(ExportAllocation, kRead, kSlow) {
    ASSIGN_OR_RETURN(const AllocationPtr record, Find(request.allocation_id()));
    ASSIGN_OR_RETURN(const MigrationTerms terms, to_.migrations.ExportTerms(*record));
    *response.mutable_plan() = DescribePlan(*record, terms);
    return absl::OkStatus();
  }

  GPUPART_RPC(ImportAllocation, kMake, kSlow) {
    ASSIGN_OR_RETURN(const Import import, ParseImport(request));
    ASSIGN_OR_RETURN(const Imported result,
                     to_.migrations.ImportAllocation(import, call.caller, call.caller_gone));
    DescribeChoice(to_.observer.Status(), result.allocation, response);
    response.set_domain_xml(result.domain_xml);
    return absl::OkStatus();
  }

  GPUPART_RPC(ActivatePartition, kMake, kSlow) { return Create(call, request, response); }

  GPUPART_RPC(DeactivatePartition, kChange, kRelease) {
    return End(call, request, response, {.only_extent = Record::Extent::kReservation});
  }

  GPUPART_RPC(Adopt, kMake, kSlow) { return Create(call, request, response); }

  GPUPART_RPC(Repair, kChangeOnce, kSlow) {
    RETURN_IF_ERROR(ValidateId(request.allocation_id()));
    ASSIGN_OR_RETURN(const std::vector<PciAddress> gpus, ParseAddresses(request.addresses()));
    ASSIGN_OR_RETURN(const Allocation record,
                     to_.allocations.Repair(request.allocation_id(), gpus, call.caller));
    return AnswerWith(record, response);
  }

  GPUPART_RPC(Cordon, kChange, kQuick) {
    RETURN_IF_ERROR(ValidateText("reason", request.reason()));
    ASSIGN_OR_RETURN(const auto gpu, ParseCordonTarget(request.address(), request.host()));
    return to_.maintenance.SetCordon(gpu, request.reason(), call.caller);
  }

  GPUPART_RPC(Uncordon, kChange, kQuick) {
    ASSIGN_OR_RETURN(const auto gpu, ParseCordonTarget(request.address(), request.host()));
    return to_.maintenance.LiftCordon(gpu, call.caller);
  }

  GPUPART_RPC(DrainHost, kChange, kCheck) {
    RETURN_IF_ERROR(ValidateText("reason", request.reason()));
    if (!request.validate_only())
      RETURN_IF_ERROR(to_.maintenance.EnsureHostCordon(request.reason(), call.caller));
    response = DescribeOccupants(to_);
    return absl::OkStatus();
  }

  GPUPART_RPC(ReloadConfig, kChange, kQuick) {
    RETURN_IF_ERROR(reloading_.reload(call.caller));
    const std::shared_ptr<const LiveOptions> live = reloading_.live.Get();
    for (const std::string& key : live->restart_keys) response.add_restart_keys(key);
    return absl::OkStatus();
  }

  GPUPART_RPC(ResetDevice, kChangeOnce, kSlow) {
    ASSIGN_OR_RETURN(const PciAddress address, PciAddress::Parse(request.address()));
    ASSIGN_OR_RETURN(const UnitRecord unit, to_.maintenance.ResetDevice(address, call.caller));
    const HostStatus host = to_.observer.Status();
    for (const FunctionRecord& function : unit.functions) {
      v1::Device& device = *response.add_devices() = DescribeDevice(host, function.address);
      device.set_reset_method(function.reset_method);
    }
    return absl::OkStatus();
  }

  GPUPART_RPC(AcceptBaseline, kChangeOnce, kSlow) {
    ASSIGN_OR_RETURN(const auto named, ParseCordonTarget(request.address(), request.host()));
    std::vector<PciAddress> devices;
    const auto parts = to_.parts.All();
    for (const KnownPart& part : *parts) {
      if (part.removed_unix_ms == 0) devices.push_back(part.address);
    }
    std::ranges::sort(devices);
    if (named) devices = {*named};
    std::vector<absl::Status> results(devices.size());
    InParallel(devices.size(), [&](size_t index) {
      results[index] = to_.maintenance.AcceptBaseline(devices[index], call.caller);
    });
    if (named) RETURN_IF_ERROR(results[0]);
    for (size_t index = 0; index < devices.size(); ++index) {
      if (results[index].ok()) {
        response.add_accepted_addresses(devices[index].ToString());
        continue;
      }
      auto& skipped = *response.add_skipped();
      skipped.set_address(devices[index].ToString());
      skipped.set_why(Printable(results[index].message()));
    }
    return absl::OkStatus();
  }

  GPUPART_RPC(GetReceipt, kRead, kQuick) { return AnswerGetReceipt(to_, request, response); }
  GPUPART_RPC(GetDeviceHistory, kRead, kQuick) {
    return AnswerGetDeviceHistory(to_, request, response);
  }
  GPUPART_RPC(ListUsage, kRead, kQuick) { return AnswerListUsage(to_, request, response); }

  GPUPART_RPC(ReportHealth, kChange, kQuick) {
    ASSIGN_OR_RETURN(const PciAddress gpu, TakeHealthReport(to_, request, call.caller));
    const v1::Device device = DescribeDevice(to_.observer.Status(), gpu);
    response.set_address(device.address());
    if (device.has_health()) *response.mutable_health() = device.health();
    return absl::OkStatus();
  }

  GPUPART_RPC(TrackContainer, kChangeOnce, kSlow) {
    RETURN_IF_ERROR(ValidateId(request.allocation_id()));
    ContainerStart start{.pid = request.pid(), .mig_uuid = request.mig_uuid()};
    if (request.has_create_unix_ms()) start.created_unix_ms = request.create_unix_ms();
    if (request.has_prepare_unix_ms()) start.prepared_unix_ms = request.prepare_unix_ms();
    return gpupart::TrackContainer(to_.ledger, to_.containers, request.allocation_id(), start);
  }

  grpc::Status WatchEvents(grpc::ServerContext* context, const v1::WatchEventsRequest* request,
                           grpc::ServerWriter<v1::WatchEventsResponse>* stream) override {
    return ToWire(admission_.Admit(*context, Access::kRead, Lane::kWatch, [&](const std::string&) {
      return StreamEvents(to_, admission_, *context, *request, *stream);
    }));
  }

 private:
  template <typename Request, typename Response, typename Method>
  grpc::Status Serve(const grpc::ServerContext& context, const char* rpc, Mode mode, Lane lane,
                     const Request& request, Response& response, Method method) {
    if constexpr (requires { request.validate_only(); }) {
      if (request.validate_only()) mode = Mode::kRead;
    }
    const std::string subject = SubjectOf(request);
    const Access access = mode == Mode::kRead ? Access::kRead : Access::kChange;
    return ToWire(admission_.Admit(context, access, lane, [&](const std::string& caller) {
      const Call call{rpc, subject, caller,
                      [&] { return context.IsCancelled() || admission_.closed(); }};
      const auto work = [&] { return (this->*method)(call, request, response); };
      const absl::Status status =
          mode == Mode::kChangeOnce ? Share(call, request, response, work) : work();
      if (mode == Mode::kMake && status.ok()) shared_work_.NoteChange(subject);
      if (mode != Mode::kRead && !status.ok()) LogFailure(call, status);
      if (status.ok()) return status;
      return WithDetails(status, SubjectDetails(request, subject));
    }));
  }

  absl::Status Share(const Call& call, const google::protobuf::Message& request,
                     google::protobuf::Message& response,
                     const std::function<absl::Status()>& work) {
    return shared_work_.Run(call.subject, call.rpc + request.SerializeAsString(), response,
                            call.caller_gone, work);
  }

  // Changes that happen are logged as events; this logs the ones that do not.
  static void LogFailure(const Call& call, const absl::Status& status) {
    Log(absl::IsInternal(status) ? LogLevel::kError : LogLevel::kInfo,
        absl::StrCat(call.rpc, " failed with ", ReasonName(ReasonOf(status)), ": ",
                     status.message(), " (asked by ", call.caller, ")"),
        ValidateId(call.subject).ok() ? call.subject : "");
  }

  absl::StatusOr<AllocationPtr> Find(const std::string& id) const {
    RETURN_IF_ERROR(ValidateId(id));
    if (AllocationPtr record = to_.ledger.Find(id)) return record;
    return AllocationNotFound(id);
  }

  v1::Allocation Describe(const HostStatus& host, const Allocation& record) const {
    return DescribeInFull(to_, host, Neighbours(host), record);
  }

  absl::Status AnswerWith(const Allocation& record, auto& response) const {
    *response.mutable_allocation() = Describe(to_.observer.Status(), record);
    return absl::OkStatus();
  }

  // Only a preview is not acknowledged.
  void DescribeChoice(const HostStatus& host, const Allocation& record, auto& response) const {
    *response.mutable_allocation() = Describe(host, record);
    response.set_explanation(record.terms.Get<Explanation>().text);
    if (record.acknowledged) return;
    response.mutable_allocation()->clear_state();
    response.mutable_allocation()->clear_create_time();
  }

  absl::Status Create(const Call& call, const auto& request, auto& response) {
    ASSIGN_OR_RETURN(const AllocationRequest parsed, ParseRequest(request));
    ASSIGN_OR_RETURN(const Allocation record,
                     to_.allocations.Allocate(call.subject, parsed, call.caller, call.caller_gone));
    return AnswerWith(record, response);
  }

  absl::Status End(const Call& call, const auto& request, auto& response,
                   const ReleaseOptions& options) {
    const std::string& id = call.subject;
    RETURN_IF_ERROR(ValidateId(id));
    if (options.if_labels.empty())
      to_.allocations.CancelPending(id, options.generation.has_value());
    return Share(call, request, response, [&] {
      ASSIGN_OR_RETURN(const Released result, to_.allocations.Release(id, options, call.caller));
      response.set_released(result.released);
      for (const PciAddress& address : result.quarantined) {
        *response.add_quarantined_devices() = DescribeDevice(to_.observer.Status(), address);
      }
      if constexpr (requires { response.add_cleaning_devices(); }) {
        for (const PciAddress& address : result.cleaning)
          *response.add_cleaning_devices() = DescribeDevice(to_.observer.Status(), address);
      }
      return absl::OkStatus();
    });
  }

  const Services to_;
  SharedWork shared_work_;
  Admission& admission_;
  const ServerOptions& options_;
  const Reloading reloading_;
  const std::string instance_id_ = NewInstanceId();
};

}  // namespace

grpc::Status ToWire(const absl::Status& status) {
  if (status.ok()) return grpc::Status::OK;
  google::rpc::ErrorInfo info;
  info.set_reason(ReasonName(ReasonOf(status)));
  info.set_domain("gpupart");
  for (const auto& [key, value] : DetailsOf(status))
    (*info.mutable_metadata())[key] = Printable(value.substr(0, kMaxDetailBytes));
  google::rpc::Status details;
  details.set_code(status.raw_code());
  details.set_message(Printable(status.message().substr(0, kMaxErrorBytes)) +
                      (status.message().size() > kMaxErrorBytes ? "..." : ""));
  details.add_details()->PackFrom(info);
  return {static_cast<grpc::StatusCode>(status.raw_code()), details.message(),
          details.SerializeAsString()};
}

std::unique_ptr<grpc::Service> MakeHostService(const Services& services, Admission& admission,
                                               const ServerOptions& options,
                                               const Reloading& reloading) {
  return std::make_unique<HostService>(services, admission, options, reloading);
}

}  // namespace gpupart
