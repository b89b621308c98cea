// Who holds which paths now, and who held them before.

import { isQueued, leaseButtons } from "./actions.js";
import { go, param } from "./address.js";
import { call } from "./api.js";
import { moment } from "./charts.js";
import { now } from "./connection.js";
import { h, redraw, svg } from "./dom.js";
import { paged, searchForm } from "./paging.js";
import { badge, card, code, dim, empty, field, itemLink, select, short, span, table, toneOf, when } from "./widgets.js";

/** @import { Schemas } from "./api.js" */
/** @typedef {{ tenure: Schemas["Tenure"], from: number, to: number, lane: number }} Bar In percent of the time that is in view. */

const PAGE = 50;
const TIMELINE_PAGE = 30;
const REACHES = { 900000: "15 minutes", 3600000: "hour", 86400000: "day", 604800000: "week" };
const USUAL_REACH = "86400000";
const LANE = { height: 22, gap: 2 };
/** In percent, so that the briefest lease can still be seen. */
const NARROWEST = 0.5;

/** What the bar with the focus stands for. */
let caption = "";

export async function leases() {
  const search = param("search") || null;
  return [searchForm({ search: "Fence, holder, item or path" }), await Promise.all([heldNow(search), timeline(search)])];
}

/** @param {string | null} search */
async function heldNow(search) {
  const { window, pager } = paged(PAGE);
  const { leases, total } = await call("/v1/leases/find", { search, window });
  if (!total) return card("Held now", search ? empty("No lease matches.") : empty("Nothing is held. An agent takes work with ", code("harnessctl claim"), "."));
  const rows = table(["Fence", "Holder", "Item", "Holds", "Quiet for", "Expires", "Actions"], leases, (lease) => [
    lease.fence,
    lease.fence,
    [lease.holder, lease.offeredTo && dim(` offered to ${lease.offeredTo}`)],
    lease.item && itemLink(lease.item, lease.title),
    [[...new Set([...lease.paths, ...lease.resources])].map(code), lease.shared && badge("shared")],
    span(lease.quietMs),
    isQueued(lease) ? "when it lands" : when(lease.expiresAt),
    leaseButtons(lease),
  ]);
  return card("Held now", [pager(total, "lease"), rows]);
}

/** @param {string | null} search */
async function timeline(search) {
  const reach = Object.hasOwn(REACHES, param("within")) ? param("within") : USUAL_REACH;
  const [end, { window, pager }] = [now(), paged(TIMELINE_PAGE, "earlier")];
  const since = end - Number(reach);
  const { rows, total, truncated } = await call("/v1/leases/timeline", { since: new Date(since).toISOString(), search, window });
  const onchange = (/** @type {Event} */ { target }) => target instanceof HTMLSelectElement && go({ within: target.value, earlier: null });
  const tools = field("Within the last", select(REACHES, reach, { onchange }));
  if (!total) return card("Timeline", empty("No lease was held in this time."), tools);

  const begins = rows.flatMap(({ tenures }) => tenures.map(({ from }) => (from ? Date.parse(from) : since)));
  const start = Math.max(since, Math.min(end - 5000, ...begins));
  const isMixed = new Set(rows.flatMap(({ repo }) => repo ?? [])).size > 1;
  const line = (/** @type {Schemas["TimelineRow"]} */ { repo, name, tenures, total }) => {
    const bars = arrange(tenures, start, end);
    const height = (1 + Math.max(...bars.map(({ lane }) => lane))) * (LANE.height + LANE.gap) - LANE.gap;
    const key = `${repo} ${name}`;
    return [
      h("div", { "data-key": key }, code(name), isMixed && repo && dim(` in ${short(repo)}`), total > bars.length && dim(` the latest ${bars.length} of ${total}`)),
      svg("svg", { height, width: "100%", role: "group", "aria-label": name, "data-key": key }, bars.map((bar) => drawBar(bar, end))),
    ];
  };
  const ticks = [start, (start + end) / 2, end].map((time) => dim(moment(time, end - start)));
  const key = { "still held": "claimed", "done or handed in": "done", "failed or expired": "failed", stolen: "stolen", "given back": "" };
  const legend = [
    Object.entries(key).map(([label, outcome]) => badge(label, toneOf(outcome))),
    dim("A dashed bar holds an overlapping path, such as the folder."),
    truncated && dim("The events that are kept don't reach back that far."),
  ];
  const chart = h("div", { class: "timeline" }, rows.map(line), h("span"), h("div", { class: "axis" }, ticks));
  return card("Timeline", [pager(total, "row"), chart, h("p", { class: "caption" }, caption), h("p", { class: "tools" }, legend)], tools);
}

/** Gives each tenure the first lane that is free when it begins. @param {Schemas["Tenure"][]} tenures @param {number} start @param {number} end @returns {Bar[]} */
function arrange(tenures, start, end) {
  const percent = (/** @type {string | null | undefined} */ time, /** @type {number} */ otherwise) =>
    time ? Math.min(100, Math.max(0, (100 * (Date.parse(time) - start)) / (end - start))) : otherwise;
  /** @type {number[]} */
  const busyUntil = [];
  return tenures.toSorted((a, b) => a.fence - b.fence).map((tenure) => {
    const [from, to] = [Math.min(100 - NARROWEST, percent(tenure.from, 0)), percent(tenure.to, 100)];
    const free = busyUntil.findIndex((until) => until <= from);
    const lane = free < 0 ? busyUntil.length : free;
    busyUntil[lane] = to;
    return { tenure, from, to, lane };
  });
}

/** @param {Bar} bar @param {number} end */
function drawBar({ tenure, from, to, lane }, end) {
  const { holder, fence, outcome, through } = tenure;
  const length = tenure.from && `for ${span((tenure.to ? Date.parse(tenure.to) : end) - Date.parse(tenure.from))}`;
  const label = [holder, `fence ${fence}`, through && `through ${through}`, length, outcome ?? "still held"].filter(Boolean).join(", ");
  const onfocus = () => {
    caption = label;
    redraw();
  };
  const place = { x: `${from}%`, y: lane * (LANE.height + LANE.gap), width: `${Math.max(NARROWEST, to - from)}%`, height: LANE.height };
  const kind = `bar ${toneOf(outcome ?? "claimed")}${through ? " through" : ""}`;
  return svg("svg", { ...place, class: kind, tabindex: 0, role: "img", "aria-label": label, "data-key": fence, onfocus }, [
    svg("title", {}, label),
    svg("rect", { width: "100%", height: "100%", rx: 4 }),
    svg("text", { x: 6, y: 15 }, holder),
  ]);
}
