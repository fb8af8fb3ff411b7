// Drives the page in headless Chromium, on 125 simulated hosts of which one is down. The steps share
// the fleet and build on each other.

import assert from 'node:assert/strict';
import {once} from 'node:events';
import test from 'node:test';
import {chromium} from 'playwright-core';

import {PATIENCE_MS, SimulatedFleet, eventually, run, simulator} from './simulated_fleet.js';

const NAMES = Array.from({length: 125}, (_, index) => `node-${String(index + 1).padStart(3, '0')}`);
const [BOARD, SLICED, SMALL, HUNG] = NAMES;
const DOWN = NAMES[76];
const MARKUP = '<img src="x.png" onerror="document.title=1"><b id="injected">&amp;</b>';
// Eight GPUs and nothing else, which starts far quicker than a profile.
const SMALL_HOST = [1, 2, 3, 4, 5, 6, 7, 8].map((bus) =>
  `0000:${bus}0:00.0 0302 10de:26b9 driver=nvidia\n`).join('');

async function populate(fleet) {
  await fleet.startHost(BOARD, await simulator('profile', 'hgx-h100'), 1);
  await fleet.startHost(SLICED, await simulator('profile', 'pcie-l40s'), 600);
  const rest = NAMES.slice(2).filter((name) => name !== DOWN);
  while (rest.length > 0) {
    await Promise.all(rest.splice(0, 16).map((name) => fleet.startHost(name, SMALL_HOST, 600)));
  }
  for (const name of [BOARD, SLICED]) {
    await eventually(async () => assert.match(await fleet.control(name, '--json', 'status'), /"ready": true/));
  }
  await fleet.control(BOARD, 'allocate', 'vm-alice', '--partition', '2', '--tenant', 'alice');
  await fleet.control(BOARD, 'allocate', 'vm-markup', '--partition', '3', '--tenant', MARKUP);
  await fleet.control(BOARD, 'allocate', 'job', '--mig', '3g.40gb', '--tenant', 'bob');
  await fleet.control(SLICED, 'allocate', 'desk-1', '--vgpu', 'L40S-12Q', '--tenant', 'alice');
  await fleet.control(SLICED, 'allocate', 'desk-2', '--vgpu', 'L40S-12Q', '--tenant', 'bob');
  await fleet.control(SMALL, 'cordon', '--host', '--reason', MARKUP);
}

