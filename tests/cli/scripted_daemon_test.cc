// Answers that the real daemon cannot be made to give: a newer one's, and hostile text.

#include "cli/scripted.h"

namespace gpupart::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

// The allocation id of a request selects its answer.
class ScriptedService final : public v1::HostService::Service {
  grpc::Status GetHost(grpc::ServerContext* /*context*/, const v1::GetHostRequest* /*request*/,
                       v1::GetHostResponse* response) override {
    return Answer(R"pb(host {
                         name: "a\033[2J\302\233b"
                         fabric { mode: 77 state: 78 }
                       })pb",
                  response);
  }

  grpc::Status GetTopology(grpc::ServerContext* /*context*/,
                           const v1::GetTopologyRequest* /*request*/,
                           v1::GetTopologyResponse* response) override {
    return Answer(R"pb(devices {
                         address: "0000:01:00.0"
                         parent_address: "0000:01:00.0"
                         kind: 55
                         state: 56
                         model: "m\033"
                         state_detail: "d\033"
                       })pb",
                  response);
  }

  grpc::Status GetAllocation(grpc::ServerContext* /*context*/,
                             const v1::GetAllocationRequest* request,
                             v1::GetAllocationResponse* response) override {
    const std::map<std::string, std::string> allocations = {
        {"newer", R"(state: 44 tenant: "t\033" conditions { type: 45 message: "m\033" })"},
        {"releasing", "state: ALLOCATION_STATE_RELEASING"},
        {"degraded", R"(state: ALLOCATION_STATE_PREPARING
                        conditions { type: CONDITION_TYPE_DEGRADED message: "gone" })"},
        {"limping", R"(state: ALLOCATION_STATE_READY
                       conditions { type: CONDITION_TYPE_DEGRADED reason: "R" message: "slow" })"},
    };
    const std::string& id = request->allocation_id();
    return Answer("allocation_id: '" + id + "' " + allocations.at(id),
                  response->mutable_allocation());
  }

  grpc::Status Release(grpc::ServerContext* /*context*/, const v1::ReleaseRequest* request,
                       v1::ReleaseResponse* /*response*/) override {
    const std::map<std::string, grpc::Status> errors = {
        {"newer", Refusal(grpc::StatusCode::FAILED_PRECONDITION, "NEW_REASON")},
        {"busy", Refusal(grpc::StatusCode::UNAVAILABLE, "TOO_MANY_CALLS")},
        {"bug", Refusal(grpc::StatusCode::INTERNAL, "INTERNAL")},
        {"bare", {grpc::StatusCode::INTERNAL, "stream reset"}},
    };
    return errors.at(request->allocation_id());
  }

  grpc::Status WatchEvents(grpc::ServerContext* /*context*/,
                           const v1::WatchEventsRequest* /*request*/,
                           grpc::ServerWriter<v1::WatchEventsResponse>* stream) override {
    v1::WatchEventsResponse response;
    Answer(R"(missed: 40 event { sequence: 41 severity: 9 message: "m\033" })", &response);
    stream->Write(response);
    return grpc::Status::OK;
  }
};

using ScriptedDaemonTest = ScriptedTest<ScriptedService>;

TEST_F(ScriptedDaemonTest, ShowsEnumValuesThatItDoesNotKnow) {
  EXPECT_THAT(Ctl({"status"}), Prints("unknown (77), unknown (78)"));
  EXPECT_THAT(Ctl({"status", "--json"}), Prints("\"mode\": 77"));
  EXPECT_THAT(Ctl({"topology"}), Prints("0000:01:00.0 unknown (55)"));
  EXPECT_THAT(Ctl({"show", "newer"}), Prints("unknown (44)"));
}

TEST_F(ScriptedDaemonTest, PassesNoControlCharacterOn) {
  for (Words command : std::vector<Words>{
           {"status"}, {"topology"}, {"show", "newer"}, {"release", "newer"}, {"events"}}) {
    const Finished text = Ctl(command);
    EXPECT_THAT(text.out + text.err, HasSubstr("\\x1b"));
    command.emplace_back("--json");
    const Finished json = Ctl(command);
    EXPECT_THAT(json.out, HasSubstr("\\u001b"));
    const std::string all = text.out + text.err + json.out + json.err;
    EXPECT_THAT(all, Not(HasSubstr("\x1b")));
    EXPECT_THAT(all, Not(HasSubstr("\xc2\x9b")));
  }
}

TEST_F(ScriptedDaemonTest, SaysNothingOfSimulationOnARealHost) {
  EXPECT_THAT(Ctl({"status"}).out, Not(HasSubstr("simulated")));
  EXPECT_EQ(Ctl({"topology"}).err, "");
}

TEST_F(ScriptedDaemonTest, ChoosesTheExitCodeByCodeAndReason) {
  EXPECT_THAT(Ctl({"release", "newer", "--json"}), Prints(R"("reason":"NEW_REASON")", 6));
  EXPECT_THAT(Ctl({"release", "busy"}), Refuses(7, "[TOO_MANY_CALLS]"));
  EXPECT_THAT(Ctl({"release", "bug"}), Refuses(1, "[INTERNAL]"));
  EXPECT_THAT(Ctl({"release", "bare"}), Refuses(10, "Repeating the command is safe"));
  EXPECT_THAT(Ctl({"reset", "19:00.0"}), Refuses(6, "an older gpupartd"));
}

TEST_F(ScriptedDaemonTest, WaitEndsWhenWaitingCannotHelp) {
  EXPECT_THAT(Ctl({"wait", "releasing"}), Refuses(4, "releasing is being released"));
  EXPECT_THAT(Ctl({"wait", "degraded"}), Refuses(6, "gone [ALLOCATION_DEGRADED]"));
  EXPECT_THAT(Ctl({"wait", "limping"}),
              Prints("limping is ready.\nlimping is degraded (R): slow\n"));
}

TEST_F(ScriptedDaemonTest, SaysWhenEventsWereMissed) {
  EXPECT_THAT(Ctl({"events"}).err, HasSubstr("missed 40 events before number 41"));
  EXPECT_THAT(Ctl({"events", "--json"}), Prints(R"("missed":"40")"));
}

}  // namespace
}  // namespace gpupart::testing
