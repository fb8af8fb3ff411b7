// Turns the server's overview into what the page shows: each GPU's states, each host's problems.

import {isDown, problemsOf, troubleOf} from './problems.js';
import {duration, enumWords, shortNames} from './wording.js';

/** @import {Allocation, Device, HostOverview, Overview, Summary} from './api.js' */
/** @import {Problem} from './problems.js' */

/** The states that are counted and can be filtered by. A GPU can be in several. */
export const STATES = /** @type {const} */ ({
  used: ['In use', 'Allocated, whole or in slices'],
  sliced: ['Sliced', 'Shared as MIG instances, vGPUs or VFs'],
  free: ['Free', 'On offer'],
  cleaning: ['Cleaning', 'Being checked between tenants, or mended after a fault'],
  withheld: ['Off offer', 'Cordoned, blocked, held by a process, set up by someone else, or without its Fabric Manager'],
  unknown: ['Health unknown', 'The host cannot see its errors, as on VFIO'],
  warning: ['Warning', 'It works, but it or its allocation needs attention'],
  faulty: ['Faulty', 'It has a hardware fault'],
  unreachable: ['Unreachable', 'Hosts that do not answer'],
});

/** @typedef {keyof typeof STATES} State */

/**
 * @typedef {object} Gpu
 * @property {Device} device
 * @property {Set<State>} states As last heard, even if the host is unreachable now.
 * @property {Allocation} [whole] The allocation that has all of it.
 * @property {{allocation: Allocation, start: number, size: number}[]} slices In fractions of it.
 * @property {number} [percent] Its utilisation.
 */

/**
 * @typedef {object} Host
 * @property {number} index
 * @property {string} address
 * @property {string} name
 * @property {string} shortName What sets it apart from the other names.
 * @property {string} model
 * @property {Summary} [summary]
 * @property {string} silence Why what is known of it is stale or missing; empty if it is live.
 * @property {boolean} unreachable
 * @property {Gpu[]} gpus
 * @property {Problem[]} problems The worst first, unless it is unreachable, which comes before all.
 */

// A host is asked every two seconds, and a call that hangs takes longer than this to fail.
const STALE_MS = 10_000;

/** @param {Gpu} gpu */
export function allocationsOf(gpu) {
  return gpu.whole ? [gpu.whole] : gpu.slices.map((slice) => slice.allocation);
}

/**
 * The API does not give a GPU's memory, but the largest slice on offer is all of it.
 * @param {Device} device
 * @param {Allocation[]} allocations
 * @param {Summary} summary
 */
function placeSlices(device, allocations, summary) {
  const memory = Math.max(1, ...summary.host.offers.map((offer) => Number(offer.memoryMib)));
  const migSlots = /\bA30\b/.test(device.model) ? 4 : 8;
  const most = 1 / allocations.length;
  const sizes = allocations.map(({slice}) =>
    Number(slice?.memoryMib) / memory || 1 / Math.max(device.enabledVfs || 8, allocations.length));
  const overfull = sizes.reduce((sum, size) => sum + size, 0) > 1.01;
  let end = 0;
  return allocations.map((allocation, index) => {
    const {migStart, migSize = 0} = allocation.slice ?? {};
    if (migStart !== undefined) return {allocation, start: migStart / migSlots, size: migSize / migSlots};
    const size = overfull ? most : sizes[index] ?? most;
    end += size;
    return {allocation, start: end - size, size};
  });
}

/**
 * @param {Device} device
 * @param {Summary} summary
 * @param {number | undefined} percent
 * @returns {Gpu}
 */
function describeGpu(device, summary, percent) {
  const sharers = summary.allocations.filter((each) => device.sliceAllocationIds.includes(each.allocationId));
  const whole = summary.allocations.find((each) => each.allocationId === device.allocationId && !each.slice);
  /** @type {Gpu} */
  const gpu = {device, states: new Set(), whole, slices: placeSlices(device, sharers, summary), percent};

  const state = enumWords(device.state);
  const trouble = troubleOf(device);
  const cutOff = device.moduleId !== undefined && isDown(summary.host.fabric);
  if (device.allocationId || device.sliceAllocationIds.length > 0) gpu.states.add('used');
  else if (state === 'cleaning' || device.mending) gpu.states.add('cleaning');
  else if (trouble !== 'faulty') gpu.states.add(state === 'free' && !cutOff ? 'free' : 'withheld');
  if (sharers.length > 0) gpu.states.add('sliced');
  if (enumWords(device.health?.state) === 'unknown') gpu.states.add('unknown');
  if (trouble) gpu.states.add(trouble);
  else if (allocationsOf(gpu).some((each) => each.conditions.length > 0)) gpu.states.add('warning');
  return gpu;
}

/**
 * What to call a host that has not said its name: its socket's, or else its address.
 * @param {string} address
 */
function nameFrom(address) {
  if (!address.startsWith('unix:')) return address.replace(/^tcp:/, '');
  return address.replace(/\/gpupart\.sock$|\.sock$/, '').split(/[:/]/).at(-1) || address;
}

/**
 * @param {HostOverview} overview
 * @param {number} index
 * @param {Record<string, number>} percent
 * @returns {Host}
 */
function describeHost({address, error, silentMs, summary}, index, percent) {
  const unreachable = error !== '' || (silentMs ?? 0) > STALE_MS;
  const gpus = summary?.devices.filter((device) => device.kind === 'DEVICE_KIND_GPU').map((device) =>
    describeGpu(device, summary, unreachable ? undefined : percent[device.uuid.toLowerCase()])) ?? [];
  const models = new Set(gpus.map((gpu) => gpu.device.model).filter(Boolean));

  let silence = summary ? '' : 'Connecting';
  let problems = summary ? problemsOf(summary) : [];
  if (unreachable) {
    silence = silentMs === undefined ? 'Unreachable' : `Unreachable for ${duration(silentMs)}`;
    problems = [{state: 'unreachable', key: 'silence', title: silence, detail: error || 'gpupartd is not answering'},
      ...problems.map((problem) => ({...problem, stale: true}))];
  }
  const name = summary?.host.name || nameFrom(address);
  return {index, address, name, shortName: name, model: [...models].join(', '), summary, silence, unreachable, gpus, problems};
}

/** @param {Overview} overview */
export function describeFleet(overview) {
  const hosts = overview.hosts.map((host, index) => describeHost(host, index, overview.utilisation?.percent ?? {}));
  const named = hosts.filter((host) => host.summary);
  const short = shortNames(named.map((host) => host.name));
  named.forEach((host, index) => (host.shortName = short[index] ?? host.name));
  /** @type {Map<string, Host>} */
  const seen = new Map();
  return hosts.map((host) => {
    if (host.unreachable || !host.gpus.some((gpu) => gpu.device.uuid)) return host;
    const identity = JSON.stringify([host.name, ...host.gpus.map((gpu) => gpu.device.uuid).sort()]);
    const first = seen.get(identity) ?? host;
    seen.set(identity, first);
    if (first === host) return host;
    const detail = `${host.address} is the same daemon as ${first.address}`;
    return {...host, summary: undefined, gpus: [], silence: 'Listed twice',
      problems: [{state: /** @type {const} */ ('warning'), title: 'Listed twice', detail}]};
  });
}

/**
 * The GPUs that count: those of hosts that answer.
 * @param {Host[]} hosts
 */
export function liveGpus(hosts) {
  return hosts.flatMap((host) => (host.unreachable ? [] : host.gpus));
}
