// Which hosts, GPUs and allocations the operator has asked to see.

import {allocationsOf} from './fleet.js';
import {labelWords} from './wording.js';

/** @import {Allocation} from './api.js' */
/** @import {Gpu, Host, State} from './fleet.js' */

/**
 * All of its parts must hold.
 * @typedef {object} Filter
 * @property {State} [state]
 * @property {string} [tenant] Empty for the allocations that have none.
 * @property {string} [text]
 * @property {string} [room] A number of GPUs, or a type of slice, that a host must have room for.
 */

/** @param {Filter} filter */
export function isActive({state, tenant, text, room}) {
  return state !== undefined || tenant !== undefined || Boolean(text) || room !== undefined;
}

/**
 * How many allocations of that size or type would succeed on the host now.
 * @param {Host} host
 * @param {string} room
 */
export function roomOn({summary, unreachable}, room) {
  const {capacity = [], offers = []} = (!unreachable && summary?.host) || {};
  return (capacity.find(({gpuCount}) => String(gpuCount) === room) ?? offers.find(({type}) => type === room))?.free ?? 0;
}

/** @param {Allocation} allocation */
function wordsOf(allocation) {
  return [allocation.tenant, allocation.allocationId, ...labelWords(allocation)];
}

/**
 * @param {Host} host
 * @param {Gpu} gpu
 */
function ownWords(host, {device}) {
  return [host.name, device.uuid, device.model, device.address];
}

/**
 * @param {Filter} filter
 * @param {string[]} fields
 */
function hasText({text = ''}, ...fields) {
  return fields.some((field) => field.toLowerCase().includes(text.trim().toLowerCase()));
}

/**
 * With `allocation`, whether that slice of the GPU matches.
 * @param {Filter} filter
 * @param {Host} host
 * @param {Gpu} gpu
 * @param {Allocation} [allocation]
 */
export function gpuMatches(filter, host, gpu, allocation) {
  const {state, tenant, room} = filter;
  const allocations = allocation ? [allocation] : allocationsOf(gpu);
  return (state === undefined || (host.unreachable ? state === 'unreachable' : gpu.states.has(state))) &&
    (room === undefined || (roomOn(host, room) > 0 && (gpu.states.has('free') || (gpu.states.has('sliced') && isNaN(Number(room)))))) &&
    (tenant === undefined ? hasText(filter, ...ownWords(host, gpu), ...allocations.flatMap(wordsOf))
      : allocations.some((each) => each.tenant === tenant && hasText(filter, ...ownWords(host, gpu), ...wordsOf(each))));
}

/**
 * Also those whose GPUs the host no longer has.
 * @param {Filter} filter
 * @param {Host} host
 */
export function matchingAllocations(filter, host) {
  return (host.summary?.allocations ?? []).filter((allocation) => {
    const gpus = host.gpus.filter((gpu) => allocationsOf(gpu).includes(allocation));
    if (gpus.length > 0) return gpus.some((gpu) => gpuMatches(filter, host, gpu, allocation));
    return filter.state === undefined && filter.room === undefined &&
      (filter.tenant ?? allocation.tenant) === allocation.tenant && hasText(filter, host.name, ...wordsOf(allocation));
  });
}

/**
 * A GPU that matches only through some of its slices counts as those slices.
 * @param {Filter} filter
 * @param {Host[]} hosts
 */
export function matchingAmount(filter, hosts) {
  const amount = {gpus: 0, slices: 0};
  for (const host of hosts) {
    for (const gpu of host.gpus.filter((each) => gpuMatches(filter, host, each))) {
      if (gpu.slices.length === 0 || gpuMatches(filter, host, {...gpu, slices: []})) amount.gpus += 1;
      else amount.slices += gpu.slices.filter(({allocation}) => gpuMatches(filter, host, gpu, allocation)).length;
    }
  }
  return amount;
}

/**
 * A host can match without any GPU: when it has never answered, or its trouble lies elsewhere.
 * @param {Filter} filter
 * @param {Host} host
 */
export function hostMatches(filter, host) {
  return host.gpus.some((gpu) => gpuMatches(filter, host, gpu)) || matchingAllocations(filter, host).length > 0 ||
    (filter.tenant === undefined && filter.room === undefined && hasText(filter, host.name) &&
      (filter.state === undefined || host.problems.some((problem) => problem.state === filter.state)));
}
