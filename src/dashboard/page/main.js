// Keeps the page current, and answers clicks and keys. The filter and the open host live in the
// URL's fragment, so that a view can be sent to someone.

import {fetchDetail, fetchOverview, fetchPart} from './api.js';
import {detailPanel} from './detail.js';
import {byId, el, update} from './dom.js';
import {STATES, describeFleet} from './fleet.js';
import {forgetDepartedTenants} from './tenants.js';
import {attention, capacity, stateButtons, tenantButtons, totals, utilisationNote} from './overview.js';
import {matches, results} from './results.js';
import {layOut, tile} from './tiles.js';
import {clock} from './wording.js';

/** @import {Detail, Overview, Part} from './api.js' */
/** @import {Host, State} from './fleet.js' */

const INTERVAL_MS = 2000;
const PART_INTERVAL_MS = 6000;

const grid = byId('hosts');
const dialog = /** @type {HTMLDialogElement} */ (byId('detail'));
const search = /** @type {HTMLInputElement} */ (byId('search'));

let view = new URLSearchParams(location.hash.slice(1));
/** @type {Overview | undefined} */
let overview;
/** @type {Host[]} */
let hosts = [];
/** @type {{address: string, detail: Detail} | undefined} */
let fetched;
/** @type {{key: string, answer: Part, until: number} | undefined} */
let fetchedPart;
let heard = new Date();
let connected = true;
let currentTile = 0;
let columns = 1;

function openHost() {
  return hosts.find((host) => host.address === view.get('host'));
}

function partKey() {
  return `${view.get('host')} ${view.get('part')}`;
}

function fit() {
  const room = grid.parentElement ?? grid;
  const layout = layOut(hosts.length, room.clientWidth, room.clientHeight);
  columns = layout.columns;
  grid.style.cssText = `--columns: ${columns}; --gap: ${layout.gap}px; --width: ${layout.width}px; --height: ${layout.height}px`;
}

function render() {
  const state = view.get('state') ?? '';
  const filter = {
    state: Object.hasOwn(STATES, state) ? /** @type {State} */ (state) : undefined,
    tenant: view.get('tenant') ?? undefined,
    text: view.get('find') ?? '',
    room: view.get('room') ?? undefined,
  };
  const alarm = connected ? '' : `No connection to the dashboard since ${clock(heard)}`;
  document.body.classList.toggle('disconnected', !connected);
  update(byId('connection'), alarm || (overview ? 'Live' : 'Connecting'));
  if (!overview) return;

  const urgent = hosts.filter((host) => ['faulty', 'unreachable'].includes(host.problems[0]?.state ?? ''));
  document.title = urgent.length > 0 ? `(${urgent.length}) gpupart` : 'gpupart';
  if (search.value !== filter.text) search.value = filter.text;
  // First, so that the largest tenants get the first colours.
  update(byId('tenants'), ...tenantButtons(hosts, filter));
  update(byId('totals'), ...totals(hosts));
  update(byId('states'), ...stateButtons(hosts, filter));
  update(byId('matches'), ...matches(hosts, filter));
  update(byId('results'), ...results(hosts, filter));
  update(byId('attention'), ...attention(hosts));
  update(byId('capacity'), ...capacity(hosts, filter));
  const types = document.querySelector('select');
  if (types) types.selectedIndex = Math.max(0, [...types.options].findIndex(({value}) => value === filter.room));
  update(byId('notes'), ...utilisationNote(hosts, overview.utilisation));
  update(grid, ...hosts.map((host) => tile(host, filter, host.index === currentTile)));
  fit();

  const host = openHost();
  update(byId('gone'), ...(host || !view.has('host') ? [] : [
    el('span', {}, 'The host ', el('bdi', {}, view.get('host') ?? ''), ' is not on this dashboard'),
    el('button', {'data-close': ''}, 'Dismiss')]));
  if (!host) return dialog.close();
  const address = view.get('part');
  const part = address ? {address, answer: fetchedPart?.key === partKey() ? fetchedPart.answer : undefined} : undefined;
  update(dialog, ...detailPanel(host, fetched?.address === host.address ? fetched.detail : undefined, alarm, part));
  if (!dialog.open) dialog.showModal();
}

