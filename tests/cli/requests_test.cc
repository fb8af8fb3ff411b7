// What the options for slices, NICs, domains and migration send, and how the answers are shown.

#include <mutex>

#include "cli/scripted.h"

namespace gpupart::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::SizeIs;

constexpr char kPaired[] = R"pb(
  allocation_id: "vm"
  state: ALLOCATION_STATE_READY
  kind: ALLOCATION_KIND_PASSTHROUGH
  devices {
    address: "0000:18:00.0"
    kind: DEVICE_KIND_GPU
    health { state: HEALTH_STATE_FAULTY detail: "Xid 79" recommended_action: "ACT" }
  }
  nic_pairs {
    gpu_address: "0000:18:00.0"
    nic_address: "0000:19:00.0"
    distance: DISTANCE_SAME_NUMA_NODE
  }
  shared {
    kind: SHARED_KIND_SWITCH_UPLINK
    name: "0000:16:00.0"
    allocation_ids: [ "a", "b" ]
  }
  domain { name: "guest" state: DOMAIN_STATE_RUNNING }
  network { pkey: 18 }
  network_ports { nic_address: "0000:19:00.0" port_guid: "0x0002c90300000021" }
)pb";

constexpr char kSliced[] = R"pb(
  allocation_id: "part"
  state: ALLOCATION_STATE_READY
  kind: ALLOCATION_KIND_SLICE
  isolation: ISOLATION_TIME_SHARED
  slice {
    kind: SLICE_KIND_TIME_SLICED_VGPU
    type: "L40S-12Q"
    memory_mib: 12288
    gpu_address: "0000:18:00.0"
    vf_address: "0000:18:00.4"
    scheduler {
      policy: SCHEDULER_POLICY_EQUAL_SHARE
      time_slice { nanos: 2000000 }
    }
    isolated: "memory"
    shared: [ "compute", "cache" ]
  }
)pb";

constexpr char kPlan[] =
    R"(plan { allocation_id: "vm" gpus { count: 2 } vgpu_metadata: "\001\377" cold_reason: "it is passed through" })";
constexpr char kOurDomain[] = "<domain><a xmlns='urn:gpupart:domain:1'/><hostdev/></domain>";

// Keeps the requests other than those for the host's description.
class RecordingService final : public v1::HostService::Service {
 public:
  Words TakeRequests() {
    const std::lock_guard lock(mutex_);
    return std::exchange(requests_, {});
  }

 private:
  using Context = grpc::ServerContext;

  size_t Record(const google::protobuf::Message& request) {
    const std::lock_guard lock(mutex_);
    requests_.push_back(request.ShortDebugString());
    return requests_.size();
  }