async function checkPage(t, fleet, browser) {
  const {allocation} = JSON.parse(await fleet.control(BOARD, '--json', 'show', 'vm-alice'));
  const prometheus = await fleet.startPrometheus(() => allocation.devices.map(({uuid}, index) =>
    `DCGM_FI_DEV_GPU_UTIL{gpu="${index}",UUID="${uuid}"} ${index === 0 ? 85 : 5}\n`).join(''));
  const url = await fleet.startDashboard(NAMES, '--http', '127.0.0.1:0', '--prometheus', prometheus);

  const page = await browser.newPage({viewport: {width: 1920, height: 1080}});
  page.setDefaultTimeout(PATIENCE_MS);
  const requests = [];
  const errors = [];
  page.on('request', (request) => requests.push(request.url()));
  page.on('pageerror', (error) => errors.push(error.message));
  page.on('console', (message) => message.type() === 'error' && errors.push(message.text()));
  await page.goto(url);

  const tile = (name) => page.locator(`.tile[aria-label^="${name}"]`);
  const state = (name) => page.locator(`[data-state="${name}"]`);
  const panel = page.locator('dialog');
  const counts = (locator, number) => eventually(async () => assert.equal(await locator.count(), number));
  const says = (locator, pattern) => eventually(async () => assert.match(await locator.innerText(), pattern));
  const focused = () => page.evaluate(() => document.activeElement.getAttribute('aria-label'));
  const lit = page.locator('.tile:not(.dim)');

  await t.test('shows a rectangle for each host and a cell for each GPU', async () => {
    await counts(page.locator('.tile .cell'), 124 * 8);
    await says(page.locator('#totals'), /992 GPUs · 125 hosts\s*simulated/);
    assert.deepEqual(await page.locator('.tile .name').allInnerTexts(), NAMES);
    for (const [name, number] of Object.entries({used: 8, sliced: 2, free: 976, withheld: 8, unknown: 6, faulty: 0})) {
      await says(state(name), new RegExp(`^${number}\\b`));
    }
  });

  await t.test('names tenants, and draws slices to scale', async () => {
    // Partition 3 is modules 1 and 3, which are neighbours neither by address nor by module id.
    const cells = await tile(BOARD).locator('.run:has(.owner)').evaluateAll((runs) =>
      runs.map((each) => [each.querySelector('bdi').textContent, each.querySelectorAll('.cell').length]));
    assert.deepEqual(cells, [[MARKUP, 2], ['alice', 4]]);
    const shares = (name) => tile(name).locator('.slice').evaluateAll((slices) => slices.map((slice) =>
      Math.round(8 * slice.getBoundingClientRect().height / slice.parentElement.getBoundingClientRect().height)));
    assert.deepEqual(await shares(BOARD), [4]);
    assert.deepEqual(await shares(SLICED), [2, 2]);
  });

  await t.test('marks the host that is down, in words', async () => {
    await says(tile(DOWN), /Unreachable/);
    await says(state('unreachable'), /^1 host/);
    await says(page.locator('#attention'), new RegExp(`${DOWN}\\s+Unreachable`));
  });

  await t.test('fits a monitor and a laptop', async () => {
    for (const [width, height] of [[1366, 680], [1920, 940], [1920, 1080]]) {
      await page.setViewportSize({width, height});
      await eventually(async () => assert.deepEqual(await page.evaluate(() => ({
        scrolls: [document.documentElement, document.querySelector('main')].some((each) =>
          each.scrollHeight > each.clientHeight || each.scrollWidth > each.clientWidth),
        outside: [...document.querySelectorAll('.tile .cell')].map((cell) => cell.getBoundingClientRect())
          .filter((box) => box.right > innerWidth || box.bottom > innerHeight || box.width < 9 || box.height < 14).length,
        cut: [...document.querySelectorAll('.tile .name')].filter((name) => name.scrollWidth > name.clientWidth).length,
      })), {scrolls: false, outside: 0, cut: 0}, `at ${width}x${height}`));
    }
  });

  await t.test('filters by tenant, state and text', async () => {
    await page.locator('[data-tenant="alice"]').click();
    await says(page.locator('#matches'), /4 GPUs · 1 slice on 2 hosts/);
    assert.deepEqual(await lit.locator('.name').allInnerTexts(), [BOARD, SLICED]);
    assert.equal(await tile(SLICED).locator('.slice.dim').count(), 1);
    await state('sliced').click();
    await says(page.locator('#matches'), /1 slice on 1 host/);
    await page.reload();
    await says(page.locator('#matches'), /1 slice on 1 host/);
    await page.getByText('Clear filter').click();
    await state('unreachable').click();
    assert.deepEqual(await lit.locator('.name').allInnerTexts(), [DOWN]);
    await page.keyboard.press('Escape');
    await page.keyboard.press('/');
    await page.keyboard.insertText(allocation.devices[0].uuid);
    await says(page.locator('#matches'), /1 GPU on 1 host/);
    await page.keyboard.press('Escape');
    await counts(lit, 125);
  });

  await t.test('shows partitions, the PCIe tree and events on a click', async () => {
    await tile(BOARD).click();
    await counts(panel.locator('.partition'), 15);
    assert.deepEqual(await panel.locator('.partition.active').allTextContents(), ['2vm-alice', '3vm-markup']);
    await says(panel.locator('.pcie'), /NUMA node 0[^]*PCIe switch[^]*GPU\s+19:00.0[^]*NIC[^]*NUMA node 1/);
    await says(panel.locator('.events'), /Ready[^]*job[^]*vm-markup[^]*vm-alice/);
    await says(panel.locator('.allocations'), /3g\.40gb/);
    await says(panel.locator('.gpus'), /health unknown/);
  });

  await t.test('keeps markup as text', async () => {
    assert.ok((await panel.locator('.allocations').innerText()).includes(MARKUP));
    await panel.getByRole('button', {name: 'Close'}).click();
    assert.ok((await page.locator('#attention').innerText()).includes(MARKUP));
    await page.locator('.tenant', {hasText: MARKUP}).click();
    await says(page.locator('#matches'), /2 GPUs on 1 host/);
    await page.keyboard.press('Escape');
    assert.equal(await page.locator('#injected, img[onerror]').count(), 0);
  });

  await t.test('works from the keyboard', async () => {
    await state('unreachable').focus();
    for (const key of ['Tab', 'End', 'Home', 'ArrowDown', 'ArrowRight', 'ArrowUp', 'Enter']) await page.keyboard.press(key);
    await says(panel, new RegExp(`^${SLICED}[^]*no NVSwitch partitions`));
    await page.keyboard.press('Escape');
    await panel.waitFor({state: 'hidden'});
    assert.match(await focused(), new RegExp(`^${SLICED}`));
  });

  await t.test('follows a release and a fault while another host hangs', async () => {
    fleet.daemons.get(HUNG).kill('SIGSTOP');
    await fleet.control(SLICED, 'release', 'desk-2');
    await fleet.control(BOARD, 'release', 'job');
    await fleet.simulate(BOARD, 'xid', '19:00.0', '79');
    await counts(tile(SLICED).locator('.slice'), 1);
    await counts(page.locator('[data-tenant="bob"]'), 0);
    await counts(tile(BOARD).locator('.cell.faulty .sign.cross'), 1);
    await says(page.locator('#attention'), /GPU 19:00.0 faulty[^]*Xid 79/);
    assert.match(await focused(), new RegExp(`^${SLICED}`), 'an update keeps the focus');
    await tile(BOARD).click();
    await says(panel.locator('.problems'), /Recommended: restart host/);
    await page.keyboard.press('Escape');
  });

  await t.test('shows utilisation from Prometheus', async () => {
    await says(page.locator('#notes'), /25% utilisation on 4 GPUs/);
    assert.equal(await tile(BOARD).locator('.cell[title*="Utilisation: 85%"]').count(), 1);
    fleet.prometheus.kill('SIGKILL');
  });

  await t.test('marks what is stale, and notices hosts that return', async () => {
    await says(tile(HUNG), /Unreachable \d+ /);
    await says(page.locator('#totals'), /984 GPUs/);
    fleet.daemons.get(HUNG).kill('SIGCONT');
    await fleet.startHost(DOWN, SMALL_HOST, 600);
    await says(page.locator('#totals'), /1,000 GPUs/);
    await says(page.locator('#notes'), /No utilisation: Prometheus did not answer/);
    assert.equal(await page.locator('.tile .measured').count(), 0);
  });

  await t.test('asks no other server for anything, and logs no error', () => {
    assert.ok(requests.length > 10);
    assert.deepEqual(requests.filter((each) => !each.startsWith(url) || each.includes('x.png')), []);
    assert.deepEqual(errors, []);
  });

  await t.test('says when the dashboard is gone, and follows its restart with three hosts', async () => {
    fleet.dashboard.kill('SIGINT');
    assert.deepEqual(await once(fleet.dashboard, 'exit'), [0, null]);
    await says(page.locator('#connection'), /No connection to the dashboard since/);
    await fleet.startDashboard(NAMES.slice(0, 3), '--http', new URL(url).host);
    await says(page.locator('#totals'), /24 GPUs · 3 hosts/);
    await says(page.locator('#connection'), /^Live$/);
  });
}

test('the page', async (t) => {
  const fleet = new SimulatedFleet();
  const executablePath = (await run('which', 'chromium')).trim();
  const browser = await chromium.launch({executablePath, args: ['--disable-gpu', '--disable-quic']});
  try {
    await populate(fleet);
    await checkPage(t, fleet, browser);
  } finally {
    await fleet.stop();
    await browser.close();
  }
});
