#include "host_service.h"

#include <absl/strings/str_cat.h>

#include <functional>

#include "event_cursor.h"
#include "google/rpc/error_details.pb.h"
#include "google/rpc/status.pb.h"
#include "gpupart/base/clock.h"
#include "gpupart/base/install_paths.h"
#include "gpupart/base/log.h"
#include "gpupart/base/pci_address.h"
#include "gpupart/base/status.h"
#include "gpupart/base/text.h"
#include "gpupart/core/ledger.h"
#include "gpupart/core/records.h"
#include "gpupart/core/reports.h"
#include "gpupart/host/allocations.h"
#include "gpupart/host/container_start.h"
#include "gpupart/host/domain_index.h"
#include "gpupart/host/domains.h"
#include "gpupart/host/fit.h"
#include "gpupart/host/host_status.h"
#include "gpupart/host/migration.h"
#include "gpupart/host/terms.h"
#include "gpupart/store/event.h"
#include "gpupart/v1/host_service.grpc.pb.h"
#include "health/health_calls.h"
#include "migration.h"
#include "render.h"
#include "requests.h"
#include "responses.h"
#include "shared_work.h"

namespace gpupart {
namespace {

// The message travels twice in the trailers, and clients drop trailers over 8 KiB.
constexpr size_t kMaxErrorBytes = 1500;
constexpr int kEventsPerRead = 100;
// How soon an idle watcher notices that its client or the daemon is going.
constexpr Milliseconds kWatchPatience(200);

grpc::Status ToWire(const absl::Status& status) {
  if (status.ok()) return grpc::Status::OK;
  google::rpc::ErrorInfo info;
  info.set_reason(ReasonName(ReasonOf(status)));
  info.set_domain("gpupart");
  google::rpc::Status details;
  details.set_code(status.raw_code());
  details.set_message(Printable(status.message().substr(0, kMaxErrorBytes)) +
                      (status.message().size() > kMaxErrorBytes ? "..." : ""));
  details.add_details()->PackFrom(info);
  return {static_cast<grpc::StatusCode>(status.raw_code()), details.message(),
          details.SerializeAsString()};
}

v1::Domain DescribeDomain(const DomainStatus& status) {
  constexpr v1::DomainState kStates[] = {v1::DOMAIN_STATE_UNSPECIFIED, v1::DOMAIN_STATE_STOPPED,
                                         v1::DOMAIN_STATE_RUNNING, v1::DOMAIN_STATE_UNDEFINED};
  v1::Domain domain;
  domain.set_name(Printable(status.link.name));
  domain.set_uuid(status.link.uuid);
  domain.set_state(kStates[static_cast<size_t>(status.state)]);
  domain.set_release_on_undefine(status.link.release_on_undefine);
  return domain;
}

using Context = grpc::ServerContext;
using Caller = const std::string&;
using Body = std::function<absl::Status(Caller)>;

class HostService final : public v1::HostService::Service {
 public:
  HostService(const Services& services, Admission& admission, const ServerOptions& options)
      : to_(services), admission_(admission), options_(options) {}

  grpc::Status GetHost(Context* context, const v1::GetHostRequest*,
                       v1::GetHostResponse* response) override {
    return Read(*context, Lane::kQuick, [&](Caller) {
      v1::Host& host = *response->mutable_host() = DescribeHost(to_.observer.Status());
      host.set_name(Printable(options_.host_name));
      host.set_version(Version());
      host.set_simulated(options_.simulated);
      host.set_ready(to_.reconciler.Ready());
      *host.mutable_versions() = DescribeVersions(to_.observer.CurrentVersions());
      return absl::OkStatus();
    });
  }

  grpc::Status CheckHost(Context* context, const v1::CheckHostRequest*,
                         v1::CheckHostResponse* response) override {
    return Read(*context, Lane::kCheck, [&](Caller) {
      for (const HostCheck& check : to_.checks.All()) {
        *response->add_checks() = DescribeCheck(check);
      }
      return absl::OkStatus();
    });
  }

  grpc::Status GetDiagnostics(Context* context, const v1::GetDiagnosticsRequest*,
                              v1::GetDiagnosticsResponse* response) override {
    const auto pass = admission_.Admit(*context, Access::kChange, Lane::kQuick);
    if (!pass.ok()) return ToWire(pass.status());
    response->set_config(options_.shareable_config);
    for (std::string& line : RecentLogLines()) response->add_log_lines(std::move(line));
    return grpc::Status::OK;
  }