  grpc::Status GetHost(Context* /*context*/, const v1::GetHostRequest* /*request*/,
                       v1::GetHostResponse* response) override {
    return Answer(R"pb(offers {
                         kind: SLICE_KIND_MIG
                         type: "1g.10gb"
                         memory_mib: 9984
                         isolation: ISOLATION_HARDWARE_SLICE
                         free: 0
                       }
                       subnet_manager {
                         kind: "ufm"
                         state: SUBNET_MANAGER_STATE_UNAVAILABLE
                         detail: "no answer"
                       })pb",
                  response->mutable_host());
  }

  grpc::Status GetTopology(Context* /*context*/, const v1::GetTopologyRequest* /*request*/,
                           v1::GetTopologyResponse* response) override {
    return Answer(R"pb(devices {
                         address: "0000:18:00.0"
                         kind: DEVICE_KIND_GPU
                         state: DEVICE_STATE_ALLOCATED
                         slice_allocation_ids: [ "a", "b" ]
                       }
                       devices {
                         address: "0000:2a:00.0"
                         kind: DEVICE_KIND_GPU
                         state: DEVICE_STATE_FREE
                         warm: true
                         health {
                           state: HEALTH_STATE_WARNING
                           detail: "narrow link"
                           recommended_action: "ACT"
                           errors { source: "xid" code: "13" count: 2 }
                         }
                       }
                       devices {
                         address: "0000:19:00.0"
                         kind: DEVICE_KIND_NIC
                         state: DEVICE_STATE_BLOCKED
                         blockers { reason: "HOST_NETWORK" }
                       }
                       devices {
                         address: "0000:19:00.1"
                         kind: DEVICE_KIND_NIC
                         state: DEVICE_STATE_BLOCKED
                       })pb",
                  response);
  }

  grpc::Status ListAllocations(Context* /*context*/, const v1::ListAllocationsRequest* /*request*/,
                               v1::ListAllocationsResponse* response) override {
    Answer(kSliced, response->add_allocations());
    return Answer(kPaired, response->add_allocations());
  }

  grpc::Status GetAllocation(Context* /*context*/, const v1::GetAllocationRequest* request,
                             v1::GetAllocationResponse* response) override {
    return Answer(request->allocation_id() == "vm" ? kPaired : kSliced,
                  response->mutable_allocation());
  }

  grpc::Status Allocate(Context* /*context*/, const v1::AllocateRequest* request,
                        v1::AllocateResponse* response) override {
    Record(*request);
    return Answer(request->has_gpus() ? kPaired : kSliced, response->mutable_allocation());
  }

  grpc::Status Adopt(Context* /*context*/, const v1::AdoptRequest* request,
                     v1::AdoptResponse* /*response*/) override {
    Record(*request);
    return grpc::Status::OK;
  }

  grpc::Status ReportHealth(Context* /*context*/, const v1::ReportHealthRequest* request,
                            v1::ReportHealthResponse* /*response*/) override {
    Record(*request);
    return grpc::Status::OK;
  }

  grpc::Status Release(Context* /*context*/, const v1::ReleaseRequest* request,
                       v1::ReleaseResponse* /*response*/) override {
    Record(*request);
    return grpc::Status::OK;
  }

  grpc::Status RenderGuest(Context* /*context*/, const v1::RenderGuestRequest* request,
                           v1::RenderGuestResponse* /*response*/) override {
    Record(*request);
    return grpc::Status::OK;
  }

  grpc::Status AttachDomain(Context* /*context*/, const v1::AttachDomainRequest* request,
                            v1::AttachDomainResponse* response) override {
    Record(*request);
    response->set_hot_plugged(true);
    return Answer(kPaired, response->mutable_allocation());
  }

  grpc::Status DetachDomain(Context* /*context*/, const v1::DetachDomainRequest* request,
                            v1::DetachDomainResponse* response) override {
    return Answer(request->allocation_id() == "vm" ? "domains: 'guest'" : "", response);
  }

  grpc::Status CheckDomain(Context* /*context*/, const v1::CheckDomainRequest* request,
                           v1::CheckDomainResponse* /*response*/) override {
    const size_t calls = Record(*request);
    const std::string& xml = request->domain_xml();
    if (xml.ends_with("stale"))
      return Refusal(grpc::StatusCode::FAILED_PRECONDITION, "STALE_DOMAIN");
    if (xml.ends_with("stuck") || (xml.ends_with("slow") && calls < 3)) {
      return Refusal(grpc::StatusCode::UNAVAILABLE, "ALLOCATION_WAITING");
    }
    return grpc::Status::OK;
  }

  grpc::Status ExportAllocation(Context* /*context*/, const v1::ExportAllocationRequest* request,
                                v1::ExportAllocationResponse* response) override {
    return Answer(request->allocation_id() == "vm" ? kPlan : "plan { live: true }", response);
  }

  grpc::Status ImportAllocation(Context* /*context*/, const v1::ImportAllocationRequest* request,
                                v1::ImportAllocationResponse* response) override {
    Record(*request);
    response->set_domain_xml("<moved/>\n");
    return Answer(kPaired, response->mutable_allocation());
  }

  std::mutex mutex_;
  Words requests_;
};

class RequestsTest : public ScriptedTest<RecordingService> {
 protected:
  Words Sent(const Words& arguments) {
    EXPECT_THAT(Ctl(arguments), Prints(""));
    return service_.TakeRequests();
  }

  Finished Hook(const std::string& address, const std::string& xml,
                Words arguments = {"--", "vm", "prepare", "begin", "-"}) {
    arguments.insert(arguments.begin(), "libvirt-hook");
    Words argv = CtlCommand(address, arguments);
    argv.insert(argv.begin(), {"sh", "-c", R"(exec "$@" <"$0")", dir_.Write("hook.xml", xml)});
    return RunProgram(argv);
  }
};

::testing::Matcher<Finished> PassesSilently() { return ::testing::FieldsAre(0, "", ""); }