async function refreshDetail() {
  const host = openHost();
  // The next overview reports a failure.
  const detail = host && await fetchDetail(host.index).catch(() => undefined);
  if (!host || !detail || host.address !== openHost()?.address) return;
  fetched = {address: host.address, detail};
  render();
}

async function refreshPart() {
  const [host, address, key] = [openHost(), view.get('part'), partKey()];
  if (!host || !address || (fetchedPart?.key === key && Date.now() < fetchedPart.until)) return;
  const answer = await fetchPart(host.index, address).catch((/** @type {Error} */ error) => ({error: error.message}));
  if (key !== partKey()) return;
  // What a host said before it fell silent is worth more than the error.
  const known = fetchedPart?.key === key && answer.error && fetchedPart.answer;
  fetchedPart = {key, answer: known || answer, until: answer.error ? 0 : Date.now() + PART_INTERVAL_MS};
  render();
}

async function refresh() {
  const next = await fetchOverview(overview).catch(() => undefined);
  // It may have other hosts now, or another version of this page.
  if (next && overview && next.started !== overview.started) return location.reload();
  setTimeout(refresh, INTERVAL_MS);
  connected = next !== undefined;
  if (next) {
    overview = next;
    hosts = describeFleet(next);
    forgetDepartedTenants(hosts);
    heard = new Date();
  }
  render();
  await Promise.all([refreshDetail(), refreshPart()]);
}

/** @param {Record<string, string | undefined>} changes Undefined removes a key. */
function changeView(changes) {
  // The panel is an entry of the browser's history, so that Back closes it.
  const opensPanel = !view.has('host') && changes.host !== undefined;
  for (const [key, value] of Object.entries(changes)) {
    if (value === undefined) view.delete(key);
    else view.set(key, value);
  }
  if (opensPanel) history.pushState({panel: true}, '', `#${view}`);
  else history.replaceState(history.state, '', `#${view}`);
  render();
}

function closePanel() {
  if (!view.has('host')) return;
  const hasEntry = history.state?.panel;
  changeView({host: undefined, part: undefined});
  if (hasEntry) history.back();
}

function clearFilter() {
  changeView({state: undefined, tenant: undefined, find: undefined, room: undefined});
}

document.addEventListener('click', ({target}) => {
  const data = (target instanceof Element && target.closest('button')?.dataset) || {};
  for (const key of ['state', 'tenant', 'room', 'part']) {
    if (key in data) changeView({[key]: view.get(key) === data[key] ? undefined : data[key]});
  }
  if ('part' in data) {
    dialog.querySelector('.part')?.scrollIntoView({block: 'nearest'});
    refreshPart();
  }
  if ('clear' in data) clearFilter();
  if ('close' in data || target === dialog) closePanel();
  if ('host' in data) {
    currentTile = Number(data.host);
    changeView({host: hosts[currentTile]?.address, part: undefined});
    refreshDetail();
  }
});

document.addEventListener('change', ({target}) => {
  if (target instanceof HTMLSelectElement) changeView({room: target.value || undefined});
});
dialog.addEventListener('close', () => {
  if (!dialog.open && openHost()) closePanel();
});
search.addEventListener('input', () => changeView({find: search.value || undefined}));

grid.addEventListener('keydown', (event) => {
  /** @type {Record<string, number>} */
  const steps = {ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns,
    Home: -currentTile, End: hosts.length - 1 - currentTile};
  const index = currentTile + (steps[event.key] ?? NaN);
  const next = grid.children[index];
  if (!(next instanceof HTMLElement) || event.altKey || event.metaKey) return;
  event.preventDefault();
  grid.children[currentTile]?.setAttribute('tabindex', '-1');
  next.tabIndex = 0;
  currentTile = index;
  next.focus();
});

document.addEventListener('keydown', (event) => {
  if (dialog.open) return;
  if (event.key === 'Escape') clearFilter();
  if (event.key === '/' && event.target !== search) {
    event.preventDefault();
    search.focus();
  }
});

addEventListener('popstate', () => {
  view = new URLSearchParams(location.hash.slice(1));
  render();
});
new ResizeObserver(fit).observe(grid.parentElement ?? grid);
refresh();
