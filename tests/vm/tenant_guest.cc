#include "tenant_guest.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/substitute.h>
#include <gtest/gtest.h>

#include <filesystem>

#include "gpupart/base/files.h"
#include "support/process.h"

namespace gpupart::testing {
namespace {

namespace fs = std::filesystem;

std::string CloudInitRoot() {
  const char* root = getenv("GPUPART_CLOUD_INIT_ROOT");
  return root != nullptr ? root : "";
}

}  // namespace

std::string TenantGuest::Lacks() {
  if (RunProgram({SourcePath("scripts/lab"), "initramfs"}).exit_code != 0)
    return "the lab: run scripts/lab prepare";
  if (!PathExists("/usr/share/ovmf/OVMF.fd")) return "ovmf";
  if (CloudInitRoot().empty()) return "cloud-init's unpacked package in GPUPART_CLOUD_INIT_ROOT";
  return "";
}

// Everything is copied, since libvirt's QEMU runs as a user who may not read it where it is.
TenantGuest::TenantGuest() {
  const std::string built(
      absl::StripAsciiWhitespace(RunProgram({SourcePath("scripts/lab"), "initramfs"}).out));
  const fs::path lab = fs::path(built).parent_path();
  fs::copy(built, initramfs());
  fs::copy(lab / "vmlinuz", kernel());
  const fs::path modules = lab / "lib/modules" / ReadAttribute(lab / "release").value() / "kernel";
  fs::copy(modules / "net/vmw_vsock", dir_.path());
  fs::copy(SourcePath("tests/vm/guest"), dir_.path());
  fs::copy(SourcePath("tests/lab/guest/prepare-systemd"), dir_.path());
  dir_.Write("path", dir_.path());
  fs::permissions(dir_.path(), fs::perms::all);
}

void TenantGuest::UseCloudInit(const std::string& user_data) const {
  dir_.Write("user-data", user_data);
  dir_.Write("meta-data", "instance-id: test\n");
  const std::string package = dir_ / "cloud-init";
  fs::copy(CloudInitRoot(), package, fs::copy_options::recursive | fs::copy_options::copy_symlinks);
  // The emulated CPU would take a minute over it.
  RunProgram({"/usr/bin/python3", "-m", "compileall", "-q", package + "/usr/lib/python3"});
}

std::vector<std::string> TenantGuest::FileSystems() const {
  return {"-fsdev",  "local,id=root,path=/,security_model=none,readonly=on,multidevs=remap",
          "-device", "virtio-9p-pci,fsdev=root,mount_tag=root,bus=pcie.0,addr=10",
          "-fsdev",  "local,id=exchange,security_model=none,path=" + dir_.path(),
          "-device", "virtio-9p-pci,fsdev=exchange,mount_tag=exchange,bus=pcie.0,addr=11"};
}

std::vector<std::string> TenantGuest::StandIn(const Device& device, const std::string& bus) const {
  const uint16_t identity[] = {device.vendor_id, device.device_id,
                               static_cast<uint16_t>(device.class_id()), device.address.bus};
  const std::string id = absl::StrCat("bar", device.address.bus);
  const std::string file =
      dir_.Write(id, {reinterpret_cast<const char*>(identity), sizeof identity});
  const uint64_t size = std::ranges::max(device.bars, {}, &Bar::size).size;
  fs::resize_file(file, size);
  fs::permissions(file, fs::perms::all);
  // QEMU makes the devices that are given as JSON last, so this comes after its port in any case.
  return {
      "-object",
      absl::StrCat("memory-backend-file,reserve=off,id=", id, ",mem-path=", file, ",size=", size),
      "-device",
      absl::Substitute(R"({"driver":"ivshmem-plain","memdev":"$0","bus":"$1"})", id, bus)};
}

std::string TenantGuest::Run(const std::string& command) const {
  EXPECT_TRUE(ReplaceFile(dir_ / "command", command).ok());
  if (!Eventually([&] { return !PathExists(dir_ / "command"); }, std::chrono::seconds(240))) {
    throw std::runtime_error("the guest did not run " + command + "\n" +
                             ReadFile(console()).value_or(""));
  }
  return ReadFile(dir_ / "output").value();
}

}  // namespace gpupart::testing