TEST_F(RequestsTest, SendsWhatTheOptionsSay) {
  const std::vector<std::pair<Words, std::string>> cases = {
      {{"allocate", "a", "--gpus", "2", "--nics", "1", "--exclusive-switches"},
       "gpus { count: 2 } nics { per_gpu: 1 } exclusive_switches: true"},
      {{"allocate", "a", "--mig", "3g.40gb"}, R"(mig { profile: "3g.40gb" })"},
      {{"allocate", "a", "--vgpu", "VF"}, R"(vgpu { type: "VF" })"},
      {{"allocate", "a", "--vgpu", "T", "--scheduler", "fixed-share", "--time-slice", "2ms"},
       R"(vgpu { type: "T" scheduler { policy: SCHEDULER_POLICY_FIXED_SHARE time_slice { nanos: 2000000 } } })"},
      {{"allocate", "a", "--memory", "10G"}, "need { memory_mib: 10240 }"},
      {{"allocate", "a", "--memory", "10240M"}, "need { memory_mib: 10240 }"},
      {{"allocate", "a", "--memory", "9.5GiB", "--isolation", "hardware", "--container"},
       "need { memory_mib: 9728 isolation: ISOLATION_HARDWARE_SLICE container: true }"},
      {{"allocate", "a", "--gpus", "1", "--nics", "1", "--pkey", "18"},
       "gpus { count: 1 } nics { per_gpu: 1 } network { pkey: 18 }"},
      {{"adopt", "a", "--partition", "1", "--pkey", "0x801F"},
       "partition_id: 1 network { pkey: 31 }"},
      {{"adopt", "a", "--partition", "1", "--vlan", "100"},
       "partition_id: 1 network { vlan: 100 }"},
      {{"report-health", "a", "--xid", "79", "--gpu", "GPU-1", "--message", "fell"},
       R"(gpu: "GPU-1" xid: 79 message: "fell")"},
      {{"release", "a", "--detach"}, "detach_domains: true"},
      {{"render", "a", "--format", "cdi"}, "format: GUEST_FORMAT_CDI shape { } options { }"},
      {{"attach", "a", "guest", "--release-on-undefine"},
       R"(domain: "guest" release_on_undefine: true options { })"},
  };
  for (const auto& [arguments, request] : cases) {
    EXPECT_THAT(Sent(arguments), ElementsAre(R"(allocation_id: "a" )" + request));
  }
}

TEST_F(RequestsTest, ShowsNicsDomainsAndWhatIsShared) {
  EXPECT_THAT(Ctl({"allocate", "vm", "--gpus", "1"}), Prints("Allocated vm: 1 GPU with 1 NIC."));
  const Finished shown = Ctl({"show", "vm"});
  EXPECT_THAT(shown, Prints("0000:18:00.0  0000:19:00.0  same NUMA node\n"));
  EXPECT_THAT(shown, PrintsMatch("Shares: +switch uplink 0000:16:00.0, with a, b\n"));
  EXPECT_THAT(shown, Prints("guest (running)\n"));
  EXPECT_THAT(Ctl({"list"}), PrintsMatch("passthrough +1 +1 +pkey 0x0012 +guest \\(running\\)"));
  EXPECT_THAT(Ctl({"topology"}),
              PrintsMatch("host \\(HOST_NETWORK\\)\n.*19:00.1 .* stays on the host\n"));
  EXPECT_THAT(Ctl({"attach", "vm", "guest"}), Prints("Attached vm to guest, which is running"));
  EXPECT_THAT(Ctl({"detach", "vm"}), Prints("Detached vm from guest.\n"));
  EXPECT_THAT(Ctl({"detach", "part"}), Prints("Nothing to detach"));
}

TEST_F(RequestsTest, ShowsSlices) {
  EXPECT_THAT(Ctl({"allocate", "part", "--memory", "9G"}),
              Prints("Allocated part: L40S-12Q of 0000:18:00.0."));
  const Finished shown = Ctl({"show", "part"});
  for (const char* field :
       {"Isolation: +time-shared", "Memory: +12 GiB", "VF: +0000:18:00.4",
        "equal share, in turns of 2ms", "Isolated: +memory", "GPU: +compute, cache"}) {
    EXPECT_THAT(shown, PrintsMatch(field));
  }
  EXPECT_THAT(Ctl({"list"}), PrintsMatch("slice +L40S-12Q\n"));
  EXPECT_THAT(Ctl({"status"}), Prints("1g.10gb  MIG   9984 MiB  hardware slice  0\n"));
  EXPECT_THAT(Ctl({"topology"}), Prints("  2 slices: a, b\n"));
}

