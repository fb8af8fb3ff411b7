// What a tenant leaves in a device, and whether the next one can get it.

#include "gpupart/sim/health.h"
#include "hand_over/fixture.h"

namespace gpupart::testing {
namespace {

using Verify = HandOverFixture;

TEST_F(Verify, AnUntouchedGpuIsVerifiedBothWays) {
  Start(TwoGpus(kHopperCard));
  ASSERT_OK(client().Allocate("vm", kFirstGpu));
  ASSERT_OK(StartUsing(machine(), *client().Get("vm"), "acme"));
  ASSERT_OK(client().Release("vm"));
  const v1::Receipt receipt = ReceiptOf("vm");
  EXPECT_TRUE(receipt.verified());
  for (const auto& side : {receipt.before(), receipt.after()}) {
    EXPECT_THAT(Lines(side),
                AllOf(Contains(AllOf(HasSubstr("baseline PASSED"), HasSubstr("ecc=on"),
                                     HasSubstr("vbios=96.00"))),
                      Contains(AllOf(HasSubstr("reset DONE"), HasSubstr("method=bus"))),
                      Contains(HasSubstr("memory_clear PASSED")), Contains(HasSubstr("cc=off"))));
  }
}

TEST_F(Verify, ASettingIsRestoredThoughThePersistenceDaemonDidNotLetGoAtFirst) {
  Start(TwoGpus(kHopperCard));
  Visit("ecc", "on");
  // The host changes it, and a reset makes that count.
  Change("ecc", "off");
  ASSERT_OK(machine().SetPersistenceMode(Pci("10"), false));
  ASSERT_OK(machine().Rebind(Pci("10"), "vfio-pci"));
  ASSERT_OK(machine().StartVm("host", {Pci("10")}));
  ASSERT_OK(machine().Rebind(Pci("10"), "nvidia"));
  ASSERT_OK(machine().SetPersistenceMode(Pci("10"), true));

  Inject("persistence", "10", sim::Effect::kFail);
  EXPECT_THAT(client().Call("ResetDevice", "address: '10:00.0'"),
              Fails(Reason::kDriverUnavailable, "nvidia-persistenced"));
  EXPECT_EQ(client().Device("10").state(), v1::DEVICE_STATE_FREE);
  EXPECT_EQ(Setting("ecc"), "on");
  EXPECT_TRUE(machine().PersistenceMode(Pci("10")));
}

// The GPUs of one allocation are read in one go, and each must still be judged by itself.
TEST_F(Verify, EachGpuOfOneReleaseIsJudgedAlone) {
  Start(SmallBoard());
  ASSERT_OK(client().Allocate("vm", 4));
  Change("ecc", "off", "10");
  Change("vbios", "96.00.99", "30");
  ASSERT_OK(sim::SetRowRemap(machine(), Pci("40"), sim::RowRemap::kFailed));
  ASSERT_OK(client().Release("vm"));
  EXPECT_EQ(Setting("ecc"), "on");
  EXPECT_EQ(client().Device("10").state(), v1::DEVICE_STATE_FREE);
  EXPECT_EQ(client().Device("20").state(), v1::DEVICE_STATE_FREE);
  EXPECT_THAT(client().Device("30").state_detail(), HasSubstr("vbios went"));
  EXPECT_THAT(client().Device("40").state_detail(), HasSubstr("could not be remapped"));
}

// What the others said on their way out must not stand in for the answer that was not had.
TEST_F(Verify, AGpuThatHangsAtItsReleaseHidesNoChangeOfAnother) {
  Start(SmallBoard(), R"("timeouts": {"nvml_seconds": 3})");
  ASSERT_OK(client().Allocate("vm", 4));
  Change("vbios", "96.00.99", "30");
  Inject("nvml_query", "10", sim::Effect::kHang, -1);
  ASSERT_OK(client().Release("vm"));
  EXPECT_EQ(client().Device("10").state(), v1::DEVICE_STATE_QUARANTINED);
  EXPECT_THAT(client().Device("30").state_detail(), HasSubstr("vbios went"));
  for (const char* sound : {"20", "40"}) EXPECT_TRUE(Becomes(v1::DEVICE_STATE_FREE, sound));
}

TEST_F(Verify, EccIsRestoredWithOrWithoutTheWarmPool) {
  for (const std::string config : {"", kWarmPool}) {
    Start(SmallBoard(), config);
    EXPECT_THAT(Visit("ecc", "off").quarantined_devices(), IsEmpty());
    EXPECT_EQ(Setting("ecc"), "on");
    EXPECT_EQ(client().Device("10").warm(), !config.empty());
    EXPECT_THAT(Lines(ReceiptOf("vm").after()),
                Contains(HasSubstr("baseline RESTORED ecc was off and not on")));
    EXPECT_EQ(client().CountEvents("SETTING_RESTORED"), 1);

    ASSERT_OK(client().Allocate("next", kFirstGpu));
    EXPECT_TRUE(ReceiptOf("next").verified());
    // What the last tenant did is no business of this one's.
    EXPECT_THAT(ReceiptOf("next").DebugString(), Not(HasSubstr("was off")));
  }
}

TEST_F(Verify, DramEncryptionAndMigAreRestored) {
  Start(TwoGpus("0302 10de:2901 driver=nvidia"), R"("fabric": {"mode": "none"})");
  EXPECT_THAT(Visit("dram_encryption", "on").quarantined_devices(), IsEmpty());
  EXPECT_EQ(Setting("dram_encryption"), "off");

  // Only this generation keeps MIG mode through a reset.
  Start(TwoGpus("0302 10de:20f1 driver=nvidia"));
  ASSERT_OK(client().Allocate("vm", kFirstGpu));
  ASSERT_OK(machine().SetMigMode(Pci("10"), true));
  ASSERT_OK(client().Release("vm"));
  EXPECT_FALSE(machine().Slices(Pci("10")).mig_mode);
  EXPECT_THAT(Lines(ReceiptOf("vm").after()), Contains(HasSubstr("RESTORED mig was on")));
}

TEST_F(Verify, ASettingThatDoesNotTakeIsQuarantinedWithItsCommand) {
  for (const sim::Effect effect : {sim::Effect::kIgnore, sim::Effect::kFail}) {
    Start(TwoGpus(kHopperCard));
    Inject("lasting_mode", "10", effect);
    EXPECT_THAT(
        Visit("ecc", "off").quarantined_devices().at(0).state_detail(),
        AllOf(HasSubstr("ecc went from on to off"), HasSubstr("nvidia-smi -i 0000:10:00.0 -e 1")));
    ASSERT_OK(client().Call("ResetDevice", "address: '10:00.0'"));
    EXPECT_EQ(Setting("ecc"), "on");
  }
}

TEST_F(Verify, OtherFirmwareIsQuarantinedUntilItIsAccepted) {
  for (const std::string config : {"", kWarmPool}) {
    Start(TwoGpus(kHopperCard), config);
    EXPECT_THAT(Visit("vbios", "96.00.99").quarantined_devices().at(0).state_detail(),
                AllOf(HasSubstr("vbios went from 96.00.00.00.01 to 96.00.99"),
                      HasSubstr("accept-baseline 0000:10:00.0")));
    EXPECT_THAT(Lines(ReceiptOf("vm").after()),
                Contains("outcome FAILED quarantined: DEVICE_CHANGED"));
    EXPECT_THAT(client().Call("ResetDevice", "address: '10:00.0'"),
                Fails(Reason::kHardwareFailed, "vbios"));
    EXPECT_THAT(Ctl({"accept-baseline", "10:00.0"}), Prints("Accepted"));
    ASSERT_OK(client().Allocate("next", kFirstGpu));
    EXPECT_TRUE(ReceiptOf("next").verified());
  }
}

TEST_F(Verify, AnUpdateOfIdleGpusIsCaughtAndCanBeAcceptedForTheHost) {
  Start(TwoGpus(kHopperCard));
  ASSERT_OK(client().Allocate("vm", kFirstGpu));
  ASSERT_OK(client().Release("vm"));
  ASSERT_OK(client().Allocate("busy", "gpus {addresses: '20:00.0'}"));
  Change("vbios", "97");
  EXPECT_THAT(client().Allocate("vm", kFirstGpu), Fails(Reason::kHardwareFailed, "vbios went"));
  EXPECT_THAT(Ctl({"accept-baseline", "--host"}),
              AllOf(Prints("for 0000:10:00.0"), Prints("Skipped 0000:20:00.0")));
  EXPECT_OK(client().Allocate("vm", kFirstGpu));
  // Its tenant would be setting the baseline.
  EXPECT_THAT(client().Call("AcceptBaseline", "address: '20:00.0'"),
              Fails(Reason::kDeviceAllocated, "busy"));
}

TEST_F(Verify, TheRegistersSayWhyTheDriverRefusesAGpu) {
  Start(TwoGpus(kHopperCard));
  EXPECT_THAT(Visit("cc", "on").quarantined_devices().at(0).state_detail(),
              AllOf(HasSubstr("confidential mode (cc) went from off to on"),
                    HasSubstr("--set-cc-mode=off")));
  Change("cc", "off");
  EXPECT_OK(client().Call("ResetDevice", "address: '10:00.0'"));
  EXPECT_OK(client().Allocate("next", kFirstGpu));
}

TEST_F(Verify, ErrorCountsMayGrowAndMayNotBeErased) {
  Start(TwoGpus(kHopperCard));
  EXPECT_THAT(Visit("ecc_errors", "9").quarantined_devices(), IsEmpty());
  EXPECT_THAT(Visit("ecc_errors", "10").quarantined_devices(), IsEmpty());
  EXPECT_THAT(Visit("ecc_errors", "9").quarantined_devices().at(0).state_detail(),
              HasSubstr("corrected_errors went from 10 to 9"));
}

TEST_F(Verify, ANicsFirmwareIsCompared) {
  Start(TwoPairs(kIb), R"("network": {"pkeys": {"first": 1, "last": 9}})");
  ASSERT_OK(
      client().Allocate("vm", absl::StrCat(kFirstGpu, "nics {per_gpu: 1} network {pkey: 2}")));
  Change("firmware", "28.0.1", "11");
  const v1::Device nic = client().Release("vm").value().quarantined_devices().at(0);
  EXPECT_EQ(nic.address(), "0000:11:00.0");
  EXPECT_THAT(nic.state_detail(), HasSubstr("nic_firmware went from 28.39.1002 to 28.0.1"));
  EXPECT_THAT(Lines(ReceiptOf("vm", 1).before()), Contains(HasSubstr("joined=pkey 0x0002")));
  EXPECT_THAT(Lines(ReceiptOf("vm", 1).after()), Contains(HasSubstr("left=pkey 0x0002")));
}

TEST_F(Verify, TheConfigsValuesComeBeforeTheBaseline) {
  Build(TwoGpus(kHopperCard),
        R"("hand_over": {"wanted": {"ecc": "on", "vbios": ["95", "96.00.00.00.01"]}})");
  Change("ecc", "off");
  Change("vbios", "94", "20");
  Restart();
  ASSERT_OK(client().Allocate("vm", kFirstGpu));
  EXPECT_EQ(Setting("ecc"), "on");
  EXPECT_THAT(client().Allocate("other", 1),
              Fails(Reason::kHardwareFailed, "from 95 or 96.00.00.00.01 to 94"));
}

TEST_F(Verify, AWarmGpuIsHeldToTodaysConfig) {
  Start(TwoGpus(kHopperCard), kWarmPool);
  Visit("ecc", "on");
  ASSERT_EQ(daemon_->Stop(), 0);
  daemon_->SetConfig(absl::StrCat(kWarmPool, R"(, "hand_over": {"wanted": {"vbios": "97"}})"));
  Restart();
  ASSERT_FALSE(client().Allocate("next", kFirstGpu).ok());
  ASSERT_TRUE(Becomes(v1::DEVICE_STATE_QUARANTINED));
  EXPECT_THAT(client().Device("10").state_detail(), HasSubstr("vbios went from 97"));
}

TEST_F(Verify, AWantedValueThatCannotBeReadIsNotConfirmed) {
  Start(TwoGpus(kHopperCard),
        R"("hand_over": {"wanted": {"dram_encryption": "on", "nic_firmware": "1"}})");
  ASSERT_OK(client().Allocate("vm", kFirstGpu));
  EXPECT_THAT(Lines(ReceiptOf("vm").before()),
              Contains(HasSubstr("baseline NOT_CONFIRMED could not read dram_encryption ")));
}

TEST_F(Verify, ARebootNeitherTakesATenantsSettingNorMakesItTheBaseline) {
  Start(TwoGpus(kHopperCard));
  ASSERT_OK(client().Allocate("vm", kFirstGpu));
  Change("ecc", "off");
  daemon_->Reboot();
  ASSERT_OK(client().Allocate("vm", kFirstGpu));
  EXPECT_EQ(Setting("ecc"), "off");
  ASSERT_OK(client().Release("vm"));
  EXPECT_EQ(Setting("ecc"), "on");
}

TEST_F(Verify, WhatCannotBeReadIsNeverVerified) {
  Start(TwoGpus("0380 8086:0bd5 driver=i915"));
  ASSERT_OK(client().Allocate("vm", kFirstGpu));
  EXPECT_FALSE(ReceiptOf("vm").verified());
  EXPECT_THAT(Lines(ReceiptOf("vm").before()),
              AllOf(Contains(HasSubstr("baseline NOT_VERIFIED")),
                    Contains(HasSubstr("memory_clear NOT_VERIFIED"))));
  EXPECT_THAT(Ctl({"receipt", "vm"}), Prints(", not verified"));
  EXPECT_THAT(client().Release("vm").value().quarantined_devices(), IsEmpty());
  EXPECT_EQ(client().Check("hand_over").result(), v1::CHECK_RESULT_WARN);
}

TEST_F(Verify, AnAdoptedGpuGetsNoBaselineFromItsTenant) {
  Start(TwoGpus(kHopperCard));
  BindByHand("10");
  Change("ecc", "off");
  ASSERT_OK(client().Call("Adopt", "allocation_id: 'vm' addresses: '10:00.0'"));
  EXPECT_FALSE(ReceiptOf("vm").verified());
  daemon_->Reboot();
  ASSERT_TRUE(Settles());
  EXPECT_FALSE(ReceiptOf("vm", 1).verified());
  // A fault keeps it from being compared on its way back.
  Inject("reset", "10", sim::Effect::kFail);
  ASSERT_EQ(client().Release("vm").value().quarantined_devices_size(), 1);
  EXPECT_THAT(client().Call("AcceptBaseline", "address: '10:00.0'"),
              Fails(Reason::kDeviceUnavailable, ""));
  ASSERT_OK(client().Call("ResetDevice", "address: '10:00.0'"));
  ASSERT_OK(client().Allocate("next", kFirstGpu));
  EXPECT_FALSE(ReceiptOf("next").verified());
  EXPECT_THAT(client().Check("hand_over").detail(), HasSubstr("0000:10:00.0"));
}

TEST_F(Verify, AnUnconfirmedClearQuarantinesOnlyIfTheConfigSaysSo) {
  for (const bool required : {false, true}) {
    Start(TwoGpus(kHopperCard), required ? R"("hand_over": {"require_confirmation": true})" : "");
    ASSERT_OK(client().Allocate("vm", kFirstGpu));
    Inject("read_register", "10", sim::Effect::kFail, -1);
    EXPECT_EQ(client().Release("vm").value().quarantined_devices_size(), required ? 1 : 0);
    EXPECT_THAT(Lines(ReceiptOf("vm").after()), Contains(HasSubstr("memory_clear NOT_CONFIRMED")));
  }
}

}  // namespace
}  // namespace gpupart::testing
