#pragma once

#include <atomic>
#include <mutex>
#include <random>

#include "chaos/books.h"
#include "support/daemon.h"

namespace gpupart::testing {

// What the tenants and the adversary share.
struct World {
  explicit World(Daemon& of) : daemon(of), machine(of.machine()), address(of.address()) {}

  // Only for the adversary while a round lasts.
  Daemon& daemon;
  const sim::Machine machine;
  const std::string address;
  // "pkey" or "vlan".
  std::string network;
  Books books;

  std::atomic<bool> restarting = false;
  std::atomic<bool> powered_off = false;
  // Held while a VM starts. After a blow to the fabric or a device, none starts until the next
  // round.
  std::mutex starting;
  bool unfit_for_vms = false;
};

template <typename List>
const auto& OneOf(const List& list, std::mt19937& random) {
  return list[random() % std::size(list)];
}

}  // namespace gpupart::testing
