// The API's values in words.

/**
 * DEVICE_STATE_FREE as "free". A value that only a newer daemon knows is "unknown".
 * @param {import('./api.js').Enum | undefined} value
 */
export function enumWords(value) {
  if (typeof value !== 'string') return value === undefined ? 'unspecified' : 'unknown';
  return words(value.replace(/^[A-Z_]+?_(STATE|KIND|TYPE|SEVERITY|RESULT)_/, ''));
}

/**
 * RESET_GPU as "reset GPU".
 * @param {string} constant
 */
export function words(constant) {
  return constant.toLowerCase().replaceAll('_', ' ').replace('nvswitch', 'NVSwitch')
    .replace('nvlink', 'NVLink').replace(/\b(gpu|nic|vm|aer)\b/g, (word) => word.toUpperCase());
}

/** @param {string} text */
export function capital(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

/** @param {number} value */
export function figure(value) {
  return value.toLocaleString('en');
}

/**
 * @param {number} value
 * @param {string} noun
 */
export function count(value, noun) {
  return `${figure(value)} ${noun}${value === 1 ? '' : 's'}`;
}

/**
 * A slice never counts as a GPU.
 * @param {{gpus: number, slices: number}} amount
 */
export function amountWords({gpus, slices}) {
  return list((gpus > 0 || slices === 0) && count(gpus, 'GPU'), slices > 0 && count(slices, 'slice'));
}

/** @param {import('./api.js').Allocation} allocation */
export function labelWords({labels}) {
  return Object.entries(labels).map(([key, value]) => `${key}=${value}`).sort();
}

/**
 * Long names without the words at either end that all of them share.
 * @param {string[]} names
 */
export function shortNames(names) {
  const LONG = 12;
  let parts = names.map((name) => name.split(/(?=[-_.])/));
  for (const end of [-1, 0]) {
    const canSpare = () => parts.every((each) => each.length > 1 && each.at(end) === parts[0]?.at(end));
    const anyIsLong = () => parts.some((each) => each.join('').length > LONG);
    while (names.length > 1 && canSpare() && anyIsLong()) parts = parts.map((each) => (end === 0 ? each.slice(1) : each.slice(0, -1)));
  }
  const short = parts.map((each) => each.join('').replace(/^[-_.]/, ''));
  // Hosts of several domains can still do without them, unless that makes two alike.
  const bare = short.map((name) => (/^[^.]*[a-z][^.]*\./i.test(name) ? name.split('.')[0] ?? name : name));
  return new Set(bare).size === new Set(short).size ? bare : short;
}

/** @param {number} milliseconds */
export function duration(milliseconds) {
  const seconds = Math.max(0, Math.floor(milliseconds / 1000));
  if (seconds < 60) return `${seconds} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 48 * 3600) return `${Math.floor(seconds / 3600)} h`;
  return `${Math.floor(seconds / 86400)} d`;
}

/**
 * Local time, with the date unless it is today's.
 * @param {Date} date
 */
export function clock(date) {
  const time = date.toLocaleTimeString('en-GB');
  if (date.toDateString() === new Date().toDateString()) return time;
  return `${date.toLocaleDateString('en-GB', {day: 'numeric', month: 'short'})} ${time}`;
}

/** @param {string} address */
export function shortAddress(address) {
  return address.replace(/^0000:/, '');
}

/** @param {string} tenant */
export function tenantWords(tenant) {
  return tenant || '(no tenant)';
}

/**
 * Joins the parts that are present.
 * @param {(string | false | undefined)[]} parts
 */
export function list(...parts) {
  return parts.filter(Boolean).join(' · ');
}
