#include "gpupart/resources/pci/kernel_log.h"

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/strip.h>
#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <limits>
#include <utility>

#include "gpupart/base/files.h"

namespace gpupart {
namespace {

using Kind = LoggedFault::Kind;

// The kernel refuses a read that its longest record would not fit.
constexpr size_t kRecordBytes = 8192;
constexpr size_t kMostBytesPerRead = size_t{4} << 20;

// Removes and returns what comes before `end`, and removes `end` too. Takes all if there is none.
absl::string_view TakeUntil(absl::string_view& text, absl::string_view end) {
  const size_t cut = text.find(end);
  const absl::string_view taken = text.substr(0, cut);
  text.remove_prefix(cut == absl::string_view::npos ? text.size() : cut + end.size());
  return taken;
}

// An Xid's address has no function number, and old drivers leave out "PCI:". The domain is
// required: a crashing process's name starts a line, and only a shortened address would fit into
// one.
std::optional<PciAddress> ParseAddress(absl::string_view text) {
  absl::ConsumePrefix(&text, "PCI:");
  absl::ConsumeSuffix(&text, ":");
  if (text.size() < absl::string_view("0000:00:00").size()) return std::nullopt;
  const absl::StatusOr<PciAddress> address =
      PciAddress::Parse(absl::StrCat(text, absl::StrContains(text, '.') ? "" : ".0"));
  if (!address.ok()) return std::nullopt;
  return *address;
}

// PCI:0000:05:00 GPU-I:01 GPU-CI:00): 31, pid=12, name=python, Ch 00000008, ...
std::optional<LoggedFault> ParseCoded(Kind kind, absl::string_view rest) {
  absl::string_view place = TakeUntil(rest, "): ");
  const std::optional<PciAddress> address = ParseAddress(TakeUntil(place, " "));
  uint32_t code = 0;
  if (!address || !absl::SimpleAtoi(TakeUntil(rest, ","), &code)) return std::nullopt;
  for (const char* field : {" pid=", " name="}) {
    if (absl::StartsWith(rest, field)) TakeUntil(rest, ",");
  }
  return LoggedFault{kind, *address, code, std::string(absl::StripAsciiWhitespace(rest))};
}

// vfio-pci 0000:05:00.0: AER: PCIe Bus Error: severity=Uncorrected (Fatal), type=Inaccessible, ...
// amdgpu 0000:05:00.0: amdgpu: 1 uncorrectable hardware errors detected in umc block
std::optional<LoggedFault> ParseDeviceLine(absl::string_view rest) {
  const absl::string_view driver = TakeUntil(rest, " ");
  const absl::string_view place = TakeUntil(rest, " ");
  absl::ConsumePrefix(&rest, "AER: ");
  const bool is_aer = absl::ConsumePrefix(&rest, "PCIe Bus Error: ");
  const std::optional<DriverFault> fault = is_aer ? std::nullopt : JudgeDriverLine(driver, rest);
  if (is_aer ? !absl::StrContains(rest, "(Fatal), type=Inaccessible") : !fault) return std::nullopt;
  const std::optional<PciAddress> address = ParseAddress(place);
  if (!address) return std::nullopt;
  return LoggedFault{is_aer ? Kind::kUncountedAer : Kind::kDriver, *address, 0, std::string(rest),
                     fault.value_or(DriverFault())};
}

}  // namespace

std::optional<LoggedFault> FaultParser::Parse(absl::string_view line) {
  if (absl::ConsumePrefix(&line, "NVRM: Xid (")) return ParseCoded(Kind::kXid, line);
  if (absl::ConsumePrefix(&line, "NVRM: ")) return ParseLostGpu(line);
  if (absl::string_view rest = line; absl::ConsumePrefix(&rest, "nvidia-nvswitch")) {
    TakeUntil(rest, " ");
    if (absl::ConsumePrefix(&rest, "SXid (")) return ParseSxid(rest);
  }
  return ParseDeviceLine(line);
}

std::optional<LoggedFault> FaultParser::ParseSxid(absl::string_view rest) {
  std::optional<LoggedFault> fault = ParseCoded(Kind::kSxid, rest);
  if (!fault) return std::nullopt;
  const std::optional<LoggedFault> last = std::exchange(last_sxid_, fault);
  const bool headline =
      absl::StartsWith(fault->text, "Fatal") || absl::StartsWith(fault->text, "Non-fatal");
  if (!headline && last && last->address == fault->address && last->code == fault->code) {
    return std::nullopt;
  }
  return fault;
}

// GPU 0000:29:00.0: GPU has fallen off the bus.
// GPU at 0000:29:00.0 has fallen off the bus.
//
// The NVIDIA GPU 0000:18:00.0
// (PCI ID: 10de:2901) installed in this system has
// fallen off the bus and is not responding to commands.
std::optional<LoggedFault> FaultParser::ParseLostGpu(absl::string_view rest) {
  if (absl::StartsWith(rest, "(PCI ID: ")) return std::nullopt;
  std::optional<PciAddress> gpu = std::exchange(named_gpu_, std::nullopt);
  if (absl::ConsumePrefix(&rest, "The NVIDIA GPU ")) {
    gpu = named_gpu_ = ParseAddress(TakeUntil(rest, " "));
  } else if (absl::ConsumePrefix(&rest, "GPU at ") || absl::ConsumePrefix(&rest, "GPU ")) {
    gpu = ParseAddress(TakeUntil(rest, " "));
  }
  if (!gpu || !absl::StrContains(rest, "fallen off the bus")) return std::nullopt;
  named_gpu_.reset();
  return LoggedFault{Kind::kOffBus, *gpu};
}

absl::StatusOr<uint64_t> KernelLog::Read(const std::function<void(const LoggedFault&)>& report) {
  if (!fd_.valid()) {
    ASSIGN_OR_RETURN(fd_, OpenFile(path_, O_RDONLY | O_NONBLOCK));
    unfinished_.clear();
    if (next_record_ == 0) lseek(fd_.get(), 0, SEEK_DATA);
  }
  uint64_t lost = 0;
  std::array<char, kRecordBytes> buffer;
  for (size_t total = 0; total < kMostBytesPerRead; ++total) {
    const ssize_t count = read(fd_.get(), buffer.data(), buffer.size());
    // After an overrun the kernel goes on with its oldest record, whose number shows the gap.
    if (count < 0 && (errno == EPIPE || errno == EINTR)) continue;
    if (count == 0 || (count < 0 && errno == EAGAIN)) break;
    if (count < 0) {
      const int error = errno;
      fd_.reset();
      return ErrnoError(error, "read " + path_);
    }
    total += count;
    unfinished_.append(buffer.data(), count);
    absl::string_view rest = unfinished_;
    while (absl::StrContains(rest, '\n')) lost += TakeRecord(TakeUntil(rest, "\n"), report);
    unfinished_ = std::string(rest.substr(0, kRecordBytes));
  }
  return lost;
}

// 4,1032,58110921,-;NVRM: The NVIDIA GPU 0000:18:00.0\x0aNVRM: (PCI ID: ...
// Lines that start with a space give a record's properties.
uint64_t KernelLog::TakeRecord(absl::string_view record,
                               const std::function<void(const LoggedFault&)>& report) {
  if (absl::StartsWith(record, " ")) return 0;
  absl::string_view header = TakeUntil(record, ";");
  TakeUntil(header, ",");
  uint64_t number = 0;
  if (!absl::SimpleAtoi(TakeUntil(header, ","), &number) || number < next_record_ ||
      number == std::numeric_limits<uint64_t>::max()) {
    return 0;
  }
  // Only this message has more lines that count, or a newline in a file name could forge one.
  const bool has_more = absl::StartsWith(record, "NVRM: The NVIDIA GPU ");
  do {
    if (const auto fault = parser_.Parse(TakeUntil(record, "\\x0a"))) report(*fault);
  } while (has_more && !record.empty());
  const uint64_t expected = std::exchange(next_record_, number + 1);
  // A large host's boot can fill the buffer before any driver is loaded.
  return expected > 0 ? number - expected : 0;
}

}  // namespace gpupart
