// The shipped hook and CheckDomain. The lab has libvirtd run the hook.

#include <absl/strings/escaping.h>

#include "libvirtd_fixture.h"

namespace gpupart::testing {
namespace {

constexpr char kHookedGpu[] = "gpus {addresses: '7fff:10:00.0'}";

class Hook : public DaemonFixture {
 protected:
  void SetUp() override {
    Start(UnrealHost());
    ASSERT_OK(client().Allocate("a", kHookedGpu));
    rendered_ = client()
                    .Ask<v1::RenderGuestResponse>("allocation_id: 'a' format: GUEST_FORMAT_LIBVIRT")
                    .value()
                    .content();
  }

  absl::StatusOr<std::string> Check(const std::string& xml) const {
    ASSIGN_OR_RETURN(const auto response, client().Ask<v1::CheckDomainResponse>(
                                              "domain_xml: '" + absl::CEscape(xml) + "'"));
    return response.allocation_id();
  }

  Finished Run(const std::string& xml, const std::string& operation = "prepare",
               const std::string& programs = BuildPath("bin")) const {
    return RunProgram(
        {"sh", "-c", R"(PATH=$1 exec "$2" vm "$3" begin - <"$4")", "sh", programs,
         SourcePath("config/libvirt/gpupart"), operation, daemon_->dir().Write("domain.xml", xml)},
        {"GPUPART_ADDRESS=" + daemon_->address()});
  }

  std::string rendered_;
};

TEST_F(Hook, RefusesAnAllocationThatIsGoneOrReused) {
  EXPECT_EQ(Check(rendered_).value(), "a");
  const Finished passed = Run(rendered_, "migrate");
  EXPECT_EQ(passed.exit_code, 0) << passed.err;
  // libvirt would take any output for a new definition.
  EXPECT_EQ(passed.out, "");

  ASSERT_OK(client().Release("a"));
  for (const char* operation : {"prepare", "migrate", "restore"}) {
    const Finished refused = Run(rendered_, operation);
    EXPECT_NE(refused.exit_code, 0);
    EXPECT_THAT(refused.err, HasSubstr("was released"));
  }
  EXPECT_EQ(Run(rendered_, "start").exit_code, 0);
  ASSERT_OK(client().Allocate("a", kHookedGpu));
  EXPECT_THAT(Check(rendered_), Fails(Reason::kStaleDomain, "an earlier allocation"));
}

TEST_F(Hook, RefusesAddressesThatAreNotTheAllocations) {
  const std::string with_another =
      Edited(rendered_, "</devices>", HostDeviceOnBus("30") + "</devices>");
  EXPECT_OK(Check(with_another));
  ASSERT_OK(client().Allocate("b", "gpus {addresses: '7fff:30:00.0'}"));
  EXPECT_THAT(Check(with_another), Fails(Reason::kStaleDomain, "7fff:30:00.0"));

  ASSERT_OK(client().Call("Repair", "allocation_id: 'a' addresses: '7fff:20:00.0'"));
  EXPECT_THAT(Check(rendered_), Fails(Reason::kStaleDomain, "7fff:10:00.0"));
}

TEST_F(Hook, LetsOtherDomainsPass) {
  EXPECT_EQ(Check(TinyDomain("free", HostDeviceOnBus("20"))).value(), "");
  EXPECT_EQ(Check(TinyDomain("by-hand", HostDeviceOnBus("10"))).value(), "a");
  EXPECT_EQ(Check(TinyDomain(std::string(2 << 20, 'x'))).value(), "");
  EXPECT_THAT(Check("<domain>"), Fails(Reason::kInvalidRequest, "not a libvirt domain"));

  ASSERT_EQ(daemon_->Stop(), 0);
  EXPECT_EQ(Run(TinyDomain("vm")).exit_code, 0);
}

TEST_F(Hook, WithoutTheClientOnlyOtherDomainsPass) {
  const TempDir programs;
  ASSERT_EQ(
      RunProgram({"sh", "-c", R"sh(ln -s "$(command -v grep)" "$0")sh", programs.path()}).exit_code,
      0);
  EXPECT_EQ(Run(TinyDomain("vm"), "prepare", programs.path()).exit_code, 0);
  const Finished refused = Run(rendered_, "prepare", programs.path());
  EXPECT_EQ(refused.exit_code, 1);
  EXPECT_THAT(refused.err, HasSubstr("gpupartctl is not on PATH"));

  // A security module refuses in the same way as this file's mode does.
  programs.Write("gpupartctl", "");
  EXPECT_EQ(Run(TinyDomain("vm"), "prepare", programs.path()).exit_code, 0);
  EXPECT_EQ(Run(rendered_, "prepare", programs.path()).exit_code, 1);
}

TEST_F(Hook, WaitsWhileTheAllocationIsPreparedAfterAReboot) {
  daemon_->Kill();
  ASSERT_TRUE(Eventually([&] { return daemon_->HelpersIdle(); }));
  ASSERT_OK(machine().Reboot());
  Inject("reset", "7fff:10:00.0", sim::Effect::kHang);
  daemon_->Start();
  auto hook = InBackground([&] { return Run(rendered_); });
  EXPECT_THAT(Check(rendered_), Fails(Reason::kAllocationWaiting, "not ready"));
  EXPECT_THAT(Check(TinyDomain("by-hand", HostDeviceOnBus("10"))),
              Fails(Reason::kAllocationWaiting, "not ready"));
  ASSERT_OK(machine().ClearFaults());
  EXPECT_EQ(hook.get().exit_code, 0);
  EXPECT_EQ(client().Get("a")->state(), v1::ALLOCATION_STATE_READY);
}

}  // namespace
}  // namespace gpupart::testing
