// The small parts that every page is made of.

import { hereWith } from "./address.js";
import { Refusal } from "./api.js";
import { now } from "./connection.js";
import { h } from "./dom.js";

/** @import { Child } from "./dom.js" */
/** @typedef {"good" | "warn" | "bad" | "busy" | "plain"} Tone */

/** @type {Record<string, Tone>} */
const TONES = {
  ready: "plain",
  blocked: "warn",
  asking: "warn",
  review: "warn",
  claimed: "busy",
  landing: "busy",
  done: "good",
  "handed-in": "good",
  parked: "bad",
  failed: "bad",
  expired: "bad",
  abandoned: "bad",
  stolen: "warn",
};

/** The daemon's hints are for the command line. These stand in for them. @type {Record<string, string>} */
const HINTS = {
  "no-quorum": "Nothing was changed. Try again when a majority of the voters is back.",
  "outcome-unknown": "It may have gone through. Sending it again is safe.",
  "stale-fence": "That lease has ended.",
  "verification-failed": "Close this, and look at it again.",
  denied: "This link, or this node's role or policy, doesn't allow it.",
  closed: "Someone else may have just dealt with it.",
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

/** @param {Child} label @param {string} href */
export const anchor = (label, href) => h("a", { href }, label);

/** @param {string} id @param {string | null} [title] */
export const itemLink = (id, title) => anchor(title ? [dim(id), " ", h("bdi", {}, title)] : id, hereWith({ open: id }));

/** Text that keeps its line breaks. @param {string} text */
export const prose = (text) => h("span", { class: "prose" }, asPlainText(text));

/** What a terminal would leave on the screen: no escape sequences, and of a line that was rewritten its last form. @param {string} text */
export const asPlainText = (text) =>
  text
    // eslint-disable-next-line no-control-regex
    .replace(/\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[ -/]*[0-~])/g, "")
    .split("\n")
    .map((line) => line.split("\r").findLast(Boolean) ?? "")
    .join("\n")
    .replace(/[^\P{Cc}\t\n]/gu, "");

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
    return h("tr", { "data-key": key }, ...cells.map((cell, index) => h("td", { "data-label": headings[index] }, cell)));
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

/** @param {string} key @param {Child} mark @param {Child} what @param {Child} why @param {Child} [tools] */
export const row = (key, mark, what, why, tools) =>
  h("li", { "data-key": key }, mark, h("div", {}, h("div", {}, what), dim(why)), h("div", { class: "tools" }, tools));

/** @param {unknown} error */
export function problem(error) {
  const message = (error instanceof Error ? error.message : String(error)).replace(/ at line \d+ column \d+$/, "");
  const isForCallers = (/** @type {string} */ hint) => / --|`work|openapi/.test(hint);
  const hint = error instanceof Refusal && (HINTS[error.code] ?? (isForCallers(error.hint) ? "" : error.hint));
  return h("p", { class: "problem", role: "alert" }, h("strong", {}, message, "."), hint && ` ${hint}`);
}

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
  const ms = now() - Date.parse(time);
  const text = Math.abs(ms) < 2000 ? "now" : ms > 0 ? `${span(ms)} ago` : `in ${span(-ms)}`;
  return h("time", { datetime: time, title: new Date(time).toLocaleString() }, text);
}

/** @param {string} digest */
export const short = (digest) => digest.replace("sha256:", "").slice(0, 10);

/** @param {number} usd */
export const dollars = (usd) => usd.toLocaleString("en", { style: "currency", currency: "USD", maximumFractionDigits: Math.abs(usd) < 0.1 ? 5 : 2 });

/** @param {number | null | undefined} usd */
export const cost = (usd) => (usd == null ? "no cost is known" : dollars(usd));
