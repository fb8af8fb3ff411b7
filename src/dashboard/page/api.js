// What the dashboard's server answers. The messages are proto3 JSON of proto/gpupart/v1, of which
// only the fields that the page uses are listed. A newer daemon's enum value comes as a number.

/** @typedef {string | number} Enum */

/**
 * @typedef {object} Device
 * @property {string} address
 * @property {Enum} kind
 * @property {string} model
 * @property {string} uuid
 * @property {string} driver
 * @property {string} parentAddress
 * @property {number} [numaNode]
 * @property {number} [moduleId]
 * @property {Enum} state
 * @property {string} stateDetail
 * @property {string} allocationId
 * @property {string[]} sliceAllocationIds
 * @property {boolean} cordoned
 * @property {boolean} warm
 * @property {boolean} [mending]
 * @property {Health} [health]
 * @property {number} [enabledVfs] Only in a summary.
 * @property {number} [freePartition] Only in a summary: the largest one with it that could be had.
 * @property {{portType: Enum, rootBus: string, physicalFunction: string}} [pci] Only in a detail.
 */

/**
 * @typedef {object} Health
 * @property {Enum} state
 * @property {string} detail
 * @property {string} recommendedAction
 * @property {boolean} [reportedByGuest]
 * @property {{source: string, code: string, count: string}[]} errors
 */

/**
 * @typedef {object} Allocation
 * @property {string} allocationId
 * @property {string} tenant
 * @property {Enum} state
 * @property {{type: Enum, reason: string, message: string}[]} conditions
 * @property {string[]} gpuAddresses Also those that have left the bus.
 * @property {Record<string, string>} labels
 * @property {string} [createTime]
 * @property {{type: string, memoryMib: string, migStart?: number, migSize: number}} [slice]
 * @property {{name: string, state: Enum}} [domain]
 * @property {{pkey?: number, vlan?: number}} [network]
 */

/**
 * @typedef {object} HostMessage
 * @property {string} name
 * @property {string} version
 * @property {boolean} simulated
 * @property {boolean} ready
 * @property {boolean} cordoned
 * @property {string} cordonReason
 * @property {{state: Enum, detail: string}} [fabric]
 * @property {{state: Enum, detail: string}} [subnetManager]
 * @property {{gpuCount: number, free?: number}[]} capacity
 * @property {{type: string, memoryMib: string, free?: number}[]} offers
 * @property {string[]} lostAddresses
 * @property {string} kernelLogProblem
 * @property {Enum} [mending]
 */

/**
 * @typedef {object} Summary
 * @property {HostMessage} host
 * @property {Device[]} devices The GPUs, in an order that keeps each partition together, and any
 *   other device that needs attention. Those that have left the bus are among them.
 * @property {Allocation[]} allocations
 */

/**
 * @typedef {object} HostOverview
 * @property {string} address
 * @property {string} error Why the last call failed; empty if it did not.
 * @property {number} [silentMs] Since it last answered; absent if it never has.
 * @property {Summary} [summary]
 */

/**
 * @typedef {object} Overview
 * @property {number} started Differs after a restart of the server.
 * @property {number} now
 * @property {HostOverview[]} hosts
 * @property {{error: string, percent?: Record<string, number>}} [utilisation] By lower-case UUID.
 */

/**
 * @typedef {object} Partition
 * @property {number} partitionId
 * @property {string[]} gpuAddresses
 * @property {number[]} moduleIds
 * @property {boolean} active
 * @property {boolean} available
 * @property {string} allocationId
 * @property {string} unavailableReason
 */

/**
 * @typedef {object} HostEvent
 * @property {string} time
 * @property {string} type
 * @property {Enum} severity
 * @property {string} message
 * @property {string} allocationId
 * @property {string} recommendedAction
 */

/**
 * @typedef {object} Detail
 * @property {Device[]} devices
 * @property {Partition[]} partitions
 * @property {string} partitionsError
 * @property {HostEvent[]} events Oldest first.
 * @property {string} eventsError Why they may be out of date.
 */

/** @typedef {{name: string, result: Enum, detail: string}} Evidence */

/**
 * @typedef {object} Receipt
 * @property {string} allocationId
 * @property {string} handOverTime
 * @property {string} [returnTime]
 * @property {boolean} verified
 * @property {Evidence[]} before
 * @property {Evidence[]} after
 */

/**
 * @typedef {object} Part
 * @property {string} error Why the rest is absent.
 * @property {HostEvent[]} [events] Newest first, as are the receipts.
 * @property {Receipt[]} [receipts]
 */

const PATIENCE_MS = 10_000;

/** @param {string} path */
async function get(path) {
  const response = await fetch(path, {signal: AbortSignal.timeout(PATIENCE_MS)});
  if (!response.ok) throw new Error(`HTTP status ${response.status}`);
  return response.json();
}

/**
 * The server sends only what has changed, and `previous` supplies the rest.
 * @param {Overview} [previous]
 * @returns {Promise<Overview>}
 */
export async function fetchOverview(previous) {
  /** @type {Overview} */
  const overview = await get(`fleet?since=${previous?.now ?? 0}`);
  overview.hosts.forEach((host, index) => {
    host.summary ??= previous?.hosts[index]?.summary;
  });
  if (overview.utilisation) overview.utilisation.percent ??= previous?.utilisation?.percent;
  return overview;
}

/**
 * @param {number} index
 * @returns {Promise<Detail>}
 */
export function fetchDetail(index) {
  return get(`host?index=${index}`);
}

/**
 * @param {number} index
 * @param {string} address
 * @returns {Promise<Part>}
 */
export function fetchPart(index, address) {
  return get(`part?${new URLSearchParams({index: String(index), address})}`);
}
