// A host's GPUs, NICs and NVSwitches under their PCIe switches and NUMA nodes.

import {el} from './dom.js';
import {troubleOf} from './problems.js';
import {badge, sign} from './tiles.js';
import {capital, enumWords, list, shortAddress} from './wording.js';

/** @import {Allocation, Device} from './api.js' */

const SHOWN = ['GPU', 'NIC', 'NVSwitch', 'NVLink management'];

/**
 * @param {Device[]} devices
 * @param {Allocation[]} allocations
 */
export function pcieTree(devices, allocations) {
  /** @param {Device} device */
  const leaf = (device) => {
    const trouble = troubleOf(device);
    const hasHistory = ['GPU', 'NIC'].includes(enumWords(device.kind));
    const holder = allocations.find((each) => each.allocationId === device.allocationId);
    return el('li', {}, el(`${hasHistory ? 'button' : 'div'}.device.${device.kind === 'DEVICE_KIND_GPU' ? 'gpu' : ''}`,
      {title: list(device.model, device.driver, device.stateDetail), 'data-part': hasHistory ? device.address : undefined},
      el('b', {}, capital(enumWords(device.kind))), el('code', {}, shortAddress(device.address)),
      el('span.model', {}, device.model), trouble && sign(trouble), holder && badge(holder.tenant),
      el('span.quiet', {}, device.driver)));
  };

  /**
   * A root port or a switch's downstream port has one link, so it is passed over.
   * @param {Device} device
   * @returns {HTMLElement[]}
   */
  const branch = (device) => {
    const kind = enumWords(device.kind);
    // A card can have hundreds of VFs, so only those that someone has are shown.
    if (kind !== 'bridge') {
      const idleVf = device.pci?.physicalFunction && !device.allocationId;
      return SHOWN.includes(kind) && !idleVf ? [leaf(device)] : [];
    }
    const below = devices.filter((each) => each.parentAddress === device.address).flatMap(branch);
    if (below.length === 0 || device.pci?.portType !== 'PORT_TYPE_SWITCH_UPSTREAM') return below;
    return [el('li', {}, el('div.device', {}, 'PCIe switch', el('code', {}, shortAddress(device.address))), el('ul', {}, ...below))];
  };

  const roots = devices.filter((device) => !device.parentAddress);
  const nodes = [...new Set(roots.map((root) => root.numaNode ?? -1))].sort((a, b) => a - b);
  return el('ul.tree', {}, ...nodes.map((node) => {
    const below = roots.filter((root) => (root.numaNode ?? -1) === node).flatMap(branch);
    return below.length > 0 &&
      el('li', {}, el('div.device', {}, el('b', {}, node < 0 ? 'No NUMA node' : `NUMA node ${node}`)), el('ul', {}, ...below));
  }));
}
