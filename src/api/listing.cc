// The answers that are about many allocations.

#include <absl/strings/strip.h>

#include <algorithm>

#include "gpupart/base/text.h"
#include "gpupart/host/terms.h"
#include "gpupart/resources/vfio/holder_search.h"
#include "host_service.h"
#include "requests.h"
#include "responses.h"

namespace gpupart {
namespace {

// Were every allocation to name all its neighbours, a list would grow with the square of their
// number.
constexpr int kMostIdsInAList = 8;

v1::Domain DescribeDomain(const DomainStatus& status) {
  v1::Domain domain;
  domain.set_name(Printable(status.link.name));
  domain.set_uuid(status.link.uuid);
  domain.set_state(Translate(status.state, {v1::DOMAIN_STATE_UNSPECIFIED, v1::DOMAIN_STATE_STOPPED,
                                            v1::DOMAIN_STATE_RUNNING, v1::DOMAIN_STATE_UNDEFINED}));
  domain.set_release_on_undefine(status.link.release_on_undefine);
  return domain;
}

}  // namespace

v1::Allocation DescribeInFull(const Services& to, const HostStatus& host,
                              const Neighbours& neighbours, const Allocation& record,
                              size_t most_ids) {
  v1::Allocation out = DescribeAllocation(host, record);
  if (const std::optional<DomainStatus> domain = to.domains.DomainOf(record)) {
    *out.mutable_domain() = DescribeDomain(*domain);
    for (const std::string& warning : to.domains.WarningsFor(record, host.topology())) {
      out.mutable_domain()->add_warnings(warning);
    }
  }
  for (const SharedResource& resource : neighbours.Of(record, most_ids)) {
    v1::Shared& entry = *out.add_shared();
    entry.set_kind(
        Translate(resource.kind,
                  {v1::SHARED_KIND_SWITCH_UPLINK, v1::SHARED_KIND_NUMA_NODE,
                   v1::SHARED_KIND_DIRECT_TRANSLATION, v1::SHARED_KIND_NIC, v1::SHARED_KIND_GPU}));
    entry.set_name(resource.name);
    for (const std::string& id : resource.allocation_ids) entry.add_allocation_ids(id);
    entry.set_allocation_count(resource.allocation_count);
  }
  for (v1::Device& device : *out.mutable_devices()) {
    auto& ids = *device.mutable_slice_allocation_ids();
    while (std::cmp_greater(ids.size(), most_ids)) ids.RemoveLast();
  }
  return out;
}

absl::Status AnswerListAllocations(const Services& to, const v1::ListAllocationsRequest& request,
                                   v1::ListAllocationsResponse& response) {
  RETURN_IF_ERROR(ValidateText("tenant", request.tenant()));
  ASSIGN_OR_RETURN(const LabelMap labels, ParseLabels(request.labels()));
  // A token names the last id that was sent, so it stays good whatever comes and goes.
  absl::string_view after = request.page_token();
  if (!after.empty() && !absl::ConsumePrefix(&after, "after/")) {
    return Invalid("page_token ", Quote(after),
                   " is not one of this daemon's; pass next_page_token as it came");
  }
  // The records come first, so that a ready one is never shown with its earlier drivers.
  const LedgerSnapshot ledger = to.ledger.Snapshot();
  const HostStatus host = to.observer.Status();
  const Neighbours neighbours(host);
  size_t bytes = 0;
  for (auto each = ledger.allocations.upper_bound(std::string(after));
       each != ledger.allocations.end(); ++each) {
    const AllocationRequest& asked = RequestOf(*each->second);
    if ((!request.tenant().empty() && asked.tenant != request.tenant()) ||
        !std::ranges::includes(asked.labels, labels))
      continue;
    if (request.page_size() > 0 &&
        (std::cmp_equal(response.allocations_size(), request.page_size()) ||
         bytes >= kFullPageBytes)) {
      response.set_next_page_token("after/" + response.allocations().rbegin()->allocation_id());
      break;
    }
    *response.add_allocations() =
        DescribeInFull(to, host, neighbours, *each->second, kMostIdsInAList);
    bytes += response.allocations().rbegin()->ByteSizeLong();
  }
  return absl::OkStatus();
}

v1::DrainHostResponse DescribeOccupants(const Services& to) {
  const std::shared_ptr<const HostStatus> host = to.observer.FreshStatus();
  v1::DrainHostResponse response;
  for (const auto& [id, record] : host->ledger().allocations) {
    v1::DrainHostResponse::Occupant& occupant = *response.add_occupants();
    occupant.set_allocation_id(id);
    occupant.set_tenant(RequestOf(*record).tenant);
    occupant.set_domain(Printable(to.domains.DomainOf(*record).value_or(DomainStatus()).link.name));
    occupant.set_cold_reason(ColdReason(*record));
    occupant.set_live(occupant.cold_reason().empty());
  }
  for (size_t index = 0; index < host->units().size(); ++index) {
    const UnitStatus& status = host->units()[index];
    if (!status.claims.empty() || std::ranges::none_of(status.holders, HoldsThroughVfio)) continue;
    for (const PciAddress& address : host->topology().units()[index].subjects())
      *response.add_foreign_devices() = DescribeDevice(*host, address);
  }
  response.set_cordoned(host->host_cordon() != nullptr);
  response.set_empty(response.occupants().empty() && response.foreign_devices().empty());
  return response;
}

}  // namespace gpupart
