// The questions that an operator puts to the page, in headless Chromium, on a few hosts with the
// names of a real fleet. The steps build on each other.

import assert from 'node:assert/strict';
import {once} from 'node:events';
import net from 'node:net';
import test from 'node:test';
import {chromium} from 'playwright-core';

import {PATIENCE_MS, SimulatedFleet, eventually, run, simulator} from './simulated_fleet.js';

const NAMES = [17, 18, 19, 20].map((number) => `gpu-h100-rack12-node${number}.dc1.example.com`);
const [SPLIT, LOSES, SWITCH, MENDS] = NAMES;
const LONG_TENANT = `research-${'x'.repeat(117)}`;
const GPU = '0000:19:00.0';

const says = (locator, pattern) => eventually(async () => assert.match(await locator.innerText(), pattern));
const counts = (locator, number) => eventually(async () => assert.equal(await locator.count(), number));

async function populate(fleet) {
  const profile = await simulator('profile', 'hgx-h100');
  const slowCheck = {hand_over: {checks: [{name: 'burn-in', command: ['/bin/sleep', '600'], when: ['after_tenant']}]}};
  await Promise.all(NAMES.map((name) => fleet.startHost(name, profile, 0.2,
    {mending: {enabled: name === MENDS, delay_seconds: 0}, ...(name === SWITCH ? slowCheck : {})})));
  for (const name of NAMES) {
    await eventually(async () => assert.match(await fleet.control(name, '--json', 'status'), /"ready": true/));
  }
  // Four free GPUs side by side, of which no three are a partition.
  await fleet.control(SPLIT, 'allocate', 'left', '--partition', '3', '--tenant', LONG_TENANT);
  await fleet.control(SPLIT, 'allocate', 'right', '--partition', '6', '--tenant', 'bob', '--label', 'job=train-7');
  await fleet.control(LOSES, 'allocate', 'vm-carol', '--device', GPU, '--tenant', 'carol');
  await fleet.control(LOSES, 'allocate', 'notebook', '--mig', '3g.40gb', '--tenant', 'bob', '--label', 'job=train-8');
  await fleet.control(SWITCH, 'allocate', 'vm-dave', '--gpus', '8', '--tenant', 'dave');
}

