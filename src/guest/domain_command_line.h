#pragma once

#include <absl/status/statusor.h>
#include <absl/strings/string_view.h>

#include <cstdint>
#include <map>
#include <optional>
#include <pugixml.hpp>
#include <string>
#include <vector>

// What a domain tells QEMU directly, in <qemu:commandline>. libvirt puts it after its own
// arguments, so it overrides the rest of the domain.
namespace gpupart::guest {

inline constexpr char kQemuNamespace[] = "http://libvirt.org/schemas/domain/qemu/1.0";

// A flag with its value, such as -device vfio-pci,host=3b:00.0.
struct QemuOption {
  // With one dash, and -machine for -M.
  std::string flag;
  // The value's leading word, or its driver. For -global, the driver whose property it sets.
  std::string head;
  // The rest. Keys have dashes for underscores, and "+key" and "-key" read as on and off.
  std::map<std::string, std::string> values;

  // Empty if it is not given.
  std::string Get(const std::string& key) const;
  // Nothing if it is not given.
  std::optional<bool> IsOn(const std::string& key) const;
  // Whether any part of its value has the text.
  bool Mentions(absl::string_view text) const;
};

struct QemuCommandLine {
  explicit QemuCommandLine(pugi::xml_node domain);

  // The last with this flag, which is the one that counts; null if there is none.
  const QemuOption* Last(absl::string_view flag) const;
  // The last value that a -global gives to the property, of any driver.
  std::optional<std::string> Global(const std::string& property) const;
  // The -device options with this driver.
  std::vector<const QemuOption*> Devices(absl::string_view driver) const;
  bool Mentions(absl::string_view text) const;

  std::vector<QemuOption> options;
};

// A size as QEMU reads it, such as 512G, 0.5t or 0x8000000000. `unit` is that of a bare number, and
// `what` is for the error.
absl::StatusOr<uint64_t> ReadQemuSize(absl::string_view text, uint64_t unit,
                                      absl::string_view what);

// Appends an element of QEMU's namespace to the domain.
pugi::xml_node AddQemuElement(pugi::xml_node domain, const std::string& name);

}  // namespace gpupart::guest
