// The benchmarks that run the built daemon on a simulated host. docs/performance.md has the method.
// Usage: simulated_bench [--cycles N] [NAME...]. State goes under TMPDIR, which should be on a
// disk.

#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <future>
#include <iostream>
#include <random>
#include <thread>

#include "caller.h"
#include "figures.h"
#include "gpupart/base/clock.h"
#include "gpupart/base/files.h"
#include "gpupart/resources/nvswitch/fabric_manager.h"
#include "gpupart/store/database.h"
#include "gpupart/store/journal.h"
#include "hosts.h"
#include "support/daemon.h"
#include "watching.h"

namespace gpupart::bench {
namespace {

using testing::Daemon;

constexpr int kRounds = 9;
constexpr uint32_t kSizes[] = {1, 2, 4, 8};
constexpr char kWarm[] = R"("monitor_interval_seconds": 1, "vfio": {"warm_pool": true})";

int cycles = 100000;

// The median time of `count` calls, with the sizes in turn. What `after` does is not timed.
double MedianOf(
    int count, const std::function<void(uint32_t)>& call,
    const std::function<void()>& after = [] {}) {
  Samples samples;
  for (int index = 0; index < count; ++index) {
    samples.push_back(SecondsFor([&] { call(kSizes[index % std::size(kSizes)]); }));
    after();
  }
  return Median(samples);
}

void SetLatencies(const sim::Machine& machine, bool on) {
  const std::pair<const char*, int> latencies[] = {{"unbind", 200},   {"bind", 50},
                                                   {"probe", 50},     {"reset", 1200},
                                                   {"activate", 100}, {sim::kColdOpen, 2000}};
  for (const auto& [operation, milliseconds] : latencies) {
    Must(machine.SetLatency(operation, on ? milliseconds : 0));
  }
}

void EightOverOne(Figures& figures) {
  const auto daemon = Daemon::Simulating("hgx-h100", kDefaults);
  const Caller caller(daemon->address());
  std::map<uint32_t, Samples> times;
  for (int round = 0; round < 5; ++round) {
    for (const uint32_t gpus : {1, 8}) {
      SetLatencies(daemon->machine(), true);
      times[gpus].push_back(SecondsFor([&] { caller.Allocate("vm", gpus); }));
      SetLatencies(daemon->machine(), false);
      caller.Release("vm");
    }
  }
  figures.AddRatio("eight_over_one", times[8], times[1]);
}

void PlanOn(const char* profile, const std::string& name, Figures& figures) {
  const auto daemon = Daemon::Simulating(profile, kDefaults);
  const Caller caller(daemon->address());
  const auto echo = [&](uint32_t) { caller.Echo(); };
  const auto plan = [&](uint32_t gpus) { caller.Plan(gpus); };
  const auto pause = [] { std::this_thread::sleep_for(Milliseconds(20)); };
  Samples plans, echoes, lone_plans, lone_echoes;
  for (int round = 0; round < kRounds; ++round) {
    // In short turns, since the cost of a wake-up drifts by more than the figure is worth.
    Samples echo_turns, plan_turns;
    for (int turn = 0; turn < 20; ++turn) {
      echo_turns.push_back(MedianOf(200, echo));
      plan_turns.push_back(MedianOf(200, plan));
    }
    echoes.push_back(Median(echo_turns));
    plans.push_back(Median(plan_turns));
    lone_echoes.push_back(MedianOf(12, echo, pause));
    lone_plans.push_back(MedianOf(12, plan, pause));
  }
  figures.AddRatio(name, plans, echoes);
  figures.AddRatio("lone_" + name, lone_plans, lone_echoes);
}

void PlanOverEcho(Figures& figures) {
  PlanOn("hgx-h100", "plan_over_echo", figures);
  PlanOn("pcie-l40s", "plan_no_fabric_over_echo", figures);
}

// The calls that no Allocate can do without: a list to plan on, the activation, and a list to
// confirm it. They go straight to a stand-in of their own, with no helper in between.
class BareFabric {
 public:
  BareFabric() {
    const std::string board = dir_ / "board";
    Must(sim::Machine::Create(board, sim::LoadDescription("hgx-h100").value()).status());
    setenv(sim::kMachineVariable, board.c_str(), 1);
  }
  BareFabric(const BareFabric&) = delete;
  BareFabric& operator=(const BareFabric&) = delete;
  ~BareFabric() { unsetenv(sim::kMachineVariable); }

