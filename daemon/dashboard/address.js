// The address holds what is on show, so that Back, a reload and a copied link all keep the place.

/** @typedef {Record<string, string | number | null | undefined>} Changes */

export const pageName = () => location.hash.slice(1).split("?")[0];

const params = () => new URLSearchParams(location.hash.replace(/^[^?]*/, ""));

/** @param {string} name */
export const param = (name) => params().get(name) ?? "";

/** @param {string} page @param {Changes} changes An empty value is left out. */
export function addressOf(page, changes = {}, kept = new URLSearchParams()) {
  for (const [name, value] of Object.entries(changes)) {
    if (value) kept.set(name, String(value));
    else kept.delete(name);
  }
  return `#${page}${kept.size ? `?${kept}` : ""}`;
}

/** @param {Changes} changes */
export const hereWith = (changes) => addressOf(pageName() || "morning", changes, params());

/** @param {Changes} changes */
export const go = (changes) => location.assign(hereWith(changes));
