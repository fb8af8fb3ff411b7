#include "kubelet/lab_node.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/time/clock.h>

#include <csignal>
#include <filesystem>
#include <stdexcept>

#include "gpupart/base/files.h"
#include "gpupart/base/install_paths.h"
#include "gpupart/base/json.h"
#include "gpupart/sim/machine.h"

namespace gpupart::testing {
namespace {

std::string Variable(const char* name) {
  return std::string(absl::NullSafeStringView(getenv(name)));
}

void Must(const std::vector<std::string>& command) {
  const Finished finished = RunProgram(command);
  if (finished.exit_code != 0) throw std::runtime_error(command[0] + ": " + finished.err);
}

}  // namespace

std::string LabNode::Lacks() {
  if (RunProgram({SourcePath("scripts/lab"), "initramfs"}).exit_code != 0)
    return "the lab: run scripts/lab prepare";
  if (!PathExists(Variable(kKubernetesVariable) + "/kubelet"))
    return "a kubelet in GPUPART_KUBERNETES_BIN";
  if (!PathExists(Variable("GPUPART_CONTAINERD_ROOT") + "/usr/lib/cni/macvlan"))
    return "the unpacked packages of containerd, runc and the CNI plugins in "
           "GPUPART_CONTAINERD_ROOT";
  return "";
}

LabNode::LabNode(const Cluster& cluster) : cluster_(cluster) {
  const std::string make_image = SourcePath("tests/kubelet/make-image");
  Must({make_image, dir_ / "tenant.tar", "tenant:1", BuildPath("test-bin/vfio-client")});
  if (const std::string shipped = Variable("GPUPART_IMAGE"); !shipped.empty()) {
    std::filesystem::copy(shipped, dir_ / "driver.tar");
  } else {
    Must({make_image, dir_ / "driver.tar", absl::StrCat("gpupart:", Version()),
          BuildPath("bin/gpupart-dra")});
  }
  Must({"/sbin/mkfs.ext4", "-q", dir_ / "disk", "2G"});
  sim::Machine::CreateOnRealKernel(dir_ / "board",
                                   sim::LoadDescription(SourcePath("tests/lab/lab.pci")).value())
      .value();

  std::filesystem::copy(cluster.ca_file(), dir_ / "ca.pem");
  Json config = {{"apiVersion", "v1"}, {"kind", "Config"}, {"current-context", "lab"}};
  config["clusters"].push_back(
      {{"name", "lab"},
       {"cluster", {{"server", "https://10.0.0.1"}, {"certificate-authority", "ca.pem"}}}});
  config["users"].push_back(
      {{"name", "lab"}, {"user", {{"token", ReadFile(cluster.token_file()).value()}}}});
  config["contexts"].push_back(
      {{"name", "lab"}, {"context", {{"cluster", "lab"}, {"user", "lab"}}}});
  dir_.Write("kubeconfig", config.dump());
  dir_.Write("settings",
             absl::StrCat("build='", BuildPath(""), "' kubernetes='", Variable(kKubernetesVariable),
                          "' containerd='", Variable("GPUPART_CONTAINERD_ROOT"), "'\n"));
  Boot();
}

LabNode::~LabNode() {
  if (!guest_ || !guest_->Running()) return;
  guest_->Signal(SIGTERM);
  guest_->Wait();
}

void LabNode::Boot() {
  const std::vector<std::string> hardware = {
      "-netdev",
      "user,id=uplink,net=10.0.0.0/24,restrict=on,guestfwd=tcp:10.0.0.1:443-cmd:busybox nc "
      "127.0.0.1 " +
          cluster_.port(),
      "-device",
      "virtio-net-pci,netdev=uplink,romfile=,bus=pcie.0,addr=6",
      "-drive",
      "if=none,id=node-disk,format=raw,cache=unsafe,file=" + dir_ / "disk",
      "-device",
      "virtio-blk-pci,drive=node-disk,bus=pcie.0,addr=7",
      "-fsdev",
      "local,id=node,security_model=none,path=" + dir_.path(),
      "-device",
      "virtio-9p-pci,fsdev=node,mount_tag=node,bus=pcie.0,addr=8"};
  guest_.emplace(
      std::vector<std::string>{SourcePath("scripts/lab"), "test", "--systemd",
                               SourcePath("tests/kubelet/guest/start-node")},
      std::vector<std::string>{"GPUPART_LAB_QEMU=" + absl::StrJoin(hardware, "\n"),
                               "GPUPART_LAB_TIMEOUT=1700", "GPUPART_BUILD_DIR=" + BuildPath("")});
}

std::string LabNode::Run(const std::string& command) {
  if (!ReplaceFile(dir_ / "command", command).ok())
    throw std::runtime_error("cannot write the command");
  while (PathExists(dir_ / "command")) {
    if (!guest_->Running())
      throw std::runtime_error("the guest has ended: " + guest_->Stdout() + guest_->Stderr());
    absl::SleepFor(absl::Milliseconds(100));
  }
  return std::string(absl::StripAsciiWhitespace(ReadFile(dir_ / "output").value()));
}

void LabNode::Reboot() {
  dir_.Write("reboot", "");
  guest_->Wait();
  std::filesystem::remove(dir_ / "reboot");
  Boot();
}

}  // namespace gpupart::testing
