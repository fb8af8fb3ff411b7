// What is wrong on a host, whom it affects, and the steps that put it right.

import {capital, count, enumWords, shortAddress, words} from './wording.js';

/** @import {Allocation, Device, Enum, Summary} from './api.js' */

/**
 * @typedef {object} Problem
 * @property {'faulty' | 'unreachable' | 'warning' | 'withheld'} state
 * @property {string} title
 * @property {string} detail
 * @property {string} [key] Tells it from the host's others as time passes, if its title does not.
 * @property {string} [action]
 * @property {string[]} [steps]
 * @property {string[]} [tenants]
 * @property {boolean} [stale] It is what the host last said.
 */

const WORST_FIRST = ['faulty', 'unreachable', 'warning', 'withheld'];

/**
 * @param {Problem} a
 * @param {Problem} b
 */
export function worstFirst(a, b) {
  return WORST_FIRST.indexOf(a.state) - WORST_FIRST.indexOf(b.state);
}

/** @param {Device} device */
export function troubleOf(device) {
  const health = enumWords(device.health?.state);
  if (health === 'faulty') return health;
  // A quarantine with no fault is one for a reset, or one that waits for something else.
  return health === 'warning' || enumWords(device.state) === 'quarantined' ? 'warning' : undefined;
}

/** @param {{state: Enum} | undefined} service */
export function isDown(service) {
  return !['unspecified', 'not used', 'ready'].includes(enumWords(service?.state));
}

/**
 * A message without the advice at its end, which holds only for a device that nobody has.
 * @param {string} message
 */
function causeIn(message) {
  return message.replace(/(; (restart the host|inspect the hardware))? \(see dmesg, then run [^]*$/, '');
}

/**
 * @param {Device[]} devices Those that have one fault.
 * @param {Allocation[]} holders
 * @param {Summary} summary
 */
function stepsFor(devices, holders, {host}) {
  const {recommendedAction: action, reportedByGuest} = devices[0]?.health ?? {};
  const free = holders.map(({allocationId}) => `Stop what runs on ${allocationId}, then run: gpupartctl release ${allocationId}`);
  if (reportedByGuest) return ['Only the guest says so. Ask its tenant to look', ...free, 'The host then checks the GPU itself'];
  if (devices.some((device) => device.mending)) return ['The daemon is resetting it; wait for that'];
  const resets = devices.filter((device) => device.kind !== 'DEVICE_KIND_NVSWITCH').map(({address}) => `gpupartctl reset ${address}`);
  const reset = `${host.mending === 'MENDING_STATE_ON' && action !== 'inspect_hardware'
    ? 'Wait for the daemon to reset it, or run' : 'Run'}: ${resets.join('; ')}`;
  if (action === 'restart_host') return ['Stop the host\'s VMs, which keep their allocations', 'Restart the host', reset];
  return [...free, ...(action === 'inspect_hardware' ? ['Inspect or replace the part'] : []), reset];
}

/**
 * One problem for all devices that share a cause, as a board's GPUs do when an NVSwitch fails.
 * @param {Summary} summary
 * @returns {Problem[]}
 */
function deviceProblems(summary) {
  /** @type {Map<string, Device[]>} */
  const byCause = new Map();
  for (const device of summary.devices.filter(troubleOf)) {
    const sick = enumWords(device.health?.state) === troubleOf(device);
    const cause = causeIn((sick && device.health?.detail) || device.stateDetail) || device.address;
    byCause.set(cause, [...byCause.get(cause) ?? [], device]);
  }
  return [...byCause].flatMap(([detail, devices]) => {
    const device = devices.find(({address}) => detail.startsWith(address)) ?? devices[0];
    const state = device && troubleOf(device);
    if (!state) return [];
    const holders = summary.allocations.filter(({allocationId}) => devices.some((each) =>
      each.allocationId === allocationId || each.sliceAllocationIds.includes(allocationId)));
    const what = summary.host.lostAddresses.includes(device.address) ? 'is gone' : device.mending ? 'is being mended'
      : enumWords(device.health?.state) === state ? state : 'quarantined';
    const others = devices.length > 1 ? `, with ${count(devices.length - 1, 'more device')}` : '';
    return {
      state,
      title: `${capital(enumWords(device.kind))} ${shortAddress(device.address)} ${what}${others}`,
      detail,
      key: device.address,
      action: words(device.health?.recommendedAction ?? ''),
      steps: state === 'faulty' ? stepsFor(devices, holders, summary) : [],
      tenants: [...new Set(holders.map((each) => each.tenant))],
    };
  });
}

/**
 * The worst first.
 * @param {Summary} summary
 */
export function problemsOf(summary) {
  const {host, allocations} = summary;
  const problems = deviceProblems(summary);
  const causes = problems.map((problem) => problem.detail);
  /**
   * @param {string} title
   * @param {string} detail
   * @param {string[]} [tenants]
   */
  const warn = (title, detail, tenants) => problems.push({state: 'warning', title, detail, tenants});

  for (const [name, service] of Object.entries({'Fabric Manager': host.fabric, 'Subnet manager': host.subnetManager})) {
    if (service && isDown(service)) warn(`${name}: ${enumWords(service.state)}`, service.detail);
  }
  if (host.mending === 'MENDING_STATE_STOPPED') warn('Mending stopped', 'Many devices failed at once; look for a common cause');
  if (host.kernelLogProblem) warn('Xids unseen', host.kernelLogProblem);
  for (const {allocationId, conditions, tenant} of allocations) {
    for (const {type, message} of conditions) {
      if (!causes.some((cause) => message.startsWith(cause))) warn(`${allocationId} ${enumWords(type)}`, message, [tenant]);
    }
  }
  if (!host.ready) warn('Starting', 'Its allocations are not ready yet');
  if (host.cordoned) problems.push({state: 'withheld', title: 'Cordoned', detail: host.cordonReason});
  return problems.sort(worstFirst);
}