  grpc::Status GetTopology(Context* context, const v1::GetTopologyRequest*,
                           v1::GetTopologyResponse* response) override {
    return Read(*context, Lane::kQuick, [&](Caller) {
      *response = DescribeTopology(to_.observer.Status());
      return absl::OkStatus();
    });
  }

  grpc::Status ListPartitions(Context* context, const v1::ListPartitionsRequest*,
                              v1::ListPartitionsResponse* response) override {
    return Read(*context, Lane::kQuick, [&](Caller) {
      const HostStatus host = to_.observer.Status();
      // An empty list would say that the host has no NVSwitch.
      if (host.partitions().empty()) RETURN_IF_ERROR(host.observed().fabric.value.status);
      *response = DescribePartitions(host);
      return absl::OkStatus();
    });
  }

  grpc::Status Allocate(Context* context, const v1::AllocateRequest* request,
                        v1::AllocateResponse* response) override {
    const std::string& id = request->allocation_id();
    const Body body = [&](Caller caller) {
      ASSIGN_OR_RETURN(const AllocationRequest parsed, ParseRequest(*request));
      if (request->validate_only()) {
        ASSIGN_OR_RETURN(const Previewed preview, to_.allocations.Preview(id, parsed));
        DescribeChoice(*preview.host, preview.allocation, *response);
        response->set_fit_score(FitScore(*preview.host, preview.allocation));
        return absl::OkStatus();
      }
      ASSIGN_OR_RETURN(const Allocation record,
                       to_.allocations.Allocate(id, parsed, caller, Gone(*context)));
      DescribeChoice(to_.observer.Status(), record, *response);
      return absl::OkStatus();
    };
    return request->validate_only() ? Read(*context, Lane::kSlow, body)
                                    : Make(*context, "Allocate", id, body);
  }

  grpc::Status Release(Context* context, const v1::ReleaseRequest* request,
                       v1::ReleaseResponse* response) override {
    return End(*context, "Release", *request, *response,
               {.generation =
                    request->has_generation() ? std::optional(request->generation()) : std::nullopt,
                .if_named = request->detach_domains() ? IfNamed::kDetach : IfNamed::kRefuse});
  }

  grpc::Status GetAllocation(Context* context, const v1::GetAllocationRequest* request,
                             v1::GetAllocationResponse* response) override {
    return Read(*context, Lane::kQuick, [&](Caller) {
      RETURN_IF_ERROR(ValidateId(request->allocation_id()));
      const AllocationPtr record = to_.ledger.Find(request->allocation_id());
      if (!record) return AllocationNotFound(request->allocation_id());
      *response->mutable_allocation() = Describe(to_.observer.Status(), *record);
      return absl::OkStatus();
    });
  }

  grpc::Status ListAllocations(Context* context, const v1::ListAllocationsRequest*,
                               v1::ListAllocationsResponse* response) override {
    return Read(*context, Lane::kQuick, [&](Caller) {
      // The records come first, so that a ready one is never shown with its earlier drivers.
      const LedgerSnapshot ledger = to_.ledger.Snapshot();
      const HostStatus host = to_.observer.Status();
      for (const auto& [id, record] : ledger.allocations) {
        *response->add_allocations() = Describe(host, *record);
      }
      return absl::OkStatus();
    });
  }

  grpc::Status RenderGuest(Context* context, const v1::RenderGuestRequest* request,
                           v1::RenderGuestResponse* response) override {
    return Read(*context, Lane::kQuick, [&](Caller) {
      ASSIGN_OR_RETURN(*response->mutable_content(),
                       Render(to_.ledger, to_.observer, options_.guest, *request));
      return absl::OkStatus();
    });
  }

