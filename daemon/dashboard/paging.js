// Searches and numbered pages. Both live in the address.

import { go, hereWith, param } from "./address.js";
import { h } from "./dom.js";
import { count, dim, field } from "./widgets.js";

/** @import { Child } from "./dom.js" */
/** @typedef {{ skip: number, limit: number }} Window */

const NEIGHBOURS = 2;

/** The page that the address asks for. @param {number} limit @param {string} name Its parameter. */
export function paged(limit, name = "page") {
  const page = Math.min(1e6, Math.max(1, Number.parseInt(param(name)) || 1));
  const pager = (/** @type {number} */ total, /** @type {string} */ thing) => {
    const last = Math.max(1, Math.ceil(total / limit));
    const to = (/** @type {number} */ number) => hereWith({ [name]: number > 1 ? number : null });
    const near = Array.from({ length: 2 * NEIGHBOURS + 1 }, (_, step) => page - NEIGHBOURS + step);
    const numbers = [...new Set([1, ...near.filter((number) => number > 1 && number < last), last])].map((number, index, all) => [
      index > 0 && number > all[index - 1] + 1 && dim("…"),
      h("a", { href: to(number), "aria-label": `Page ${number}`, "aria-current": number === page && "page", "data-key": number }, number),
    ]);
    const turns = (page > 1 || last > 1) && arrows(page > 1 && to(Math.min(page - 1, last)), page < last && to(page + 1));
    return h("div", { class: "tools pager" }, turns, turns ? numbers : null, dim(count(total, thing)));
  };
  return { window: { skip: (page - 1) * limit, limit }, page, pager };
}

/** Both are always there, so that neither moves under the pointer. @param {string | false} previous @param {string | false} next */
export function arrows(previous, next) {
  const arrow = (/** @type {string} */ label, /** @type {string | false} */ address) =>
    h("button", { type: "button", "aria-disabled": !address && "true", onclick: () => address && location.assign(address) }, label);
  return [arrow("Previous", previous), arrow("Next", next)];
}

/** @param {Record<string, string>} labels By the parameter that each box fills. @param {Child} [others] */
export function searchForm(labels, others) {
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    if (!(event.currentTarget instanceof HTMLFormElement)) return;
    const typed = [...new FormData(event.currentTarget)].map(([name, value]) => [name, String(value).trim()]);
    go({ ...Object.fromEntries(typed), page: null, earlier: null, cursors: null });
  };
  const box = (/** @type {string} */ name) => h("input", { type: "search", name, value: param(name) });
  const boxes = Object.entries(labels).map(([name, label]) => field(label, box(name)));
  return h("form", { class: "filters", onsubmit }, boxes, others, h("button", {}, "Search"));
}
