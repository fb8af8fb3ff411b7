// Attaching, detaching and releasing, against a real libvirtd.

#include <absl/strings/escaping.h>
#include <absl/strings/str_replace.h>

#include <csignal>
#include <cstring>

#include "hosts.h"
#include "libvirtd_fixture.h"

namespace gpupart::testing {
namespace {

using ::testing::SizeIs;
using Libvirtd = LibvirtdFixture;

constexpr char kFirstGpu[] = "gpus {addresses: '7fff:10:00.0'}";
constexpr char kFreePort[] =
    "<controller type='pci' model='pcie-root'/><controller type='pci' model='pcie-root-port'/>";

TEST_F(Libvirtd, AResizeTakesTheDomainAlongAlsoThroughACrash) {
  StartDaemon();
  Define(TinyDomain("vm"));
  ASSERT_OK(client().Allocate("a", kFirstGpu));
  ASSERT_OK(Attach("a", "vm"));
  const std::string with_one = Stored("vm");
  const auto resize = [&](int gpus) {
    return client().Call("Resize", absl::StrCat("allocation_id: 'a' gpus {count: ", gpus, "}"));
  };
  const auto devices = [&] { return Select(Stored("vm"), "//hostdev").size(); };
  const auto may_start = [&] {
    return client().Call("CheckDomain", "domain_xml: '" + absl::CEscape(Stored("vm")) + "'");
  };
  ASSERT_OK(resize(3));
  EXPECT_EQ(devices(), 3);
  EXPECT_EQ(client().Get("a")->domain().name(), "vm");
  EXPECT_TRUE(Eventually([&] { return may_start().ok(); }));

  Inject("reset", "", sim::Effect::kHang);
  machine().TakeOperations();
  auto call = InBackground([&] { return resize(1); });
  ASSERT_TRUE(Reaches("reset"));
  EXPECT_EQ(devices(), 0);
  EXPECT_THAT(may_start(), Fails(Reason::kStaleDomain, "is resized"));
  daemon_->Kill();
  EXPECT_FALSE(call.get().ok());
  ASSERT_OK(machine().ClearFaults());
  Restart();
  EXPECT_TRUE(Eventually([&] { return devices() == 3 && may_start().ok(); }));
  ASSERT_OK(resize(1));
  EXPECT_EQ(Stored("vm"), with_one);

  Define(TinyDomain("by-hand", HostDeviceOnBus("10")));
  EXPECT_THAT(resize(2), Fails(Reason::kDomainAttached, "by-hand"));
  EXPECT_EQ(Stored("vm"), with_one);
}

TEST_F(Libvirtd, AStoppedDomainGetsTheDevicesOnceAndGivesThemBack) {
  StartDaemon();
  Define(TinyDomain("vm", "<graphics type='vnc' passwd='secret'><listen type='none'/></graphics>"));
  Define(TinyDomain("other"));
  const std::string before = Stored("vm");
  const std::string uuid = Select(before, "/domain/uuid").at(0);
  ASSERT_OK(client().Allocate("a", "gpus {count: 2} ttl {seconds: 3000}"));
  ASSERT_OK(client().Allocate("b", 1));

  const auto attached = Attach("a", "vm");
  ASSERT_OK(attached);
  EXPECT_FALSE(attached->hot_plugged());
  EXPECT_FALSE(attached->allocation().has_expire_time());
  EXPECT_EQ(attached->allocation().domain().uuid(), uuid);
  EXPECT_EQ(attached->allocation().domain().state(), v1::DOMAIN_STATE_STOPPED);
  const std::string after = Stored("vm");
  EXPECT_THAT(Select(after, "//hostdev[@managed='no']"), SizeIs(2));
  EXPECT_THAT(Select(after, "//gpupart:allocation/@id | //@passwd"), ElementsAre("a", "secret"));

  daemon_->Kill();
  Restart();
  EXPECT_EQ(client().Get("a")->domain().name(), "vm");
  EXPECT_OK(Attach("a", uuid));
  EXPECT_EQ(Stored("vm"), after);
  EXPECT_EQ(client().CountEvents("ATTACHED"), 1);
  EXPECT_THAT(Attach("a", "other"), Fails(Reason::kDomainAttached, "\"vm\""));
  EXPECT_THAT(Attach("b", "vm"), Fails(Reason::kDomainAttached, "detach a"));
  EXPECT_THAT(Attach("b", "nope"), Fails(Reason::kDomainNotFound, "nope"));
  EXPECT_THAT(Attach("b", ""), Fails(Reason::kInvalidRequest, "domain"));
  EXPECT_THAT(Attach("c", "vm"), Fails(Reason::kAllocationNotFound, ""));
  EXPECT_THAT(client().Release("a"), Fails(Reason::kDomainAttached, "\"vm\""));

  const auto detached = Detach("a");
  ASSERT_OK(detached);
  EXPECT_THAT(detached->domains(), ElementsAre("vm"));
  EXPECT_FALSE(detached->allocation().has_domain());
  EXPECT_EQ(Stored("vm"), before);
  EXPECT_THAT(Detach("a").value().domains(), IsEmpty());

  ASSERT_OK(Attach("a", "other"));
  EXPECT_OK(client().Release("a", "detach_domains: true"));
  EXPECT_THAT(Select(Stored("other"), "//hostdev | //metadata"), IsEmpty());
}

TEST_F(Libvirtd, ALibvirtBefore97IsNeverGivenAVfOnNvidiasDriver) {
  if (strverscmp(Virsh({"--version"}).c_str(), "9.7") >= 0)
    GTEST_SKIP() << "needs libvirt before 9.7";
  Build(absl::StrReplaceAll(TwoGpus(absl::StrCat(kL40s, "vgpu=vendor")), {{"0000:", "7fff:"}}));
  SetLibvirtSettings("");
  Restart();
  ASSERT_OK(client().Allocate("a", "vgpu {type: 'L40S-12Q'}"));
  Define(TinyDomain("vm"));
  const std::string before = Stored("vm");
  EXPECT_THAT(Attach("a", "vm"), Fails(Reason::kUnsupported, "on the driver nvidia; install 9.7"));
  EXPECT_EQ(Stored("vm"), before);
  EXPECT_THAT(client().Call("RenderGuest", "allocation_id: 'a' format: GUEST_FORMAT_LIBVIRT"),
              Fails(Reason::kUnsupported, "install 9.7"));
  EXPECT_OK(client().Call("RenderGuest", "allocation_id: 'a' format: GUEST_FORMAT_QEMU"));
  EXPECT_EQ(client().Check("libvirt").result(), v1::CHECK_RESULT_WARN);
}

TEST_F(Libvirtd, AttachAndShowSayThatTheOwnersPinsAreFarFromTheGpus) {
  Build("7fff:10:00.0 0302 10de:26b9 driver=nvidia numa=1\nnode 0 0-1\nnode 1 2-3\n");
  SetLibvirtSettings("");
  Restart();
  ASSERT_OK(client().Allocate("a", 1));
  Define(Edited(TinyDomain("vm"), "<os>",
                "<numatune><memory mode='strict' nodeset='0'/></numatune><os>"));
  for (const std::vector<std::string>& words :
       {std::vector<std::string>{"attach", "a", "vm"}, {"show", "a"}}) {
    std::vector<std::string> command = {BuildPath("bin/gpupartctl"), "--address",
                                        daemon_->address()};
    command.insert(command.end(), words.begin(), words.end());
    EXPECT_THAT(RunProgram(command).out,
                HasSubstr("its memory is bound to host node 0, far from 7fff:10:00.0"));
  }
  EXPECT_THAT(Stored("vm"), Not(HasSubstr("vcpupin")));
  EXPECT_EQ(client().Check("libvirt").result(), v1::CHECK_RESULT_PASS);
}

TEST_F(Libvirtd, TheOptionsOfAnAttachLastThroughAResizeAndGoWithTheDetach) {
  StartDaemon();
  Define(TinyDomain("vm"));
  ASSERT_OK(client().Allocate("a", kFirstGpu));
  ASSERT_OK(Attach("a", "vm"));
  EXPECT_THAT(Select(Stored("vm"), "//channel"), SizeIs(1));
  ASSERT_OK(Attach("a", "vm", "options {no_agent: true}"));
  ASSERT_OK(client().Call("Resize", "allocation_id: 'a' gpus {count: 2}"));
  EXPECT_THAT(Select(Stored("vm"), "//hostdev"), SizeIs(2));
  EXPECT_THAT(Select(Stored("vm"), "//channel"), IsEmpty());
  ASSERT_OK(Attach("a", "vm"));
  ASSERT_OK(Detach("a"));
  EXPECT_THAT(Select(Stored("vm"), "//channel | //sysinfo | //controller[@type='virtio-serial']"),
              IsEmpty());
}

TEST_F(Libvirtd, ASlicesVfStaysGuardedWhileItWaitsAfterAReboot) {
  const std::string host =
      absl::StrReplaceAll(TwoGpus("0380 8086:56c0 driver=i915 sriov=4"), {{"0000:", "7fff:"}});
  Build(host);
  SetLibvirtSettings("");
  Restart();
  ASSERT_OK(client().Allocate("a", "vgpu {type: 'VF'}"));
  Define(TinyDomain("vm"));
  ASSERT_OK(Attach("a", "vm"));
  const std::string attached = Stored("vm");
  const auto check = [&](const std::string& xml) {
    return client().Call("CheckDomain", "domain_xml: '" + absl::CEscape(xml) + "'");
  };
  EXPECT_TRUE(Eventually([&] { return check(attached).ok(); }));
  const std::string uuid = Select(attached, "/domain/uuid").at(0);
  EXPECT_THAT(check(Edited(attached, uuid, "11111111-2222-4333-8444-555555555555")),
              Fails(Reason::kStaleDomain, "is for domain"));

  ASSERT_OK(Detach("a"));
  Define(TinyDomain(
      "by-hand", Edited(HostDeviceOnBus("10"), "function='0'",
                        absl::StrCat("function='",
                                     Pci(client().Get("a")->slice().vf_address()).function, "'"))));
  daemon_->Reboot(absl::StrReplaceAll(host, {{"sriov=4", ""}}));
  ASSERT_TRUE(GetsConditions("a", "TYPE_NOT_OFFERED"));
  EXPECT_THAT(client().Release("a"), Fails(Reason::kDomainAttached, "by-hand"));
}

TEST_F(Libvirtd, DomainsThatUsersDefinedAreShownAndGuarded) {
  StartDaemon();
  ASSERT_OK(client().Allocate("a", absl::StrCat(kFirstGpu, " ttl {seconds: 3000}")));
  Define(client()
             .Ask<v1::RenderGuestResponse>(
                 "allocation_id: 'a' format: GUEST_FORMAT_LIBVIRT domain_xml: '" +
                 absl::CEscape(TinyDomain("rendered")) + "'")
             .value()
             .content());
  ASSERT_TRUE(ShowsDomain("a", v1::DOMAIN_STATE_STOPPED));
  EXPECT_TRUE(Eventually([&] { return !client().Get("a")->has_expire_time(); }));

  EXPECT_THAT(client().Call("Repair", "allocation_id: 'a' addresses: '7fff:20:00.0'"),
              Fails(Reason::kDomainAttached, "gpupartctl detach a"));

  const std::string by_hand = TinyDomain("by-hand", HostDeviceOnBus("10") + HostDeviceOnBus("30"));
  Define(by_hand);
  EXPECT_THAT(client().Release("a"), Fails(Reason::kDomainAttached, R"("by-hand", "rendered")"));
  EXPECT_EQ(client().List().at(0).domain().name(), "rendered");
  EXPECT_THAT(client().Call("CheckDomain", "domain_xml: '" + absl::CEscape(by_hand) + "'"),
              Fails(Reason::kStaleDomain, "is for domain \"rendered\""));

  EXPECT_OK(client().Release("a", "detach_domains: true"));
  EXPECT_THAT(Select(Stored("rendered"), "//hostdev"), IsEmpty());
  EXPECT_THAT(Select(Stored("by-hand"), "//hostdev/source/address/@bus"), ElementsAre("0x30"));
}

TEST_F(Libvirtd, AnAttachThatCannotWorkChangesNothing) {
  StartDaemon();
  Define(absl::StrReplaceAll(TinyDomain("old"), {{"q35", "pc"}}));
  Define(TinyDomain("vm", kFreePort));
  Virsh({"start", "--paused", "vm"});
  const std::string stored = Stored("vm");
  ASSERT_OK(client().Allocate("one", "gpus {count: 1} ttl {seconds: 3000}"));
  ASSERT_OK(client().Allocate("two", 2));

  EXPECT_THAT(Attach("one", "old"), Fails(Reason::kDomainUnsuitable, "q35"));
  EXPECT_THAT(Attach("two", "vm"), Fails(Reason::kDomainUnsuitable, "1 free PCIe port,"));
  // libvirt finds no such device on this machine, after the definition was changed.
  EXPECT_THAT(Attach("one", "vm"), Fails(Reason::kDomainUnsuitable, "The domain is as it was"));
  EXPECT_EQ(Stored("vm"), stored);
  EXPECT_THAT(Virsh({"dumpxml", "vm"}), Not(HasSubstr("gpupart:")));
  EXPECT_FALSE(client().Get("one")->has_domain());
  EXPECT_TRUE(client().Get("one")->has_expire_time());
  EXPECT_OK(client().Release("one"));
}

TEST_F(Libvirtd, AnOutageFreesNothingAndAnUndefineDoes) {
  StartDaemon();
  for (const std::string name : {"kept", "seen", "unseen"}) {
    Define(TinyDomain(name));
    ASSERT_OK(client().Allocate(name, 1));
    ASSERT_OK(Attach(name, name, name == "kept" ? "" : "release_on_undefine: true"));
  }
  StopLibvirtd();
  ASSERT_TRUE(Announces("LIBVIRT_UNAVAILABLE"));
  EXPECT_TRUE(ShowsDomain("seen", v1::DOMAIN_STATE_UNSPECIFIED));
  EXPECT_THAT(client().Release("kept", "detach_domains: true"),
              Fails(Reason::kLibvirtUnavailable, "may name"));
  ASSERT_EQ(daemon_->Stop(), 0);
  Restart();
  ASSERT_TRUE(Announces("LIBVIRT_UNAVAILABLE", 2));

  StartLibvirtd();
  ASSERT_TRUE(Announces("LIBVIRT_READY"));
  EXPECT_THAT(client().List(), SizeIs(3));
  Virsh({"undefine", "kept"});
  Virsh({"undefine", "seen"});
  ASSERT_TRUE(Announces("RELEASED"));
  EXPECT_TRUE(Announces("DOMAIN_UNDEFINED"));
  EXPECT_THAT(client().Get("seen"), Fails(Reason::kAllocationNotFound, ""));

  daemon_->Kill();
  Virsh({"undefine", "unseen"});
  Restart();
  ASSERT_TRUE(Announces("RELEASED", 2));
  EXPECT_TRUE(ShowsDomain("kept", v1::DOMAIN_STATE_UNDEFINED));
  EXPECT_TRUE(client().Release("kept").value().released());
}

TEST_F(Libvirtd, ADomainThatStillRunsIsNotGone) {
  StartDaemon();
  Define(TinyDomain("vm"));
  const std::string plain = Stored("vm");
  ASSERT_OK(client().Allocate("a", 1));
  ASSERT_OK(Attach("a", "vm", "release_on_undefine: true"));
  // It could not start with the device. The restart shows that events are followed anew.
  Define(plain);
  StopLibvirtd();
  StartLibvirtd();
  Virsh({"start", "--paused", "vm"});
  ASSERT_TRUE(Announces("DOMAIN_STARTED"));
  Virsh({"undefine", "vm"});

  // Once this later undefine has been acted on, so has the first.
  Define(TinyDomain("witness"));
  ASSERT_OK(client().Allocate("b", 1));
  ASSERT_OK(Attach("b", "witness", "release_on_undefine: true"));
  Virsh({"undefine", "witness"});
  ASSERT_TRUE(Announces("RELEASED"));
  EXPECT_EQ(client().Get("a").value().domain().state(), v1::DOMAIN_STATE_RUNNING);

  Virsh({"destroy", "vm"});
  EXPECT_TRUE(Eventually([&] { return client().List().empty(); }));
}

TEST_F(Libvirtd, AFrozenLibvirtdHoldsUpOnlyWhatNeedsIt) {
  Define(TinyDomain("vm"));
  StartDaemon(R"(, "timeout_seconds": 1)");
  ASSERT_OK(client().Allocate("a", 1));
  ASSERT_TRUE(Eventually([&] { return Attach("a", "vm").ok(); }));
  const std::string stored = Stored("vm");

  libvirtd().Signal(SIGSTOP);
  EXPECT_TRUE(ShowsDomain("a", v1::DOMAIN_STATE_UNSPECIFIED));
  EXPECT_THAT(Detach("a"), Fails(Reason::kLibvirtUnavailable, "no answer"));
  EXPECT_THAT(client().Release("a"), Fails(Reason::kLibvirtUnavailable, "no answer"));
  libvirtd().Signal(SIGCONT);
  EXPECT_TRUE(ShowsDomain("a", v1::DOMAIN_STATE_STOPPED));

  // With a limit that the test would not outlast, nothing may wait for it.
  libvirtd().Signal(SIGSTOP);
  ASSERT_EQ(daemon_->Stop(), 0);
  SetLibvirtSettings(R"(, "timeout_seconds": 3600)");
  Restart();
  auto waiting = InBackground([&] { return Detach("a").status(); });
  EXPECT_OK(client().Allocate("b", 1));
  EXPECT_THAT(client().List(), SizeIs(2));
  EXPECT_EQ(daemon_->Stop(), 0);
  EXPECT_FALSE(waiting.get().ok());
  libvirtd().Signal(SIGCONT);
  EXPECT_EQ(Stored("vm"), stored);
}

TEST_F(Libvirtd, TurnedOffItIsNeitherUsedNorWaitedFor) {
  StartDaemon();
  Define(TinyDomain("vm"));
  ASSERT_OK(client().Allocate("a", 1));
  ASSERT_OK(Attach("a", "vm"));
  ASSERT_EQ(daemon_->Stop(), 0);
  SetLibvirtSettings(R"(, "enabled": false)");
  Restart();
  EXPECT_THAT(Attach("a", "vm"), Fails(Reason::kUnsupported, "turned off"));
  EXPECT_OK(client().Release("a"));
}

}  // namespace
}  // namespace gpupart::testing
