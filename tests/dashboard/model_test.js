// What the page makes of the server's answers. It needs no browser.

import assert from 'node:assert/strict';
import test from 'node:test';

import {describeFleet, liveGpus} from '../../src/dashboard/page/fleet.js';
import {forgetDepartedTenants, lookOf} from '../../src/dashboard/page/tenants.js';
import {shortNames} from '../../src/dashboard/page/wording.js';

function answer(device, host = {}, address = 'a:1') {
  return {address, error: '', silentMs: 0, summary: {
    host: {name: 'a', ready: true, offers: [], lostAddresses: [], ...host},
    devices: [{address: '0000:10:00.0', kind: 'DEVICE_KIND_GPU', state: 'DEVICE_STATE_FREE', uuid: 'GPU-1', model: '',
      stateDetail: '', allocationId: '', sliceAllocationIds: [], ...device}],
    allocations: [],
  }};
}

const fleetOf = (...hosts) => describeFleet({hosts});
const statesOf = (...args) => [...fleetOf(answer(...args))[0].gpus[0].states];
const problemsOf = (host) => host.problems.map(({state, title}) => `${state}: ${title}`);

test('a board is off offer without its Fabric Manager', () => {
  const host = {fabric: {state: 'FABRIC_STATE_UNAVAILABLE'}};
  assert.deepEqual(statesOf({moduleId: 1}, host), ['withheld']);
  assert.deepEqual(statesOf({}, host), ['free']);
});

test('only a fault is faulty, and only an allocation is use', () => {
  const state = 'DEVICE_STATE_QUARANTINED';
  assert.deepEqual(statesOf({state, health: {state: 'HEALTH_STATE_FAULTY'}}), ['faulty']);
  assert.deepEqual(statesOf({state}), ['withheld', 'warning']);
  assert.deepEqual(statesOf({state: 'DEVICE_STATE_ALLOCATED'}), ['withheld']);
  assert.deepEqual(statesOf({state: 'DEVICE_STATE_ALLOCATED', allocationId: 'vm'}), ['used']);
});

test('a lost device and an unreadable log need attention', () => {
  const [host] = fleetOf(answer({health: {state: 'HEALTH_STATE_FAULTY', detail: 'off the bus'}},
    {lostAddresses: ['0000:10:00.0'], kernelLogProblem: 'denied'}));
  assert.deepEqual(problemsOf(host), ['faulty: GPU 10:00.0 is gone', 'warning: Xids unseen']);
});

test('short names keep all that sets hosts apart', () => {
  for (const [names, expected] of [
    ['gpu-h100-rack12-node17.dc1.example.com gpu-h100-rack12-node18.dc1.example.com', 'node17 node18'],
    ['gpu-h100-rack12-node17.dc1.example.com gpu-l40s-rack12-node17.dc1.example.com', 'gpu-h100 gpu-l40s'],
    ['node1.dc1.example.com node1.dc2.example.com', 'node1.dc1 node1.dc2'],
    ['alpha.example.com beta.example.org', 'alpha beta'],
    ['node-001 node-002', 'node-001 node-002'],
    ['10.0.0.1 10.0.0.2', '10.0.0.1 10.0.0.2'],
  ]) assert.equal(shortNames(names.split(' ')).join(' '), expected);
});

test('a daemon under two addresses counts once', () => {
  const hosts = fleetOf(answer({}), answer({}, {}, 'b:1'), answer({uuid: 'GPU-2'}));
  assert.equal(liveGpus(hosts).length, 2);
  assert.deepEqual(hosts.map(problemsOf), [[], ['warning: Listed twice'], []]);
});

test('no two tenants share initials, and those who leave give theirs up', () => {
  const names = Array.from({length: 60}, (_, index) => [`team-${index}`, `t${'x'.repeat(index)}`]).flat();
  assert.equal(new Set(names.map((name) => lookOf(name).initials)).size, names.length);
  assert.equal(lookOf('team-12').initials, 'T12');
  forgetDepartedTenants([]);
  assert.equal(lookOf('test-012').initials, 'T12');
});
