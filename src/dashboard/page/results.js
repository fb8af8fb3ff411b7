// What a filter has found: a count, and the allocations or the hosts with room.

import {el} from './dom.js';
import {hostMatches, isActive, matchingAllocations, matchingAmount, roomOn} from './filter.js';
import {listOf} from './overview.js';
import {badge, hostName} from './tiles.js';
import {amountWords, count, labelWords, list, tenantWords} from './wording.js';

/** @import {Allocation} from './api.js' */
/** @import {Filter} from './filter.js' */
/** @import {Host} from './fleet.js' */

/**
 * @param {Host[]} hosts
 * @param {Filter} filter
 */
export function matches(hosts, filter) {
  if (!isActive(filter)) return [];
  const matching = hosts.filter((host) => hostMatches(filter, host));
  const {tenant, room} = filter;
  const isGone = tenant !== undefined && !hosts.some((host) => host.summary?.allocations.some((each) => each.tenant === tenant));
  const found = room === undefined ? amountWords(matchingAmount(filter, matching))
    : `Room for ${matching.reduce((sum, host) => sum + roomOn(host, room), 0)}`;
  return [
    isGone ? el('span', {}, 'The tenant ', el('bdi', {}, tenantWords(tenant)), ' has no allocation now')
      : el('span', {}, matching.length === 0 ? 'Nothing matches' : `${found} on ${count(matching.length, 'host')}`),
    el('button', {'data-clear': ''}, 'Clear filter'),
  ];
}

/**
 * @param {Host} host
 * @param {Allocation} allocation
 */
function allocationResult(host, allocation) {
  const {allocationId, tenant, slice, gpuAddresses} = allocation;
  const labels = labelWords(allocation).join(', ');
  return el('button.result', {'data-host': host.index, 'data-key': `${host.index} ${allocationId}`, title: list(allocationId, tenant, labels)},
    badge(tenant), el('b.name', {}, allocationId), hostName(host),
    el('span.why', {}, list(slice ? `slice ${slice.type}` : count(gpuAddresses.length, 'GPU'), host.unreachable && 'stale'),
      ' · ', el('bdi', {}, tenantWords(tenant))),
    labels && el('bdi.why', {}, labels));
}

/**
 * @param {Host[]} hosts
 * @param {Filter} filter
 */
export function results(hosts, filter) {
  if (!isActive(filter)) return [];
  const {room} = filter;
  if (room === undefined) {
    const found = hosts.flatMap((host) => matchingAllocations(filter, host).map((allocation) => ({host, allocation})));
    return found.length === 0 ? [] : listOf('Allocations', found, ({host, allocation}) => allocationResult(host, allocation));
  }
  // The fullest first, since filling it keeps the others free for large allocations.
  const found = hosts.filter((host) => hostMatches(filter, host)).sort((a, b) => roomOn(a, room) - roomOn(b, room));
  const what = isNaN(Number(room)) ? room : count(Number(room), 'GPU');
  return listOf(`Hosts with room for ${what}`, found, (host) => el('button.room', {'data-host': host.index, 'data-key': host.index},
    hostName(host), el('span.quiet', {}, `× ${roomOn(host, room)}`)), 'None.');
}
