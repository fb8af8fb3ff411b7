#pragma once

#include <absl/status/statusor.h>
#include <absl/strings/string_view.h>

#include <string>
#include <utility>
#include <vector>

#include "gpupart/guest/guest.h"
#include "layout.h"

// The files that tell a guest about its devices.
namespace gpupart::guest {

// Where NCCL looks by default.
inline constexpr char kBootNcclPath[] = "/run/nvidia-topologyd/virtualTopology.xml";
inline constexpr char kExpectationsCredential[] = "gpupart.expected.base64";
// Of fw_cfg's names.
inline constexpr char kCredentialFolder[] = "opt/io.systemd.credentials/";

// The layout that the guest gets from the domain, or without one from its hypervisor's arguments.
absl::StatusOr<Layout> LayoutInGuest(const Guest& guest, absl::string_view domain_xml);

// The GPUs and NICs of the layout, in the format of NCCL_TOPO_FILE.
std::string NcclTopology(const Layout& layout);

// What the self-check compares the guest with; selfcheck.sh describes the lines.
std::string Expectations(const Guest& guest, const Layout& layout);

// Names and contents of systemd credentials that have both files, for the VM's firmware to carry.
// With the first, systemd writes kBootNcclPath at each boot. Each is one line, with nothing that
// XML or an option list would escape: libvirt passes fw_cfg values to QEMU with its escapes still
// in them.
std::vector<std::pair<std::string, std::string>> BootCredentials(const Guest& guest,
                                                                 const Layout& layout);
bool IsBootCredential(absl::string_view name, absl::string_view content);
// The same as SMBIOS OEM strings, as many as systemd can read.
std::vector<std::string> BootOemStrings(const Guest& guest, const Layout& layout);

}  // namespace gpupart::guest
