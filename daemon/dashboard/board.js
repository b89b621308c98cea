// The board: its items, and what blocks what.

import { addButton, itemButtons } from "./actions.js";
import { go, hereWith, param } from "./address.js";
import { call } from "./api.js";
import { graph } from "./charts.js";
import { stateBadges } from "./item.js";
import { paged, searchForm } from "./paging.js";
import { badge, card, code, empty, field, itemLink, select, table, toneOf } from "./widgets.js";

/** @import { Schemas } from "./api.js" */

const PAGE = 100;
const BLOCKED_PAGE = 40;
const STATES = {
  "": "All", ready: "Ready", claimed: "Claimed", landing: "Landing", review: "In review", asking: "Asking", waiting: "Waiting",
  blocked: "Blocked", parked: "Parked", done: "Done", cancelled: "Cancelled",
};

export const board = () => Promise.all([items(), blocking()]);

async function items() {
  const state = /** @type {Schemas["ItemState"] | undefined} */ (Object.keys(STATES).find((name) => name && name === param("state")));
  const [search, { window, pager }] = [param("search") || null, paged(PAGE)];
  // Skipping makes the daemon index the whole board, which the first page seldom needs.
  const quick = window.skip ? null : await call("/v1/work/list", { state, search, limit: PAGE });
  const isWhole = quick?.total != null && quick.items.length === Math.min(PAGE, quick.total);
  const { items, total } = quick && isWhole ? quick : await call("/v1/work/list", { state, search, ...window });
  const onchange = (/** @type {Event} */ { target }) => target instanceof HTMLSelectElement && go({ state: target.value, page: null });
  const rows = table(["Item", "State", "Priority", "Holder", "Waits for", "Paths", "Actions"], items, (item) => [
    item.id,
    [itemLink(item.id, item.title), item.labels.map((label) => badge(label, "plain"))],
    stateBadges(item),
    item.priority,
    item.holder,
    item.blockedBy.map((id) => itemLink(id)),
    item.paths.map(code),
    itemButtons(item),
  ]);
  const none = state || search || total
    ? empty("No item matches.")
    : empty("The board is empty. Add an item, or bring in a backlog with ", code("harnessctl work import"), ".");
  const form = searchForm({ search: "Id, title, label, details or note" }, field("State", select(STATES, state ?? "", { onchange })));
  return card("Board", [form, pager(total ?? items.length, "item"), items.length ? rows : none], addButton());
}

async function blocking() {
  const { window, pager } = paged(BLOCKED_PAGE, "blocked");
  const { items, others, total } = await call("/v1/work/blocked", { window });
  const vertex = (/** @type {Schemas["Item"]} */ { id, title, state }, /** @type {string[]} */ parents) => ({
    id, parents, label: title, detail: `${id} · ${state}`, tone: toneOf(state), href: hereWith({ open: id }),
  });
  const named = new Set(items.flatMap(({ waitsFor }) => waitsFor));
  const vertices = [...others.filter(({ id }) => named.has(id)).map((item) => vertex(item, [])), ...items.map(({ item, waitsFor }) => vertex(item, waitsFor))];
  if (!total) return card("What blocks what", empty("No item waits for another. ", code("harnessctl work add --after ID"), " makes one that does."));
  return card("What blocks what", [pager(total, "blocked item"), items.length > 0 && graph("Each item waits for those to its left", vertices)]);
}