TEST_F(RequestsTest, ImportTakesWhatExportPrints) {
  const Finished exported = Ctl({"export", "vm"});
  EXPECT_THAT(exported.err, HasSubstr("can only move cold, with `import --cold`: it is passed"));
  EXPECT_EQ(Ctl({"export", "part"}).err, "");
  for (const std::string& plan : {exported.out, Ctl({"export", "vm", "--json"}).out}) {
    EXPECT_THAT(
        Sent({"import", dir_.Write("plan", plan), "--id", "b", "--cold", "--dry-run", "--ttl",
              "1m"}),
        ElementsAre(std::string(kPlan) +
                    R"( allocation_id: "b" cold: true validate_only: true ttl { seconds: 60 })"));
  }
  EXPECT_THAT(Ctl({"import", dir_ / "plan"}), Prints("Imported vm: 1 GPU"));
  const Finished moved = Ctl({"import", dir_ / "plan", "--domain", dir_.Write("xml", "<domain/>")});
  EXPECT_EQ(moved.out, "<moved/>\n");
  EXPECT_THAT(moved.err, HasSubstr("Imported vm: 1 GPU"));
  EXPECT_THAT(service_.TakeRequests().back(), HasSubstr(R"(domain_xml: "<domain/>")"));
}

TEST_F(RequestsTest, ShowsNetworksAndHealth) {
  const Finished shown = Ctl({"show", "vm"});
  EXPECT_THAT(shown, PrintsMatch("\nNetwork: +pkey 0x0012\n"));
  EXPECT_THAT(shown, PrintsMatch("\n0000:19:00.0 +0x0002c90300000021\n"));
  EXPECT_THAT(shown, Prints("\n0000:18:00.0: faulty: Xid 79 (recommended action: ACT)\n"));
  EXPECT_THAT(Ctl({"status"}), PrintsMatch("Subnet manager: +ufm, unavailable: no answer\n"));
  const Finished tree = Ctl({"topology"});
  EXPECT_THAT(tree, PrintsMatch("2a:00.0 GPU [^\n]* warning +free, warm\n"));
  EXPECT_THAT(tree, Prints("0000:2a:00.0: warning: narrow link (recommended action: ACT)\n"));
  EXPECT_THAT(tree, Prints("errors: 0000:2a:00.0: xid 13 (2)\n"));
}

TEST_F(RequestsTest, HookAsksOnlyBeforeADomainWithHostDevicesStarts) {
  for (const char* operation : {"prepare", "migrate", "restore"}) {
    EXPECT_THAT(Hook(address_, "<hostdev/>stale", {"--json", "--", "vm", operation, "begin", "-"}),
                Refuses(6, "[STALE_DOMAIN]"));
  }
  EXPECT_THAT(service_.TakeRequests(), SizeIs(3));
  EXPECT_THAT(Hook(address_, kOurDomain, {"vm", "release", "end", "-"}), PassesSilently());
  EXPECT_THAT(Hook(address_, kOurDomain, {"vm", "start", "begin"}), PassesSilently());
  EXPECT_THAT(Hook(address_, "<domain/>"), PassesSilently());
  EXPECT_THAT(service_.TakeRequests(), IsEmpty());
}

TEST_F(RequestsTest, HookTakesAnyDomainName) {
  for (const char* name : {"-x", "--help", "--address=", "--", "++", "list", "[a,b]", "\xff"}) {
    EXPECT_THAT(Hook(address_, kOurDomain, {"--", name, "prepare", "begin", "-"}),
                PassesSilently());
    EXPECT_THAT(service_.TakeRequests(), SizeIs(1)) << name;
  }
}

TEST_F(RequestsTest, HookWaitsWhileTheAllocationIsNotReady) {
  EXPECT_THAT(Hook(address_, "<hostdev/>slow"), PassesSilently());
  EXPECT_THAT(service_.TakeRequests(), SizeIs(3));
  EXPECT_THAT(Hook(address_, kOurDomain + std::string("stuck"),
                   {"--timeout", "1", "vm", "prepare", "begin"}),
              Refuses(13, "vm may not start yet: "));
}

TEST_F(RequestsTest, HookHoldsBackOnlyOurDomainsWhileTheDaemonIsDown) {
  const std::string nowhere = dir_ / "none.sock";
  EXPECT_THAT(Hook(nowhere, "<hostdev/>"), PassesSilently());
  EXPECT_THAT(Hook(nowhere, kOurDomain, {"--timeout", "1", "vm", "prepare", "begin"}),
              Refuses(13, "vm may not start yet: "));
}

}  // namespace
}  // namespace gpupart::testing