async function ask(t, fleet, page, url) {
  const tile = (name) => page.locator(`.tile[aria-label^="${name}"]`);
  const [panel, results, attention] = ['dialog', '#results', '#attention'].map((selector) => page.locator(selector));
  const hostsFound = () => results.locator('.host-name').allInnerTexts();
  const show = async (fragment) => {
    await page.goto('about:blank');
    await page.goto(`${url}#${fragment}`);
    await counts(page.locator('.tile .cell'), 32);
  };

  await t.test('names the hosts that have room for a size or a slice', async () => {
    await show('');
    assert.deepEqual(await tile(SPLIT).locator('.size').allInnerTexts(), ['2', '2']);
    await page.locator('[data-room="4"]').click();
    await says(page.locator('#matches'), /Room for 3 on 2 hosts/);
    assert.deepEqual(await hostsFound(), ['node18', 'node20']);
    await page.locator('#slice-types').selectOption('7g.80gb');
    assert.deepEqual(await hostsFound(), ['node17', 'node18', 'node20']);
    await results.getByRole('button').first().click();
    await says(panel, new RegExp(`^${SPLIT}`));
  });

  await t.test('keeps the other columns readable beside a long name', async () => {
    await says(panel.locator('.allocations'), /job=train-7/);
    const widths = await panel.locator('thead th').evaluateAll((cells) => cells.map((cell) => cell.clientWidth));
    assert.ok(Math.min(...widths.slice(0, 4)) > 120, String(widths));
    assert.deepEqual(await page.locator('.tile .name').allInnerTexts(), ['node17', 'node18', 'node19', 'node20']);
  });

  await t.test('lists the allocations that a search finds, by label too', async () => {
    await show('find=job%3Dtrain');
    await says(results, /right[^]*2 GPUs · bob[^]*job=train-7[^]*notebook[^]*slice 3g.40gb · bob[^]*job=train-8/);
    await says(page.locator('#matches'), /^2 GPUs · 1 slice on 2 hosts/);
    await says(page.locator('[data-tenant="bob"]'), /2 GPUs · 1 slice/);
  });

  await t.test('names the tenant of a fault, and gives steps that work', async () => {
    await fleet.simulate(LOSES, 'aer', GPU, 'fatal');
    await show('');
    await says(attention, /GPU 19:00.0 faulty[^]*carol/);
    await counts(attention.locator('.problem'), 1);
    assert.equal(await tile(LOSES).locator('.cell.faulty .holder').innerText(), await page.locator('[data-tenant="carol"] .badge').innerText());
    await tile(LOSES).click();
    const commands = (await panel.locator('.problems').innerText()).match(/gpupartctl .*/g);
    assert.deepEqual(commands, ['gpupartctl release vm-carol', `gpupartctl reset ${GPU}`]);
    const [release, reset] = commands.map((command) => command.split(' ').slice(1));
    const RELEASED_INTO_QUARANTINE = 12;
    await assert.rejects(fleet.control(LOSES, ...release), {code: RELEASED_INTO_QUARANTINE});
    await fleet.control(LOSES, ...reset);
    await counts(attention.locator('.problem'), 0);
  });

  await t.test('shows a part\'s history and receipts', async () => {
    await panel.locator(`.caption[data-part="${GPU}"]`).click();
    await says(panel.locator('.part'), /vm-carol · verified[^]*Before: [^]*reset done[^]*After: [^]*Device reset[^]*Device fault[^]*Ready/);
  });

  await t.test('keeps a GPU that left the bus, and its allocation, in sight', async () => {
    await fleet.control(LOSES, 'allocate', 'vm-erin', '--device', GPU, '--tenant', 'erin');
    await fleet.simulate(LOSES, 'unplugged', GPU, 'on');
    await show('find=erin');
    await says(attention, /GPU 19:00.0 is gone[^]*erin/);
    await says(results, /vm-erin[^]*1 GPU/);
    await says(page.locator('#matches'), /1 GPU on 1 host/);
    const {gpus} = JSON.parse(await fleet.control(LOSES, '--json', 'status')).host;
    await counts(tile(LOSES).locator('.cell'), gpus.total);
    await counts(tile(LOSES).locator('.cell.free'), gpus.free);
    await says(page.locator('[data-state="faulty"]'), new RegExp(`^${gpus.lost}\\b`));
  });

  await t.test('keeps the fault of a host that has stopped answering', async () => {
    fleet.daemons.get(LOSES).kill('SIGKILL');
    await says(attention, /Stale · GPU 19:00.0 is gone[^]*Unreachable/);
    await tile(LOSES).click();
    await says(panel.locator('.problems'), /Stale · GPU 19:00.0 is gone[^]*fallen off the bus[^]*Recommended: restart host/);
    await says(panel.locator('.events'), /may be out of date[^]*Quarantined/);
  });

  await t.test('shows GPUs that are being cleaned or mended', async () => {
    await fleet.control(SWITCH, 'release', 'vm-dave');
    await fleet.simulate(MENDS, 'fault', 'reset', 'hang', '--target', GPU);
    await fleet.simulate(MENDS, 'xid', GPU, '48');
    await show('');
    await says(page.locator('[data-state="cleaning"]'), /^9\b/);
    await says(attention, /GPU 19:00.0 is being mended/);
    await fleet.simulate(MENDS, 'clear-faults');
    await counts(tile(MENDS).locator('.cell.free'), 8);
  });

  await t.test('gives a failed NVSwitch one row, which takes the focus from no other', async () => {
    await attention.getByRole('button', {name: /is gone/}).focus();
    await fleet.simulate(SPLIT, 'sxid', '83:00.0', '23001');
    await says(attention, /NVSwitch 83:00.0 faulty, with 8 more devices[^]*bob[^]*is gone/);
    await counts(attention.locator('.problem', {hasText: 'node17'}), 1);
    assert.match(await page.evaluate(() => document.activeElement.innerText), /node18[^]*is gone/);
  });

  await t.test('shows the focus ring on a dimmed tile', async () => {
    await show('tenant=erin');
    await page.locator('[data-state="unreachable"]').focus();
    await page.keyboard.press('Tab');
    assert.deepEqual(await page.evaluate(() => {
      const {opacity, outlineStyle} = getComputedStyle(document.activeElement);
      return [document.activeElement.classList.contains('dim'), opacity, outlineStyle];
    }), [true, '1', 'solid']);
  });

  await t.test('says when a link leads to a host or a tenant that is gone', async () => {
    await show('host=tcp:retired:9443&tenant=carol');
    await says(page.locator('#gone'), /tcp:retired:9443 is not on this dashboard/);
    await says(page.locator('#matches'), /carol has no allocation now/);
  });

  await t.test('puts the faults on a phone\'s first screen, and lets Back close the panel', async () => {
    await page.setViewportSize({width: 375, height: 667});
    await show('');
    for (const selector of ['#connection', '#search', '.problem']) {
      const {y, height, x, width} = await page.locator(selector).first().boundingBox();
      assert.ok(y + height < 667 && x + width <= 375, selector);
    }
    await attention.getByRole('button').first().click();
    await panel.waitFor();
    await page.goBack();
    await panel.waitFor({state: 'hidden'});
    assert.equal(page.url(), `${url}#`);
  });
}

