// Builds and updates elements. Text only ever becomes a text node or an attribute's value.

/** @typedef {Node | string | false | undefined} Child */
/** @typedef {Record<string, string | number | boolean | undefined>} Attributes */

/** @param {Child[]} children */
function nodesOf(children) {
  return children.flatMap((child) => (child ? [typeof child === 'string' ? new Text(child) : child] : []));
}

/**
 * The Content-Security-Policy allows a style through the object model only.
 * @param {Element} element
 * @param {string} name
 * @param {string} value
 */
function setAttribute(element, name, value) {
  if (name === 'style' && element instanceof HTMLElement) element.style.cssText = value;
  else element.setAttribute(name, value);
}

/**
 * @param {string} selector A tag and its classes, as in "span.cell.free".
 * @param {Attributes} attributes Those that are undefined are left out.
 * @param {Child[]} children
 */
export function el(selector, attributes = {}, ...children) {
  const [tag = 'div', ...classes] = selector.split('.').filter(Boolean);
  const element = document.createElement(tag);
  if (classes.length > 0) element.className = classes.join(' ');
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined) setAttribute(element, name, String(value));
  }
  element.append(...nodesOf(children));
  return element;
}

/** @param {Node | undefined} node */
function keyOf(node) {
  return node instanceof Element ? node.getAttribute('data-key') : null;
}

/**
 * Gives `parent` these children by changing only what differs, so that focus, scrolling and
 * selected text survive an update. A child with a `data-key` is never turned into one with another.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function update(parent, ...children) {
  const wanted = nodesOf(children);
  const keys = new Set(wanted.map(keyOf));
  const focused = document.activeElement;
  for (const old of [...parent.childNodes]) {
    if (keyOf(old) !== null && !keys.has(keyOf(old))) old.remove();
  }
  const kept = new Map([...parent.childNodes].map((old) => [keyOf(old), old]));
  wanted.forEach((node, index) => {
    const key = keyOf(node);
    const there = parent.childNodes[index];
    const old = keyOf(there) === key ? there : (key !== null && kept.get(key)) || undefined;
    kept.delete(key);
    if (!old || old !== there) parent.insertBefore(old ?? node, there ?? null);
    if (!old) return;
    if (old.isEqualNode(node)) return;
    if (!(old instanceof Element && node instanceof Element && old.tagName === node.tagName)) {
      return old.replaceWith(node);
    }
    for (const name of old.getAttributeNames()) {
      if (!node.hasAttribute(name)) old.removeAttribute(name);
    }
    for (const {name, value} of node.attributes) setAttribute(old, name, value);
    update(old, ...node.childNodes);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
  // An element loses the focus when it is moved.
  if (focused instanceof HTMLElement && focused !== document.activeElement && parent.contains(focused)) {
    focused.focus({preventScroll: true});
  }
}

/** @param {string} id */
export function byId(id) {
  const element = document.getElementById(id);
  if (!element) throw new Error(`index.html has no #${id}`);
  return element;
}