  grpc::Status AttachDomain(Context* context, const v1::AttachDomainRequest* request,
                            v1::AttachDomainResponse* response) override {
    return ChangeOnce(
        *context, "AttachDomain", request->allocation_id(), *request, *response,
        [&](Caller caller) {
          RETURN_IF_ERROR(ValidateId(request->allocation_id()));
          RETURN_IF_ERROR(ValidateText("domain", request->domain()));
          if (request->domain().empty()) {
            return Error(Reason::kInvalidRequest, "domain is missing; give its name or UUID");
          }
          ASSIGN_OR_RETURN(const Attached result,
                           to_.domains.Attach(request->allocation_id(), request->domain(),
                                              request->release_on_undefine(), caller));
          *response->mutable_allocation() = Describe(to_.observer.Status(), result.allocation);
          response->set_hot_plugged(result.hot_plugged);
          return absl::OkStatus();
        });
  }

  grpc::Status DetachDomain(Context* context, const v1::DetachDomainRequest* request,
                            v1::DetachDomainResponse* response) override {
    return ChangeOnce(*context, "DetachDomain", request->allocation_id(), *request, *response,
                      [&](Caller caller) {
                        RETURN_IF_ERROR(ValidateId(request->allocation_id()));
                        ASSIGN_OR_RETURN(const Detached result,
                                         to_.domains.Detach(request->allocation_id(), caller));
                        *response->mutable_allocation() =
                            Describe(to_.observer.Status(), result.allocation);
                        for (const std::string& name : result.domains)
                          response->add_domains(Printable(name));
                        return absl::OkStatus();
                      });
  }

  grpc::Status CheckDomain(Context* context, const v1::CheckDomainRequest* request,
                           v1::CheckDomainResponse* response) override {
    return Read(*context, Lane::kQuick, [&](Caller) {
      ASSIGN_OR_RETURN(*response->mutable_allocation_id(),
                       to_.domains.CheckStart(request->domain_xml()));
      return absl::OkStatus();
    });
  }

  grpc::Status ExportAllocation(Context* context, const v1::ExportAllocationRequest* request,
                                v1::ExportAllocationResponse* response) override {
    return Read(*context, Lane::kSlow, [&](Caller) {
      RETURN_IF_ERROR(ValidateId(request->allocation_id()));
      const AllocationPtr record = to_.ledger.Find(request->allocation_id());
      if (!record) return AllocationNotFound(request->allocation_id());
      ASSIGN_OR_RETURN(const MigrationTerms terms, to_.migrations.ExportTerms(*record));
      *response->mutable_plan() = DescribePlan(*record, terms);
      return absl::OkStatus();
    });
  }

  grpc::Status ImportAllocation(Context* context, const v1::ImportAllocationRequest* request,
                                v1::ImportAllocationResponse* response) override {
    const Body body = [&](Caller caller) {
      ASSIGN_OR_RETURN(const Import import, ParseImport(*request));
      ASSIGN_OR_RETURN(const Imported result,
                       to_.migrations.ImportAllocation(import, caller, Gone(*context)));
      DescribeChoice(to_.observer.Status(), result.allocation, *response);
      response->set_domain_xml(result.domain_xml);
      return absl::OkStatus();
    };
    const std::string& id = request->allocation_id().empty() ? request->plan().allocation_id()
                                                             : request->allocation_id();
    return request->validate_only() ? Read(*context, Lane::kSlow, body)
                                    : Make(*context, "ImportAllocation", id, body);
  }

  grpc::Status ActivatePartition(Context* context, const v1::ActivatePartitionRequest* request,
                                 v1::ActivatePartitionResponse* response) override {
    return Create(*context, "ActivatePartition", *request, *response);
  }

  grpc::Status DeactivatePartition(Context* context, const v1::DeactivatePartitionRequest* request,
                                   v1::DeactivatePartitionResponse* response) override {
    return End(*context, "DeactivatePartition", *request, *response,
               {.only_extent = Record::Extent::kReservation});
  }

  grpc::Status Adopt(Context* context, const v1::AdoptRequest* request,
                     v1::AdoptResponse* response) override {
    return Create(*context, "Adopt", *request, *response);
  }

  grpc::Status Repair(Context* context, const v1::RepairRequest* request,
                      v1::RepairResponse* response) override {
    return ChangeOnce(
        *context, "Repair", request->allocation_id(), *request, *response, [&](Caller caller) {
          RETURN_IF_ERROR(ValidateId(request->allocation_id()));
          ASSIGN_OR_RETURN(const std::vector<PciAddress> gpus,
                           ParseAddresses(request->addresses()));
          ASSIGN_OR_RETURN(const Allocation record,
                           to_.allocations.Repair(request->allocation_id(), gpus, caller));
          *response->mutable_allocation() = Describe(to_.observer.Status(), record);
          return absl::OkStatus();
        });
  }

