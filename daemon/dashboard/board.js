// The board: its items, what each waits for, and one item in full.

import { addButton, itemButtons } from "./actions.js";
import { call } from "./api.js";
import { graph } from "./charts.js";
import { inspect } from "./dialogs.js";
import { h, redraw } from "./dom.js";
import { receiptLink } from "./receipts.js";
import { badge, card, code, dim, empty, facts, field, link, pager, select, table, toneOf, when } from "./widgets.js";

/** @import { Schemas } from "./api.js" */
/** @import { World } from "./main.js" */

const PAGE = 100;
const STATES = {
  "": "All", ready: "Ready", claimed: "Claimed", landing: "Landing", review: "In review", asking: "Asking", waiting: "Waiting",
  blocked: "Blocked", parked: "Parked", done: "Done", cancelled: "Cancelled",
};

/** @type {{ state: Schemas["ItemState"] | null, cursors: string[] }} */
const view = { state: null, cursors: [] };

/** @param {World} world */
export async function board(world) {
  const { items, next } = await call("/v1/work/list", { state: view.state, limit: PAGE, cursor: view.cursors.at(-1) });
  const onchange = (/** @type {Event} */ { target }) => {
    Object.assign(view, { state: (target instanceof HTMLSelectElement && target.value) || null, cursors: [] });
    redraw();
  };
  const rows = table(["Item", "State", "Priority", "Holder", "Waits for", "Paths", "Actions"], items, (item) => [
    item.id,
    [itemLink(world, item.id, item.title), item.labels.map((label) => badge(label, "plain"))],
    badge(item.state),
    item.priority,
    item.holder,
    item.blockedBy.map((id, place) => [place > 0 && ",", itemLink(world, id)]),
    item.paths.map(code),
    itemButtons(world, item),
  ]);
  const none = view.state
    ? empty(`No item here is ${view.state}.`)
    : empty("The board is empty. Add an item, or bring in a backlog with ", code("harnessctl work import"), ".");
  const tools = [field("Show", select(STATES, view.state ?? "", { onchange })), addButton(world)];
  return [card("Board", [items.length ? rows : none, pager(view.cursors, next)], tools), dependencies(items)];
}

/** @param {Schemas["Item"][]} items */
function dependencies(items) {
  const waiting = items.filter((item) => item.after.length > 0 && item.state !== "done" && item.state !== "cancelled");
  const ids = [...new Set(waiting.flatMap((item) => [...item.after, item.id]))];
  const vertices = ids.map((id) => {
    const item = items.find((item) => item.id === id);
    const [label, detail] = item ? [item.title, `${id} · ${item.state}`] : [id, "not on this page"];
    return { id, parents: item?.after ?? [], label, detail, tone: toneOf(item?.state ?? "") };
  });
  const none = empty("No item on this page waits for another. ", code("harnessctl work add --after ID"), " makes one.");
  return card("Dependencies", ids.length ? graph("Each item waits for those to its left", vertices) : none);
}

/** @param {World} world @param {string} id @param {string} [title] */
export function itemLink(world, id, title) {
  return link(title ? [dim(id), " ", h("bdi", {}, title)] : id, () => inspect(`Item ${id}`, () => detail(world, id)));
}

/** @param {World} world @param {string} id @returns {Promise<import("./dom.js").Child>} */
async function detail(world, id) {
  const item = await call("/v1/work/show", { id });
  const attempts = table(["Attempt by", "Ended", "Outcome", "Note", "Receipt"], item.history, (attempt) => [
    attempt.fence,
    attempt.holder,
    when(attempt.endedAt),
    badge(attempt.outcome),
    attempt.note,
    attempt.receipt && receiptLink(attempt.receipt),
  ]);
  return [
    h("h3", {}, item.title),
    item.body && h("p", { class: "prose" }, item.body),
    facts({
      State: badge(item.state),
      Holder: item.holder,
      Priority: item.priority,
      Labels: item.labels.join(", "),
      "Comes after": item.after.map((id) => itemLink(world, id)),
      Paths: item.paths.map(code),
      Needs: item.needs.join(", "),
      "Required checks": item.requires.join(", "),
      Failures: `${item.failures} of ${item.maxAttempts}`,
      Added: when(item.createdAt),
    }),
    item.notes.map((note) => h("p", { class: "prose" }, dim(note.by, ", ", when(note.at), ": "), note.text)),
    item.history.length > 0 && attempts,
    h("div", { class: "tools" }, itemButtons(world, item)),
  ];
}