async function freePort() {
  const server = net.createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const {port} = server.address();
  await once(server.close(), 'close');
  return port;
}

async function withPage(check) {
  const fleet = new SimulatedFleet();
  const executablePath = (await run('which', 'chromium')).trim();
  const browser = await chromium.launch({executablePath, args: ['--disable-gpu', '--disable-quic']});
  try {
    const page = await browser.newPage({viewport: {width: 1366, height: 768}});
    page.setDefaultTimeout(PATIENCE_MS);
    const errors = [];
    page.on('pageerror', (error) => errors.push(error.message));
    await check(fleet, page);
    assert.deepEqual(errors, []);
  } finally {
    await fleet.stop();
    await browser.close();
  }
}

test('an operator\'s questions', (t) => withPage(async (fleet, page) => {
  await populate(fleet);
  await ask(t, fleet, page, await fleet.startDashboard(NAMES, '--http', '127.0.0.1:0'));
}));

test('daemons over mutual TLS', () => withPage(async (fleet, page) => {
  const [host, viewer] = await Promise.all(['host', 'viewer'].map((name) => fleet.makeCertificate(name)));
  const addresses = [];
  for (const [name, readers] of [['trusting', ['viewer']], ['closed', ['another']]]) {
    addresses.push(`tcp:127.0.0.1:${await freePort()}`);
    await fleet.startHost(name, `${GPU} 0302 10de:26b9 driver=nvidia\n`, 1,
      {listen: [addresses.at(-1)], tls: {...host, client_ca: viewer.certificate, readers}});
  }
  await fleet.control('trusting', 'allocate', 'vm', '--gpus', '1', '--tenant', 'alice');
  await page.goto(await fleet.startDashboard(addresses, '--http', '127.0.0.1:0',
    '--ca', host.certificate, '--cert', viewer.certificate, '--key', viewer.key));
  await says(page.locator('#tenants'), /alice/);
  await says(page.locator('#attention'), /Unreachable[^]*viewer/);
  await page.locator('.tile').first().click();
  await page.locator('.caption').click();
  await says(page.locator('.part'), /vm · verified/);
}));
