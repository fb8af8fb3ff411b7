// A whole resource, as an example and as a test that one needs nothing outside its own folder.
// While a GPU is handed out, it keeps the kernel from giving the GPU's VFs a driver.
//
// A resource of the daemon's own would make its write in a helper, since sysfs can block.

#include "gpupart/base/files.h"
#include "gpupart/core/resource.h"
#include "gpupart/daemon/daemon.h"
#include "gpupart/resources/kernel/kernel.h"
#include "gpupart/resources/kernel/sysfs.h"
#include "toy.pb.h"

namespace gpupart::toy {
namespace {

struct Autoprobe {
  std::string before;
  GPUPART_FIELDS(before)
  using Message = AutoprobeNote;
};

std::string AttributeOf(const UnitRecord& unit) {
  return DevicePath(unit.Lead().address) + "/sriov_drivers_autoprobe";
}

class StopAutoprobe : public Step {
 public:
  explicit StopAutoprobe(Kernel& kernel) : kernel_(kernel) {}

  const StepTraits& traits() const override {
    static constexpr StepTraits kTraits{.name = "stop_autoprobe", .stage = Stage::kSetUp};
    return kTraits;
  }
  bool IsNeeded(const Subject& subject) const override {
    return subject.unit->notes.Find<Autoprobe>() != nullptr;
  }
  absl::Status Apply(const Target& target) override { return Set(*target.unit, "0"); }
  absl::Status Undo(const Target& target) override {
    return Set(*target.unit, target.unit->notes.Get<Autoprobe>().before);
  }

 private:
  absl::Status Set(const UnitRecord& unit, const std::string& value) {
    const FailedLooks looks;
    const std::string path = AttributeOf(unit);
    if (ReadAttribute(kernel_.root() + path) != value) kernel_.Write(path, value).IgnoreError();
    if (ReadAttribute(kernel_.root() + path) == value) return absl::OkStatus();
    RETURN_IF_ERROR(looks.status());
    return Error(Reason::kHardwareFailed, path, " did not become ", value);
  }

  Kernel& kernel_;
};

class Toy : public Resource {
 public:
  explicit Toy(Kernel& kernel) : kernel_(kernel) {}

  std::vector<std::unique_ptr<Step>> MakeSteps() override {
    return StepList(StopAutoprobe(kernel_));
  }
  void Inspect(Work& work) override {
    for (UnitRecord& unit : work.record.units) {
      if (const auto now = ReadAttribute(kernel_.root() + AttributeOf(unit)))
        unit.notes.Edit<Autoprobe>().before = *now;
    }
  }

 private:
  Kernel& kernel_;
};

}  // namespace
}  // namespace gpupart::toy

int main(int argc, char** argv) {
  return gpupart::DaemonMain(argc, argv, [](gpupart::Registry& registry, gpupart::Kernel& kernel) {
    registry.Add<gpupart::toy::Toy>(kernel);
  });
}