  grpc::Status Cordon(Context* context, const v1::CordonRequest* request,
                      v1::CordonResponse*) override {
    return Change(*context, Lane::kQuick, "Cordon", "", [&](Caller caller) {
      RETURN_IF_ERROR(ValidateText("reason", request->reason()));
      ASSIGN_OR_RETURN(const auto gpu, ParseCordonTarget(request->address(), request->host()));
      return to_.maintenance.SetCordon(gpu, request->reason(), caller);
    });
  }

  grpc::Status Uncordon(Context* context, const v1::UncordonRequest* request,
                        v1::UncordonResponse*) override {
    return Change(*context, Lane::kQuick, "Uncordon", "", [&](Caller caller) {
      ASSIGN_OR_RETURN(const auto gpu, ParseCordonTarget(request->address(), request->host()));
      return to_.maintenance.LiftCordon(gpu, caller);
    });
  }

  grpc::Status ResetDevice(Context* context, const v1::ResetDeviceRequest* request,
                           v1::ResetDeviceResponse* response) override {
    return ChangeOnce(
        *context, "ResetDevice", request->address(), *request, *response, [&](Caller caller) {
          ASSIGN_OR_RETURN(const PciAddress address, PciAddress::Parse(request->address()));
          ASSIGN_OR_RETURN(const UnitRecord unit, to_.maintenance.ResetDevice(address, caller));
          const HostStatus host = to_.observer.Status();
          for (const FunctionRecord& function : unit.functions) {
            v1::Device& device = *response->add_devices() = DescribeDevice(host, function.address);
            device.set_reset_method(function.reset_method);
          }
          return absl::OkStatus();
        });
  }

  grpc::Status ReportHealth(Context* context, const v1::ReportHealthRequest* request,
                            v1::ReportHealthResponse* response) override {
    return Change(
        *context, Lane::kQuick, "ReportHealth", request->allocation_id(), [&](Caller caller) {
          ASSIGN_OR_RETURN(
              *response, TakeHealthReport(to_.ledger, to_.observer, to_.health, *request, caller));
          return absl::OkStatus();
        });
  }

  grpc::Status TrackContainer(Context* context, const v1::TrackContainerRequest* request,
                              v1::TrackContainerResponse* response) override {
    return ChangeOnce(
        *context, "TrackContainer", request->allocation_id(), *request, *response, [&](Caller) {
          RETURN_IF_ERROR(ValidateId(request->allocation_id()));
          ContainerStart start{.pid = request->pid(), .mig_uuid = request->mig_uuid()};
          if (request->has_create_unix_ms()) start.created_unix_ms = request->create_unix_ms();
          return gpupart::TrackContainer(to_.ledger, to_.containers, request->allocation_id(),
                                         start);
        });
  }

  // Each watcher reads the store at its own pace, so a slow one holds up nothing but itself.
  grpc::Status WatchEvents(Context* context, const v1::WatchEventsRequest* request,
                           grpc::ServerWriter<v1::WatchEventsResponse>* stream) override {
    return Read(*context, Lane::kWatch, [&](Caller) {
      ASSIGN_OR_RETURN(uint64_t sent, StartOfWatch(to_.store, *request));
      const uint64_t newest = to_.store.LastEvent();
      stream->SendInitialMetadata();
      while (!context->IsCancelled() && (!request->stop_at_end() || sent < newest)) {
        if (admission_.closed()) return ShuttingDown();
        ASSIGN_OR_RETURN(const std::vector<Event> events,
                         to_.store.EventsAfter(sent, kEventsPerRead, kWatchPatience));
        for (const Event& event : events) {
          v1::WatchEventsResponse response;
          *response.mutable_event() = DescribeEvent(event);
          response.set_missed(event.sequence - std::exchange(sent, event.sequence) - 1);
          response.set_cursor(CursorOf(to_.store, event));
          response.set_stream_id(to_.store.event_stream());
          if (!stream->Write(response)) return absl::OkStatus();
        }
      }
      return absl::OkStatus();
    });
  }

