// The small parts that every page is made of.

import { Refusal } from "./api.js";
import { h, redraw } from "./dom.js";

/** @import { Child } from "./dom.js" */
/** @typedef {"good" | "warn" | "bad" | "busy" | "plain"} Tone */

/** @type {Record<string, Tone>} */
const TONES = {
  ready: "plain",
  blocked: "warn",
  asking: "warn",
  claimed: "busy",
  done: "good",
  parked: "bad",
  failed: "bad",
  expired: "bad",
  abandoned: "bad",
  stolen: "warn",
};

/** @param {string} state An item's state, or how a lease ended. */
export const toneOf = (state) => TONES[state] ?? "plain";

/** @param {string} text @param {Tone} tone */
export const badge = (text, tone = toneOf(text)) => h("span", { class: `badge ${tone}` }, text);

/** @param {Child[]} text */
export const dim = (...text) => h("span", { class: "dim" }, ...text);

/** @param {Child} text */
export const code = (text) => h("code", {}, text);

/** @param {Child[]} text */
export const empty = (...text) => h("p", { class: "empty" }, ...text);

/** @param {string} label @param {() => unknown} onclick @param {string} [about] For those who can't see its row. */
export const button = (label, onclick, about) =>
  h("button", { type: "button", onclick, "aria-label": about && `${label} ${about}` }, label);

/** @param {Child} label @param {() => unknown} onclick */
export const link = (label, onclick) => h("button", { type: "button", class: "link", onclick }, label);

/** @param {string} title @param {Child} content @param {Child} [tools] */
export const card = (title, content, tools) =>
  h("section", { class: "card", "data-key": title, "aria-label": title }, [
    h("div", { class: "heading" }, h("h2", {}, title), h("div", { class: "tools" }, tools)),
    h("div", { class: "content" }, content),
  ]);

/** @template T @param {string[]} headings @param {T[]} rows @param {(row: T) => [string | number, ...Child[]]} describe A key, then the cells. */
export function table(headings, rows, describe) {
  const line = (/** @type {T} */ row) => {
    const [key, ...cells] = describe(row);
    return h("tr", { "data-key": key }, ...cells.map((cell) => h("td", {}, cell)));
  };
  const head = h("tr", {}, ...headings.map((heading) => h("th", { scope: "col" }, heading)));
  return h("table", {}, h("thead", {}, head), h("tbody", {}, rows.map(line)));
}

/** Leaves out what has no value. @param {Record<string, Child>} values */
export function facts(values) {
  const given = Object.entries(values).filter(([, value]) => (Array.isArray(value) ? value.length : value || value === 0));
  return h("dl", {}, ...given.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));
}

/** @param {string} label @param {Element} control */
export const field = (label, control) => h("label", { class: "field" }, h("span", {}, label), control);

/** @param {Record<string, string>} options @param {string} chosen @param {import("./dom.js").Attributes} attributes */
export function select(options, chosen, attributes) {
  const all = Object.entries(options).map(([value, label]) => h("option", { value, selected: value === chosen }, label));
  return h("select", attributes, all);
}

/** @param {string[]} cursors Those of the pages that were turned to. @param {string | null | undefined} next */
export function pager(cursors, next) {
  return h("div", { class: "tools" }, [
    cursors.length > 0 && button("Previous page", () => cursors.pop() && redraw()),
    next && button("Next page", () => cursors.at(-1) !== next && cursors.push(next) && redraw()),
  ]);
}

/** @param {unknown} error */
export const problem = (error) =>
  h("p", { class: "problem", role: "alert" }, [
    h("strong", {}, error instanceof Error ? error.message : String(error)),
    error instanceof Refusal && `. ${error.hint}`,
  ]);

/** @param {number} number @param {string} thing */
export const count = (number, thing) => `${number.toLocaleString("en")} ${thing}${number === 1 ? "" : "s"}`;

/** @param {number} ms */
export function span(ms) {
  /** @type {[number, string][]} */
  const units = [[86_400_000, "d"], [3_600_000, "h"], [60_000, "min"]];
  const [size, unit] = units.find(([size]) => ms >= 2 * size) ?? [1000, "s"];
  return `${Math.floor(ms / size)} ${unit}`;
}

/** @param {string} time */
export function when(time) {
  const ms = Date.now() - Date.parse(time);
  const text = Math.abs(ms) < 2000 ? "now" : ms > 0 ? `${span(ms)} ago` : `in ${span(-ms)}`;
  return h("time", { datetime: time, title: new Date(time).toLocaleString() }, text);
}

/** @param {string} digest */
export const short = (digest) => digest.replace("sha256:", "").slice(0, 10);
