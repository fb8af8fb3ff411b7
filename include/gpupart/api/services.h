#pragma once

#include "gpupart/core/ledger.h"
#include "gpupart/core/reconciler.h"
#include "gpupart/core/step_runner.h"
#include "gpupart/host/allocations.h"
#include "gpupart/host/checks.h"
#include "gpupart/host/domains.h"
#include "gpupart/host/health.h"
#include "gpupart/host/maintenance.h"
#include "gpupart/host/migration.h"
#include "gpupart/host/observer.h"
#include "gpupart/resources/access/containers.h"
#include "gpupart/store/store.h"

namespace gpupart {

// What the API's calls are passed on to.
struct Services {
  Allocations& allocations;
  Maintenance& maintenance;
  Domains& domains;
  Migrations& migrations;
  Checks& checks;
  Health& health;
  const Containers& containers;
  const Observer& observer;
  const Reconciler& reconciler;
  StepRunner& steps;
  Ledger& ledger;
  Store& store;
};

}  // namespace gpupart
