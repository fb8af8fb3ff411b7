// One rectangle for each host, and in it one cell for each GPU.

import {el} from './dom.js';
import {gpuMatches, hostMatches} from './filter.js';
import {allocationsOf} from './fleet.js';
import {lookOf} from './tenants.js';
import {count, enumWords, list, shortAddress, tenantWords} from './wording.js';

/** @import {Filter} from './filter.js' */
/** @import {Gpu, Host} from './fleet.js' */

const GAP = 6;
const SMALLEST = {width: 100, height: 36};
const LARGEST = {width: 620, height: 200};

/**
 * The grid in which `hosts` tiles are largest. If they cannot fit, it has the smallest, and scrolls.
 * @param {number} hosts
 * @param {number} width
 * @param {number} height
 */
export function layOut(hosts, width, height) {
  const most = Math.max(1, Math.floor((width + GAP) / (SMALLEST.width + GAP)));
  let best = {columns: most, width: (width + GAP) / most - GAP, height: SMALLEST.height, score: 0};
  for (let columns = 1; columns <= Math.min(most, hosts); columns++) {
    const wide = Math.min(LARGEST.width, (width + GAP) / columns - GAP);
    const room = (height + GAP) / Math.ceil(hosts / columns) - GAP;
    const high = Math.floor(Math.min(LARGEST.height, wide / 2, room));
    const score = Math.min(wide / 2.5, high) + columns / 1000;
    if (high >= SMALLEST.height && score > best.score) best = {columns, width: wide, height: high, score};
  }
  // A phone has room for larger tiles, since it scrolls anyway.
  if (best.score === 0 && most <= 4) best = {columns: 2, width: (width - GAP) / 2, height: 56, score: 0};
  return {...best, gap: GAP};
}

/** @param {string} state */
export function sign(state) {
  return el(`i.sign.${state}`, {'aria-hidden': true});
}

/** @param {string} tenant */
export function badge(tenant) {
  const {hue, initials} = lookOf(tenant);
  return el('span.badge', {style: `--hue: ${hue}`, 'aria-hidden': true}, initials);
}

/** @param {string[]} tenants */
export function tenantNames(tenants) {
  return tenants.map((tenant) => el('span.tenant-name', {title: tenant}, badge(tenant), el('bdi', {}, tenantWords(tenant))));
}

/**
 * If it is too long it loses its start, since names differ most at their ends.
 * @param {Host} host
 */
export function hostName(host) {
  return el('span.name.host-name', {}, el('bdi', {}, host.shortName));
}

/** @param {Gpu} gpu */
function tooltip(gpu) {
  const {address, model, state, stateDetail, health, warm} = gpu.device;
  const holders = allocationsOf(gpu).map((each) =>
    list(tenantWords(each.tenant), each.allocationId, each.slice?.type));
  return [
    list(shortAddress(address), model),
    ...(holders.length > 0 ? holders : [list(enumWords(state), warm && 'warm', stateDetail)]),
    health && list(`Health: ${enumWords(health.state)}`, health.reportedByGuest && 'as its guest reports', health.detail),
    gpu.percent !== undefined && `Utilisation: ${gpu.percent}%`,
  ].filter(Boolean).join('\n');
}

/** @param {Gpu} gpu */
function isInTrouble({states}) {
  return states.has('faulty') || states.has('warning');
}

/**
 * @param {Host} host
 * @param {Gpu} gpu
 * @param {Filter} filter
 */
function cell(host, gpu, filter) {
  const matches = gpuMatches(filter, host, gpu);
  const measured = gpu.percent !== undefined && !gpu.states.has('sliced');
  const slices = gpu.slices.map(({allocation, start, size}) => el(
    `span.slice.${matches && !gpuMatches(filter, host, gpu, allocation) ? 'dim' : ''}`,
    {style: `--hue: ${lookOf(allocation.tenant).hue}; --start: ${start}; --size: ${size}`},
    el('b', {}, lookOf(allocation.tenant).initials)));
  return el(
    ['span.cell', ...gpu.states, measured ? 'measured' : '', matches ? '' : 'dim'].join('.'),
    {title: tooltip(gpu), style: measured ? `--percent: ${gpu.percent}%` : undefined},
    ...slices,
    measured && el('small.percent', {}, `${gpu.percent}%`),
    gpu.states.has('faulty') ? sign('cross') : gpu.states.has('warning') && sign('warning'),
    isInTrouble(gpu) && gpu.whole && el('b.holder', {}, lookOf(gpu.whole.tenant).initials));
}

/**
 * Neighbours in one allocation form a run, with the tenant's name across it, and those in one free
 * partition a run with their number. A GPU in trouble stands alone, so that nothing covers its sign.
 * @param {Host} host
 * @param {Filter} filter
 */
export function strip(host, filter) {
  /** @param {Gpu | undefined} gpu */
  const owner = (gpu) => (!gpu || isInTrouble(gpu) ? undefined : gpu.whole ?? gpu.device.freePartition);
  /** @type {Gpu[][]} */
  const runs = [];
  for (const gpu of host.gpus) {
    const run = runs.at(-1);
    if (run && owner(gpu) !== undefined && owner(gpu) === owner(run[0])) run.push(gpu);
    else runs.push([gpu]);
  }
  return el('span.strip', {style: `--gpus: ${host.gpus.length}`}, ...runs.map((run) => {
    const whole = run[0]?.whole;
    const dim = !run.some((gpu) => gpuMatches(filter, host, gpu));
    const isFreePartition = !whole && run.length > 1;
    return el(`span.run.${isFreePartition ? 'partition-free' : ''}.${isFreePartition && dim ? 'dim' : ''}`, {style: `--gpus: ${run.length}; --hue: ${whole ? lookOf(whole.tenant).hue : 250}`},
      ...run.map((gpu) => cell(host, gpu, filter)),
      isFreePartition && el('span.size', {}, String(run.length)),
      whole && Boolean(owner(run[0])) && el(`span.owner.${dim ? 'dim' : ''}`, {},
        el('b', {}, lookOf(whole.tenant).initials), el('bdi', {}, tenantWords(whole.tenant))));
  }));
}

/**
 * Only the `current` tile is a tab stop; the arrow keys reach the others.
 * @param {Host} host
 * @param {Filter} filter
 * @param {boolean} current
 */
export function tile(host, filter, current) {
  const [worst] = host.problems;
  const free = host.gpus.filter((gpu) => gpu.states.has('free')).length;
  const tenants = new Set(host.gpus.flatMap(allocationsOf).map((each) => tenantWords(each.tenant)));
  const label = list(host.name, !host.silence && `${free} of ${count(host.gpus.length, 'GPU')} free`,
    ...host.problems.map((problem) => problem.title), ...tenants);
  return el(
    ['button.tile', worst?.state, host.silence && 'silent', !hostMatches(filter, host) && 'dim'].filter(Boolean).join('.'),
    {'data-host': host.index, 'aria-label': label, tabindex: current ? 0 : -1},
    el('span.heading', {title: label},
      hostName(host),
      el('span.model', {}, el('span', {}, host.model.replace(/^Instinct /, '').split(' ')[0]), el('span', {}, host.model)),
      worst && sign(worst.state)),
    strip(host, filter),
    host.silence && el('span.silence', {}, host.silence.replace(' for ', ' ')));
}