 private:
  v1::Allocation Describe(const HostStatus& host, const Allocation& record) const {
    v1::Allocation allocation = DescribeAllocation(host, record);
    if (const std::optional<DomainStatus> domain = to_.domains.DomainOf(record)) {
      *allocation.mutable_domain() = DescribeDomain(*domain);
    }
    return allocation;
  }

  std::function<bool()> Gone(const Context& context) const {
    return [this, &context] { return context.IsCancelled() || admission_.closed(); };
  }

  grpc::Status Read(const Context& context, Lane lane, const Body& body) {
    const auto pass = admission_.Admit(context, Access::kRead, lane);
    return ToWire(pass.ok() ? body((*pass)->caller()) : pass.status());
  }

  // Changes that happen are logged as events; this logs the ones that do not.
  grpc::Status Change(const Context& context, Lane lane, const char* rpc, const std::string& id,
                      const Body& body) {
    const auto pass = admission_.Admit(context, Access::kChange, lane);
    if (!pass.ok()) return ToWire(pass.status());
    const absl::Status status = body((*pass)->caller());
    if (!status.ok()) {
      Log(absl::IsInternal(status) ? LogLevel::kError : LogLevel::kInfo,
          absl::StrCat(rpc, " failed with ", ReasonName(ReasonOf(status)), ": ", status.message(),
                       " (asked by ", (*pass)->caller(), ")"),
          ValidateId(id).ok() ? id : "");
    }
    return ToWire(status);
  }

  // For a change that may wait for a device. Its repeats share its work.
  grpc::Status ChangeOnce(const Context& context, const char* rpc, const std::string& subject,
                          const google::protobuf::Message& request,
                          google::protobuf::Message& response, const Body& body) {
    return Change(context, Lane::kSlow, rpc, subject, [&](Caller caller) {
      return shared_work_.Run(subject, rpc + request.SerializeAsString(), response, Gone(context),
                              [&] { return body(caller); });
    });
  }

  // For a change that makes an allocation. Its repeats wait for that in the ledger.
  grpc::Status Make(const Context& context, const char* rpc, const std::string& id,
                    const Body& body) {
    const grpc::Status status = Change(context, Lane::kSlow, rpc, id, body);
    if (status.ok()) shared_work_.NoteChange(id);
    return status;
  }

  template <typename Request, typename Response>
  grpc::Status Create(const Context& context, const char* rpc, const Request& request,
                      Response& response) {
    return Make(context, rpc, request.allocation_id(), [&](Caller caller) {
      ASSIGN_OR_RETURN(const AllocationRequest parsed, ParseRequest(request));
      ASSIGN_OR_RETURN(
          const Allocation record,
          to_.allocations.Allocate(request.allocation_id(), parsed, caller, Gone(context)));
      *response.mutable_allocation() = Describe(to_.observer.Status(), record);
      return absl::OkStatus();
    });
  }

  // Only a preview is not acknowledged.
  template <typename Response>
  void DescribeChoice(const HostStatus& host, const Allocation& record, Response& response) const {
    *response.mutable_allocation() = Describe(host, record);
    response.set_explanation(record.terms.Get<Explanation>().text);
    if (record.acknowledged) return;
    response.mutable_allocation()->clear_state();
    response.mutable_allocation()->clear_create_time();
  }

  template <typename Request, typename Response>
  grpc::Status End(const Context& context, const char* rpc, const Request& request,
                   Response& response, const ReleaseOptions& options) {
    const std::string& id = request.allocation_id();
    return Change(context, Lane::kRelease, rpc, id, [&](Caller caller) {
      RETURN_IF_ERROR(ValidateId(id));
      to_.allocations.CancelPending(id, options.generation.has_value());
      return shared_work_.Run(id, rpc + request.SerializeAsString(), response, Gone(context), [&] {
        ASSIGN_OR_RETURN(const Released result, to_.allocations.Release(id, options, caller));
        response.set_released(result.released);
        for (const PciAddress& address : result.quarantined) {
          *response.add_quarantined_devices() = DescribeDevice(to_.observer.Status(), address);
        }
        return absl::OkStatus();
      });
    });
  }

  const Services to_;
  SharedWork shared_work_;
  Admission& admission_;
  const ServerOptions& options_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeHostService(const Services& services, Admission& admission,
                                               const ServerOptions& options) {
  return std::make_unique<HostService>(services, admission, options);
}

}  // namespace gpupart
