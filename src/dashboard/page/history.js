// What has happened: events, and the receipts of a part's hand-overs.

import {el} from './dom.js';
import {sign} from './tiles.js';
import {capital, clock, enumWords, list, words} from './wording.js';

/** @import {Evidence, HostEvent, Part, Receipt} from './api.js' */

/** @param {HostEvent} event */
function eventRow({time, type, severity, message, allocationId, recommendedAction}) {
  const level = enumWords(severity);
  return el('li.event', {},
    el('time', {datetime: time, title: time}, clock(new Date(time))),
    el('b', {}, level === 'error' ? sign('faulty') : level === 'warning' && sign('warning'), capital(words(type))),
    el('span', {}, list(!message.includes(allocationId) && allocationId, message),
      recommendedAction && el('em', {}, ` Recommended: ${words(recommendedAction)}.`)));
}

/** @param {HostEvent[]} events Newest first. */
export function eventList(events) {
  return events.length === 0 ? el('p.quiet', {}, 'None.') : el('ol', {}, ...events.map(eventRow));
}

/**
 * @param {string} when
 * @param {Evidence[]} evidence
 */
function evidenceLine(when, evidence) {
  return evidence.length > 0 && el('span', {title: evidence.map(({name, detail}) => list(name, detail)).join('\n')},
    `${when}: ${list(...evidence.map(({name, result}) => `${words(name)} ${enumWords(result)}`))}`);
}

/** @param {Receipt} receipt */
function receiptRow({allocationId, handOverTime, returnTime, verified, before, after}) {
  return el('li.receipt', {},
    el('b', {}, !verified && sign('warning'), list(allocationId, verified ? 'verified' : 'not verified',
      `${clock(new Date(handOverTime))} to ${returnTime ? clock(new Date(returnTime)) : 'now'}`)),
    evidenceLine('Before', before), evidenceLine('After', after));
}

/** @param {Part | undefined} part Absent until it has been fetched. */
export function partHistory(part) {
  if (!part || part.error) return [el('p.quiet', {}, part ? `No history: ${part.error}` : 'Asking the host')];
  const {receipts = [], events = []} = part;
  return [
    el('h4', {}, 'Receipts'),
    receipts.length === 0 ? el('p.quiet', {}, 'No tenant has had it.') : el('ol', {}, ...receipts.map(receiptRow)),
    el('h4', {}, 'History'),
    eventList(events),
  ];
}
