// The panel for one host: its problems, GPUs, partitions, allocations, PCIe tree and recent events.

import {el} from './dom.js';
import {eventList, partHistory} from './history.js';
import {pcieTree} from './pcie_tree.js';
import {lookOf} from './tenants.js';
import {sign, strip, tenantNames} from './tiles.js';
import {count, duration, enumWords, labelWords, list, shortAddress} from './wording.js';

/** @import {Allocation, Detail, Part} from './api.js' */
/** @import {Child} from './dom.js' */
/** @import {Gpu, Host} from './fleet.js' */
/** @import {Problem} from './problems.js' */

/**
 * @param {string} name
 * @param {string} title
 * @param {Child[]} children
 */
function section(name, title, ...children) {
  return el(`section.${name}`, {}, el('h3', {}, title), ...children);
}

/** @param {string} text */
function note(text) {
  return el('p.quiet', {}, text);
}

/** @param {Gpu} gpu */
function gpuCaption({device, slices, percent}) {
  const errors = device.health?.errors.map(({source, code, count: times}) =>
    el('span', {}, `${source.replace('xid', 'Xid').replace(/^s|^aer/, (text) => text.toUpperCase())} ${code} ×${times}`));
  const health = enumWords(device.health?.state);
  return el('button.caption', {'data-part': device.address, title: list(device.uuid, device.stateDetail, device.health?.detail)},
    el('code', {}, shortAddress(device.address)),
    device.moduleId !== undefined && el('span', {}, `module ${device.moduleId}`),
    el('span', {}, list(slices.length > 0 ? count(slices.length, 'slice') : enumWords(device.state), device.warm && 'warm', device.mending && 'being mended')),
    device.cordoned && device.state !== 'DEVICE_STATE_CORDONED' && el('span', {}, 'cordoned'),
    slices.length > 0 && percent !== undefined && el('span', {}, `${percent}% busy`),
    health !== 'unspecified' && el(`span.health.${health}`, {}, health === 'unknown' ? 'health unknown' : health),
    device.health?.reportedByGuest && el('span', {}, 'says its guest'),
    ...(errors ?? []));
}

/**
 * One row for each size, and each partition under its GPUs.
 * @param {Host} host
 * @param {Detail} detail
 */
function partitions(host, {partitions: all, partitionsError}) {
  if (all.length === 0) return note(partitionsError || 'This host has no NVSwitch partitions.');
  const bars = [...all].sort((a, b) => b.moduleIds.length - a.moduleIds.length).map((partition) => {
    const columns = partition.gpuAddresses.map((address) => host.gpus.findIndex((gpu) => gpu.device.address === address) + 1);
    const holder = host.summary?.allocations.find((each) => each.allocationId === partition.allocationId);
    const state = partition.active ? 'active' : partition.available ? 'available' : 'unavailable';
    const placed = columns.length === partition.moduleIds.length && !columns.includes(0);
    const where = placed ? `${Math.min(...columns)} / ${Math.max(...columns) + 1}` : `span ${partition.moduleIds.length}`;
    return el(`span.partition.${state}`,
      {style: `grid-column: ${where}; --hue: ${holder ? lookOf(holder.tenant).hue : 250}`,
        title: list(`Partition ${partition.partitionId}`, `modules ${partition.moduleIds.join(', ')}`, state, partition.unavailableReason)},
      el('b', {}, String(partition.partitionId)),
      partition.active ? partition.allocationId || 'foreign' : partition.available && 'free');
  });
  return el('div.columns', {}, ...bars);
}

/** @param {Allocation} allocation */
function allocationRow(allocation) {
  const {allocationId, tenant, state, conditions, slice, domain, network, createTime, gpuAddresses} = allocation;
  const addresses = gpuAddresses.map(shortAddress).join(', ');
  return el('tr', {},
    el('th', {scope: 'row'}, allocationId, ...labelWords(allocation).map((label) => el('bdi.label', {title: label}, label))),
    el('td', {}, ...tenantNames([tenant])),
    el('td', {title: addresses}, list(slice ? `slice ${slice.type} of ${addresses}` : count(gpuAddresses.length, 'GPU'),
      network?.pkey !== undefined && `pkey 0x${network.pkey.toString(16)}`,
      network?.vlan !== undefined && `VLAN ${network.vlan}`)),
    el('td', {}, conditions.length > 0 && sign('warning'),
      list(enumWords(state), ...new Set(conditions.map((each) => enumWords(each.type))),
        domain && `VM ${domain.name} ${enumWords(domain.state).replace('unspecified', '')}`)),
    el('td.quiet', {}, createTime && duration(Date.now() - Date.parse(createTime))));
}

/** @param {Problem} problem */
function problemRow({state, title, detail, action, steps = [], tenants = [], stale}) {
  return el(`li.${state}.${stale ? 'stale' : ''}`, {}, sign(state), el('div', {},
    el('b', {}, list(stale && 'Stale', title)), ' ', detail, action && el('em', {}, ` Recommended: ${action}.`),
    tenants.length > 0 && el('p', {}, ...tenantNames(tenants)),
    steps.length > 0 && el('ol.steps', {}, ...steps.map((step) => el('li', {}, step)))));
}

/**
 * @param {Host} host
 * @param {Detail | undefined} detail Absent until it has been fetched.
 * @param {string} alarm Why the whole page is stale, if it is.
 * @param {{address: string, answer?: Part}} [part] The one whose history is open.
 */
export function detailPanel(host, detail, alarm, part) {
  const {summary} = host;
  const top = el('div.top', {},
    el('div', {},
      el('h2', {id: 'detail-name'}, el('bdi', {}, host.name), summary?.host.simulated && el('span.tag', {}, 'simulated')),
      note(list(host.model && `${host.gpus.length} × ${host.model}`, summary && `gpupartd ${summary.host.version}`, host.address))),
    el('button', {'data-close': ''}, 'Close'));
  const problems = el('ul.problems', {},
    alarm && el('li.unreachable', {}, sign('unreachable'), el('b', {}, alarm)),
    ...host.problems.map(problemRow),
    host.unreachable && summary && el('li', {}, 'The rest is what it last said.'));
  if (!summary || !detail) return [top, problems];

  const {allocations} = summary;
  const head = ['Id', 'Tenant', 'Has', 'State', 'Age'].map((title) => el('th', {scope: 'col'}, title));
  return [top, problems, el(`div.body.${host.unreachable || alarm ? 'silent' : ''}`, {style: `--gpus: ${host.gpus.length}`},
    el('div', {},
      section('gpus', 'GPUs', strip(host, {}), el('div.columns', {}, ...host.gpus.map(gpuCaption)),
        !part && note('Choose a GPU or a NIC to see its history and receipts.')),
      part && section('part', `Part ${shortAddress(part.address)}`, ...partHistory(part.answer)),
      section('partitions', 'Partitions', partitions(host, detail)),
      section('allocations', 'Allocations', allocations.length === 0 ? note('None.') : el('table', {},
        el('thead', {}, el('tr', {}, ...head)), el('tbody', {}, ...allocations.map(allocationRow)))),
      section('events', 'Recent events', detail.eventsError && note(`They may be out of date: ${detail.eventsError}`),
        eventList([...detail.events].reverse()))),
    section('pcie', 'PCIe tree', pcieTree(detail.devices, allocations)))];
}
