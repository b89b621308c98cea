// Builds elements and brings them up to date. A string only ever becomes a text node or an attribute's value.

/** @typedef {Node | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | (Leaf | (Leaf | Leaf[])[])[]} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: Event) => unknown)>} Attributes */

const HANDLERS = ["onclick", "onsubmit", "onchange", "onfocus"];

/** @template {Element} E @param {E} element @param {Attributes} attributes @param {Child[]} children @returns {E} */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") Reflect.set(element, name, value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : String(value));
  }
  for (const child of children.flat(3)) {
    if (child !== false && child != null) element.append(child instanceof Node ? child : String(child));
  }
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} T
 * @param {T} tag @param {Attributes} attributes @param {Child[]} children
 */
export const h = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

/** @param {keyof SVGElementTagNameMap} tag @param {Attributes} attributes @param {Child[]} children */
export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** @param {Node} node */
const kindOf = (node) => `${node.nodeName} ${node instanceof Element ? node.getAttribute("data-key") : ""}`;

/**
 * Keeps the nodes that are still wanted, so that an update takes away no focus, selection or half-typed text.
 * @param {Element} parent @param {Child} content
 */
export function show(parent, content) {
  const wanted = [...h("div", {}, content).childNodes];
  const spare = [...parent.childNodes];
  const nodes = wanted.map((node) => {
    const index = spare.findIndex((old) => kindOf(old) === kindOf(node));
    return index < 0 ? node : update(spare.splice(index, 1)[0], node);
  });
  spare.forEach((old) => old.remove());
  nodes.forEach((node, index) => {
    if (parent.childNodes[index] !== node) parent.insertBefore(node, parent.childNodes[index] ?? null);
  });
}

/** @param {ChildNode} old @param {ChildNode} fresh */
function update(old, fresh) {
  if (!(old instanceof Element && fresh instanceof Element)) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return old;
  }
  // A control that was used no longer follows its attributes, as it must after Back.
  const changes = (/** @type {string} */ name) => old.getAttribute(name) !== fresh.getAttribute(name);
  if (old instanceof HTMLInputElement && changes("value")) old.value = fresh.getAttribute("value") ?? "";
  if (old instanceof HTMLOptionElement && changes("selected")) old.selected = fresh.hasAttribute("selected");
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  for (const name of HANDLERS) Reflect.set(old, name, Reflect.get(fresh, name));
  show(old, [...fresh.childNodes]);
  return old;
}

/** Asks for the page to be read and drawn again. */
export const redraw = () => dispatchEvent(new Event("redraw"));
