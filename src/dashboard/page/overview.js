// The figures around the tiles: states, problems, tenants and free capacity.

import {el} from './dom.js';
import {roomOn} from './filter.js';
import {STATES, liveGpus} from './fleet.js';
import {worstFirst} from './problems.js';
import {lookOf, tenantsOf} from './tenants.js';
import {badge, hostName, sign, tenantNames} from './tiles.js';
import {amountWords, count, figure, list, tenantWords} from './wording.js';

/** @import {Filter} from './filter.js' */
/** @import {Host, State} from './fleet.js' */

const MOST_LISTED = 300;

/**
 * A heading with the number of items, and a row for each of the first ones.
 * @template T
 * @param {string} title
 * @param {T[]} items
 * @param {(item: T) => HTMLElement} row
 * @param {string} [ifNone]
 */
export function listOf(title, items, row, ifNone) {
  const more = items.length - MOST_LISTED;
  return [
    el('h2', {}, title, items.length > 0 && el('span', {}, figure(items.length))),
    el('div.rows', {},
      items.length === 0 && el('p.quiet', {}, ifNone),
      ...items.slice(0, MOST_LISTED).map(row),
      more > 0 && el('p.quiet', {}, `${figure(more)} more; use the search to find them`)),
  ];
}

/** @param {Host[]} hosts */
export function totals(hosts) {
  const simulated = hosts.filter((host) => host.summary?.host.simulated).length;
  const all = hosts.every((host) => host.summary?.host.simulated !== false);
  return [
    list(count(liveGpus(hosts).length, 'GPU'), count(hosts.length, 'host')),
    simulated > 0 && el('span.tag', {}, all ? 'simulated' : `${simulated} simulated`),
  ];
}

/**
 * Each is a count, the key to the cells, and a filter.
 * @param {Host[]} hosts
 * @param {Filter} filter
 */
export function stateButtons(hosts, filter) {
  const gpus = liveGpus(hosts);
  return Object.entries(STATES).map(([state, [label, meaning]]) => {
    const number = state === 'unreachable' ? hosts.filter((host) => host.unreachable).length
      : gpus.filter((gpu) => gpu.states.has(/** @type {State} */ (state))).length;
    const key = el(`span.cell.${state}.${state === 'unknown' ? 'used' : ''}`, {},
      state === 'sliced' && el('span.slice', {style: '--start: 0; --size: 0.4'}),
      state === 'sliced' && el('span.slice', {style: '--start: 0.4; --size: 0.3; --hue: 178'}),
      state === 'faulty' && sign('cross'),
      (state === 'warning' || state === 'unreachable') && sign(state));
    return el(`button.state.${state}.${number === 0 ? 'none' : ''}`,
      {'data-state': state, 'aria-pressed': filter.state === state, title: meaning},
      key, el('b', {}, figure(number), state === 'unreachable' && el('small', {}, number === 1 ? ' host' : ' hosts')),
      el('span.label', {}, label));
  });
}

/** @param {Host[]} hosts */
export function attention(hosts) {
  const problems = hosts.flatMap((host) => host.problems.map((problem) => ({...problem, host}))).sort(worstFirst);
  return listOf('Needs attention', problems, ({state, title, detail, key, action, tenants = [], stale, host}) =>
    el(`button.problem.${stale ? 'stale' : ''}`,
      {'data-host': host.index, 'data-key': `${host.index} ${key ?? title}`, title: list(host.name, detail, action && `Recommended: ${action}`)},
      sign(state), hostName(host), el('span.what', {}, list(stale && 'Stale', title)),
      detail && el('span.why', {}, detail),
      tenants.length > 0 && el('span.why', {}, ...tenantNames(tenants))),
  hosts.some((host) => host.silence) ? 'Waiting for hosts' : 'Nothing. Every host answers.');
}

/**
 * @param {Host[]} hosts
 * @param {Filter} filter
 */
export function tenantButtons(hosts, filter) {
  const tenants = tenantsOf(hosts);
  const largest = tenants[0]?.share ?? 1;
  return listOf('Tenants', tenants, (tenant) => el('button.tenant',
    {'data-tenant': tenant.name, 'data-key': tenant.name, 'aria-pressed': filter.tenant === tenant.name, title: tenant.name,
      style: `--hue: ${lookOf(tenant.name).hue}; --percent: ${(100 * tenant.share / largest).toFixed(1)}%`},
    badge(tenant.name), el('bdi.name', {}, tenantWords(tenant.name)), el('span.quiet', {}, amountWords(tenant))),
  'Nothing is allocated.');
}

/**
 * How many allocations of each size and type would succeed now. Each is a filter.
 * @param {Host[]} hosts
 * @param {Filter} filter
 */
export function capacity(hosts, filter) {
  const live = hosts.flatMap((host) => (!host.unreachable && host.summary?.host) || []);
  // Hosts without NVSwitches offer every size, and the powers of two stand for the rest.
  const sizes = [...new Set(live.flatMap((host) => host.capacity.map((size) => size.gpuCount)))]
    .filter((size) => Number.isInteger(Math.log2(size))).sort((a, b) => a - b);
  const types = [...new Set(live.flatMap((host) => host.offers.map((offer) => offer.type)))];
  /** @param {string} room */
  const total = (room) => figure(hosts.reduce((sum, host) => sum + roomOn(host, room), 0));
  return sizes.length + types.length === 0 ? [] : [
    el('h2', {}, 'Room for allocations of'),
    el('div.sizes', {}, ...sizes.map((size) => el('button', {'data-room': size, 'aria-pressed': filter.room === String(size)},
      el('span.quiet', {}, count(size, 'GPU')), el('b', {}, total(String(size)))))),
    types.length > 0 && el('select', {id: 'slice-types', 'aria-label': 'Room for a type of slice'},
      el('option', {value: ''}, 'A type of slice…'),
      ...types.map((type) => el('option', {value: type, 'data-key': type}, `${type}: ${total(type)}`))),
  ];
}

/**
 * @param {Host[]} hosts
 * @param {import('./api.js').Overview['utilisation']} utilisation
 */
export function utilisationNote(hosts, utilisation) {
  if (!utilisation) return [];
  if (utilisation.error) return [sign('warning'), el('span', {}, `No utilisation: ${utilisation.error}`)];
  const readings = liveGpus(hosts).flatMap((gpu) => (gpu.states.has('used') ? gpu.percent ?? [] : []));
  if (readings.length === 0) return ['Prometheus has no DCGM_FI_DEV_GPU_UTIL for any GPU in use.'];
  const mean = Math.round(readings.reduce((sum, percent) => sum + percent, 0) / readings.length);
  return [
    el('span.cell.used.measured', {style: `--percent: ${mean}%`}),
    el('span', {}, el('b', {}, `${mean}% utilisation`), ` on ${count(readings.length, 'GPU')} in use. A cell fills as its GPU works.`),
  ];
}
