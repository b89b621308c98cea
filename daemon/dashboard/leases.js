// Who holds which paths now, and who held them before.

import { leaseButton } from "./actions.js";
import { call } from "./api.js";
import { itemLink } from "./board.js";
import { moment } from "./charts.js";
import { h, redraw, svg } from "./dom.js";
import { events, KEPT } from "./events.js";
import { badge, card, code, count, dim, empty, field, select, span, table, toneOf, when } from "./widgets.js";

/** @import { Schemas } from "./api.js" */
/** @import { World } from "./main.js" */
/** @typedef {{ holder: string, names: string[], from: number, to: number, outcome: string }} Tenure */

const MAX_ROWS = 60;
const MAX_BARS = 200;
const REACHES = { 900000: "15 minutes", 3600000: "hour", 86400000: "day" };
const DOCTORS_PROBE = ".harness/doctor-";
const KEEPS = ["claimed", "locked", "extended", "offered"];

let reach = "86400000";

/** @param {World} world */
export async function leases(world) {
  const { leases } = await call("/v1/leases/list", {});
  const onchange = (/** @type {Event} */ { target }) => {
    if (target instanceof HTMLSelectElement) reach = target.value;
    redraw();
  };
  const none = empty("Nothing is held. An agent takes work with ", code("harnessctl run --next"), " or ", code("claim"), ".");
  const more = world.overview.leases > MAX_ROWS && dim(`The first ${MAX_ROWS} of ${world.overview.leases}.`);
  return [
    card("Timeline", timeline(tenures(leases)), field("Within the last", select(REACHES, reach, { onchange }))),
    card("Held now", leases.length ? leaseTable(world, leases.slice(0, MAX_ROWS)) : none, more),
  ];
}

/** @param {World} world @param {Schemas["Lease"][]} leases */
function leaseTable(world, leases) {
  return table(["Fence", "Holder", "Item", "Holds", "Quiet for", "Expires", "Actions"], leases, (lease) => [
    lease.fence,
    lease.fence,
    [lease.holder, lease.offeredTo && dim(` offered to ${lease.offeredTo}`)],
    lease.item && itemLink(world, lease.item, lease.title ?? undefined),
    [[...lease.paths, ...lease.resources].map(code), lease.shared && badge("shared")],
    span(lease.quietMs),
    when(lease.expiresAt),
    leaseButton(world, lease),
  ]);
}

/** @param {{ paths?: string[], resources?: string[], item?: string | null }} held */
function namesOf({ paths = [], resources = [], item }) {
  return paths.length || resources.length ? [...paths, ...resources] : [`item ${item}`];
}

/** @param {Schemas["Lease"][]} live @returns {Tenure[]} */
function tenures(live) {
  /** @type {Map<number, Tenure>} */
  const byFence = new Map();
  // A lease may be older than any event that is kept.
  const [dawn, now] = [events.length ? Date.parse(events[0].at) : Date.now(), Date.now()];
  for (const event of events) {
    if (event.fence == null || !event.holder || event.paths?.[0]?.startsWith(DOCTORS_PROBE)) continue;
    const [at, isKept] = [Date.parse(event.at), KEEPS.includes(event.kind)];
    const from = byFence.get(event.fence)?.from ?? (event.kind === "claimed" || event.kind === "locked" ? at : dawn);
    const end = isKept ? { to: now, outcome: "claimed" } : { to: at, outcome: event.kind };
    byFence.set(event.fence, { holder: event.holder, names: namesOf(event), from, ...end });
  }
  for (const lease of live.filter((lease) => !byFence.has(lease.fence))) {
    byFence.set(lease.fence, { holder: lease.holder, names: namesOf(lease), from: dawn, to: now, outcome: "claimed" });
  }
  return [...byFence.values()].filter((tenure) => tenure.to >= now - Number(reach)).sort((a, b) => b.to - a.to);
}

/** @param {Tenure[]} tenures The latest first. */
function timeline(tenures) {
  if (!tenures.length) return empty("No lease was held in this time.");
  const end = Date.now();
  const start = Math.max(end - Number(reach), Math.min(end - 5000, ...tenures.map((tenure) => tenure.from)));
  const percent = (/** @type {number} */ time) => Math.min(99.5, (100 * Math.max(0, time - start)) / (end - start));
  const bar = (/** @type {Tenure} */ { holder, from, to, outcome }) => {
    const place = { x: `${percent(from)}%`, width: `${Math.max(0.5, percent(to) - percent(from))}%` };
    return svg("svg", { ...place, class: `bar ${toneOf(outcome)}` }, [
      svg("title", {}, `${holder}, ${span(to - from)}, ${outcome === "claimed" ? "still held" : outcome}`),
      svg("rect", { width: "100%", height: "100%", rx: 4 }),
      svg("text", { x: 6, y: 15 }, holder),
    ]);
  };
  const names = [...new Set(tenures.flatMap((tenure) => tenure.names))];
  const row = (/** @type {string} */ name) => {
    const held = tenures.filter((tenure) => tenure.names.includes(name)).slice(0, MAX_BARS).reverse();
    const label = `Held by ${[...new Set(held.map((tenure) => tenure.holder))].join(", ")}`;
    return [code(name), svg("svg", { height: 22, width: "100%", role: "img", "aria-label": label }, held.map(bar))];
  };
  const ticks = [start, (start + end) / 2, end].map((time) => dim(moment(time, end - start)));
  const key = { "still held": "claimed", done: "done", "failed or expired": "failed", stolen: "stolen", "given back": "" };
  return [
    h("div", { class: "timeline" }, names.slice(0, MAX_ROWS).sort().map(row), h("span"), h("div", { class: "axis" }, ticks)),
    h("p", { class: "tools" }, [
      Object.entries(key).map(([label, outcome]) => badge(label, toneOf(outcome))),
      names.length > MAX_ROWS && dim(`The latest ${MAX_ROWS} of ${names.length} rows.`),
      events.length === KEPT && dim(`From the last ${count(KEPT, "event")}.`),
    ]),
  ];
}