  void Activate(uint32_t gpus) {
    const std::vector<FabricPartition> table = ListFabricPartitions(fabric_).value().partitions;
    id_ = std::ranges::find(table, gpus, [](const auto& row) { return row.gpus.size(); })->id;
    Must(SetFabricPartitionActive(fabric_, id_, true));
    Must(ListFabricPartitions(fabric_).status());
  }
  void Deactivate() const { Must(SetFabricPartitionActive(fabric_, id_, false)); }

 private:
  const testing::TempDir dir_;
  const FabricEndpoint fabric_{testing::BuildPath("lib/gpupart/sim/libnvfm.so.1"),
                               "unix:/stand-in"};
  uint32_t id_ = 0;
};

void AllocateOn(const char* profile, const char* name, Figures& figures) {
  const auto daemon = Daemon::Simulating(profile, kWarm);
  const Caller caller(daemon->address());
  caller.Allocate("vm", 8);
  caller.Release("vm");
  Database database = Database::Open(daemon->dir().Write("floor.db", "")).value();
  Must(
      database.RunScript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
                         "CREATE TABLE floor (id INTEGER PRIMARY KEY, value INTEGER)"));
  int64_t value = 0;
  const auto floor = [&](uint32_t) {
    caller.Echo();
    for (int commit = 0; commit < 2; ++commit) {
      Must(database.Run("INSERT OR REPLACE INTO floor VALUES (1, ?)", {++value}));
    }
  };
  // A write-ahead log that is still growing commits more slowly than one that is being reused.
  MedianOf(1000, floor);
  const bool has_fabric = !daemon->machine().PartitionGpus(0).empty();
  BareFabric fabric;
  Samples allocations, floors, leasts;
  for (int round = 0; round < kRounds; ++round) {
    floors.push_back(MedianOf(100, floor));
    // Each Allocate follows a release, with cold caches and helpers still ending. So must its
    // least.
    Samples allocation, least;
    for (int turn = 0; turn < 100; ++turn) {
      const uint32_t gpus = kSizes[turn % std::size(kSizes)];
      allocation.push_back(SecondsFor([&] { caller.Allocate("vm", gpus); }));
      caller.Release("vm");
      if (!has_fabric) continue;
      least.push_back(SecondsFor([&] {
        floor(gpus);
        fabric.Activate(gpus);
      }));
      fabric.Deactivate();
      caller.Allocate("vm", gpus);
      caller.Release("vm");
    }
    allocations.push_back(Median(allocation));
    if (has_fabric) leasts.push_back(Median(least));
  }
  figures.AddRatio(name, allocations, floors);
  if (has_fabric) figures.AddRatio("least_allocate_over_floor", leasts, floors);
}

void AllocateOverFloor(Figures& figures) {
  AllocateOn("hgx-h100", "allocate_over_floor", figures);
  AllocateOn("pcie-l40s", "allocate_no_fabric_over_floor", figures);
}

// Over about one allocation and release with the latencies on.
double ReadP99(const Caller& caller) {
  Samples samples;
  for (const Instant end = Clock::now() + std::chrono::seconds(3); Clock::now() < end;) {
    samples.push_back(SecondsFor([&] { caller.GetHost(); }));
    std::this_thread::sleep_for(Milliseconds(1));
  }
  return Quantile(samples, 0.99);
}

void ReadUnderLoad(Figures& figures) {
  const auto daemon = Daemon::Simulating("hgx-h100", kDefaults);
  const sim::Machine machine = daemon->machine();
  const Caller caller(daemon->address());
  SetLatencies(machine, true);
  Must(machine.SetLatency(sim::kColdOpen, 0));
  Samples loaded, idle;
  for (int round = 0; round < 5; ++round) {
    idle.push_back(ReadP99(caller));
    std::atomic<bool> done = false;
    const auto churn = [&](const std::string& id, uint32_t gpus) {
      return std::async(std::launch::async, [&, id, gpus] {
        while (!done) {
          caller.Allocate(id, gpus);
          caller.Release(id);
        }
      });
    };
    machine.TakeOperations();
    Must(machine.AddFault({.operation = {"unbind"}, .effect = sim::Effect::kHang}));
    std::vector<std::future<void>> clients;
    clients.push_back(churn("hung", 1));
    if (!testing::Eventually([&] {
          return std::ranges::count(machine.TakeOperations(), "unbind", &sim::Operation::name) > 0;
        })) {
      throw std::runtime_error("no unbind began");
    }
    for (const uint32_t gpus : {4, 2, 1})
      clients.push_back(churn(absl::StrCat("slow", gpus), gpus));
    loaded.push_back(ReadP99(caller));
    done = true;
    Must(machine.ClearFaults());
    for (std::future<void>& client : clients) client.get();
  }
  figures.AddRatio("read_p99_under_load", loaded, idle);
}

void StartAtTenTimesTheSize(Figures& figures) {
  const std::string config = absl::StrCat(kDefaults, R"(, "nics": {"hand_out": "vfs"})");
  Daemon small({"--simulate", HostWith(500)}, config);
  Daemon large({"--simulate", HostWith(5000)}, config);
  const auto start = [](Daemon& daemon) {
    const double time = SecondsFor([&] {
      daemon.Launch();
      const Caller ready(daemon.address());
    });
    daemon.Stop();
    return time;
  };
  // The first start also builds the simulated machine.
  start(small);
  start(large);
  Samples smalls, larges;
  for (int round = 0; round < kRounds; ++round) {
    smalls.push_back(start(small));
    larges.push_back(start(large));
  }
  figures.AddRatio("start_10x", larges, smalls);
}

// Pages that they share count for each of them.
double ResidentMib(pid_t daemon) {
  double total = 0;
  for (const std::string& process : testing::FamilyOf(daemon)) {
    const std::string status = ReadFile(process + "/status").value_or("");
    if (const size_t at = status.find("VmRSS:"); at != std::string::npos)
      total += std::stod(status.substr(at + 6)) / 1024;
  }
  return total;
}

double StateMib(const Daemon& daemon) {
  const std::string file = daemon.state_dir() + "/state.db";
  return static_cast<double>(std::filesystem::file_size(file) +
                             std::filesystem::file_size(file + "-wal")) /
         (1 << 20);
}

void Footprint(Figures& figures) {
  const auto daemon =
      Daemon::Simulating("hgx-h100", absl::StrCat(kWarm, R"(, "log_level": "warning")"));
  const Caller caller(daemon->address());
  for (int cycle = 1; cycle <= cycles; ++cycle) {
    const std::string id = absl::StrCat("vm-", cycle);
    caller.Allocate(id, cycle % 100 == 0 ? 8 : 1);
    caller.Release(id);
    if (cycle % 500 == 1) caller.Cool();
    if (cycle != cycles / 2) continue;
    figures.Add("rss_mib_halfway", ResidentMib(daemon->process().pid()));
    figures.Add("state_mib_halfway", StateMib(*daemon));
  }
  figures.Add("rss_mib", ResidentMib(daemon->process().pid()));
  figures.Add("state_mib", StateMib(*daemon));
  figures.Add("rss_cycles", cycles);
}

// Repeats what the journal holds, over 390 days and for 100 tenants, until there are a million
// entries.
void FillJournal(const Daemon& daemon) {
  constexpr int64_t kEntries = 1'000'000;
  const int64_t step_ms = Milliseconds(std::chrono::days(390)).count() / kEntries;
  const int64_t first_ms = UnixMilliseconds() - step_ms * kEntries;
  Database database = Database::Open(daemon.state_dir() + "/state.db").value();
  const Database::Rows real =
      database
          .Query(
              "SELECT keys, body FROM journal WHERE keys NOT LIKE 'part/%' OR instr(body, 'bench')")
          .value();
  Must(database.RunScript(
      "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -1000000"));
  std::mt19937 random(1);
  Must(database.InTransaction([&] {
    for (int64_t index = 0; index < kEntries; ++index) {
      const std::vector<std::string>& row = real[index % real.size()];
      const std::string keys =
          absl::StrReplaceAll(row[0], {{"bench", absl::StrCat("tenant", random() % 100)},
                                       {"/vm", absl::StrCat("/", random())}});
      const int64_t start_ms = first_ms + index * step_ms;
      const int64_t length_ms = keys.starts_with("part/") ? 0 : int64_t{1000} << random() % 21;
      const std::string name = keys.starts_with("usage/") ? absl::StrCat(start_ms, "/usage") : "";
      RETURN_IF_ERROR(WriteJournal(
          database, {absl::StrSplit(keys, '\n'), start_ms, start_ms + length_ms, row[1], name}));
    }
    return absl::OkStatus();
  }));
  Must(database.RunScript("PRAGMA journal_mode = WAL"));
}

void MillionRecords(Figures& figures) {
  const auto empty = Daemon::Simulating("hgx-h100", kWarm);
  const auto full = Daemon::Simulating("hgx-h100", kWarm);
  for (const Daemon* daemon : {empty.get(), full.get()}) {
    const Caller caller(daemon->address());
    for (int gpu = 0; gpu < 8; ++gpu) caller.Allocate(absl::StrCat("vm", gpu), 1);
    for (int gpu = 0; gpu < 8; ++gpu) caller.Release(absl::StrCat("vm", gpu));
  }
  empty->Stop();
  full->Stop();
  FillJournal(*full);
  empty->Start();
  full->Start();

  const Caller to_empty(empty->address());
  const Caller to_full(full->address());
  const auto whole_page = [](int records) {
    if (records != 100) throw std::runtime_error("a page was not full");
  };
  Samples echoes, histories, usages, with_none, with_all;
  for (int round = 0; round < kRounds; ++round) {
    echoes.push_back(MedianOf(500, [&](uint32_t) { to_full.Echo(); }));
    histories.push_back(
        MedianOf(200, [&](uint32_t) { whole_page(to_full.ReadHistory("19:00.0")); }));
    usages.push_back(MedianOf(200, [&](uint32_t) { whole_page(to_full.ReadUsage("tenant7")); }));
    Samples times[2];
    for (int turn = 0; turn < 60; ++turn) {
      const Caller& caller = turn % 2 == 0 ? to_empty : to_full;
      times[turn % 2].push_back(SecondsFor([&] { caller.Allocate("vm", 1); }));
      caller.Release("vm");
    }
    with_none.push_back(Median(times[0]));
    with_all.push_back(Median(times[1]));
  }
  figures.AddRatio("history_page_over_echo", histories, echoes);
  figures.AddRatio("usage_page_over_echo", usages, echoes);
  figures.AddRatio("allocate_full_over_empty", with_all, with_none);
  figures.Add("million_records_mib", StateMib(*full));
}

int Run(const std::vector<std::string>& arguments) {
  const std::map<std::string, void (*)(Figures&)> benchmarks = {
      {"allocate_over_floor", AllocateOverFloor}, {"eight_over_one", EightOverOne},
      {"million_records", MillionRecords},        {"plan_over_echo", PlanOverEcho},
      {"read_p99_under_load", ReadUnderLoad},     {"rss_mib", Footprint},
      {"start_10x", StartAtTenTimesTheSize},      {"idle_cpu_percent", IdleCpu},
      {"fault_to_event_ms", FaultToEvent}};
  std::set<std::string> wanted;
  for (size_t index = 0; index < arguments.size(); ++index) {
    if (benchmarks.contains(arguments[index])) {
      wanted.insert(arguments[index]);
    } else if (arguments[index] == "--cycles" && index + 1 < arguments.size() &&
               absl::SimpleAtoi(arguments[index + 1], &cycles) && cycles >= 2) {
      ++index;
    } else {
      std::cerr << "Usage: simulated_bench [--cycles N] [NAME...]; see docs/performance.md\n";
      return 2;
    }
  }
  Figures figures;
  for (const auto& [name, benchmark] : benchmarks) {
    if (wanted.empty() || wanted.contains(name)) benchmark(figures);
  }
  figures.Print();
  return 0;
}

}  // namespace
}  // namespace gpupart::bench

int main(int argc, char** argv) {
  try {
    return gpupart::bench::Run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::cerr << "simulated_bench: " << error.what() << "\n";
    return 1;
  }
}
