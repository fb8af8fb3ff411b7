#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "gpupart/base/pci_address.h"
#include "support/client.h"

namespace gpupart::testing {

// Between these two times something happened, as far as a caller can tell.
struct Window {
  int64_t from_ms = 0;
  int64_t to_ms = 0;
};

// What a tenant had of one allocation, by its own account.
struct Stay {
  struct Size {
    double gpus = 0;
    Window began;
  };

  std::string tenant;
  // A new one for each resize.
  std::vector<Size> sizes;
  std::optional<Window> ended;
};

// What the test knows without asking the daemon. A breach fails the test. Thread-safe.
class Books {
 public:
  void Count(const std::string& what);
  int64_t operations() const;
  std::map<std::string, int64_t> counts() const;

  // A whole device may be promised to only one tenant at a time.
  void Promise(const std::vector<PciAddress>& devices);
  void Withdraw(const std::vector<PciAddress>& devices);

  // Each attempt to allocate has a serial number of its own, which is its label "serial".
  std::string NextSerial();
  void Enter(const std::string& serial, const Stay& stay);
  // Compares the daemon's usage since the last audit with the stays, both ways. No call may be
  // under way. Returns how many records it compared.
  int Audit(const Client& client);

 private:
  mutable std::mutex mutex_;
  std::map<std::string, int64_t> counts_;
  int64_t operations_ = 0;
  std::set<PciAddress> promised_;
  int64_t serials_ = 0;
  std::map<std::string, Stay> stays_;
  int64_t audited_until_ms_ = 0;
};

}  // namespace gpupart::testing
