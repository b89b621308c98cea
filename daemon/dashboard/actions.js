// What the dashboard can change. A button is there only if this link may use it, and is off while no write can succeed.

import { call, Refusal } from "./api.js";
import { may, myAddress, obstacle } from "./connection.js";
import { ask, form, inspect } from "./dialogs.js";
import { h } from "./dom.js";
import { reviewButton } from "./review.js";
import { count, field, prose, select, span } from "./widgets.js";

/** @import { Schemas } from "./api.js" */

const PRIORITIES = { 0: "0, the most urgent", 1: "1", 2: "2", 3: "3", 4: "4, the least" };
const HOUR_MS = 3_600_000;
const TERMS = { [HOUR_MS]: "1 hour", [8 * HOUR_MS]: "8 hours", [72 * HOUR_MS]: "3 days" };
const USUAL_TERM = String(8 * HOUR_MS);
const WAITERS_NAMED = 5;

/** @param {string} text */
const words = (text) => text.split(/[\s,]+/).filter(Boolean);

/** @param {Schemas["Action"]} right @param {string} label @param {() => unknown} onclick @param {string} [about] For those who can't see its row. */
const action = (right, label, onclick, about) =>
  may(right) && h("button", { type: "button", onclick, disabled: Boolean(obstacle), "aria-label": about && `${label} ${about}` }, label);

export function addButton() {
  const fields = () => [
    field("Title", h("input", { name: "title", required: true })),
    field("Details", h("textarea", { name: "body", rows: 4 })),
    field("Priority", select(PRIORITIES, "2", { name: "priority" })),
    field("Labels", h("input", { name: "labels" })),
    field("Waits for these ids", h("input", { name: "after" })),
    h("p", { class: "dim" }, "Paths and required checks belong to a repository, so “harnessctl work add” takes those."),
  ];
  const add = () =>
    ask("Add an item", "Add", fields(), async (value, requestId) => {
      const [title, body, priority] = [value("title"), value("body") || null, Number(value("priority"))];
      const item = { title, body, priority, labels: words(value("labels")), after: words(value("after")) };
      return `Added ${(await call("/v1/work/add", item, { requestId })).id}.`;
    });
  return action("work.add", "Add an item", add);
}

/** @param {Schemas["Item"]} item */
export function itemButtons(item) {
  const { id, state, holder } = item;
  const isClosed = state === "done" || state === "cancelled";
  const mayEndClaim = !holder || holder === myAddress() || may("steal");
  return [
    reviewButton(item),
    state === "asking" && action("work.review", "Answer", () => inspect(`Answer ${id}`, () => answerForm(id)), id),
    (isClosed || state === "parked") && action("work.edit", "Reopen", () => reopen(item), id),
    !isClosed && mayEndClaim && action("work.cancel", "Cancel", () => inspect(`Cancel ${id}`, () => cancelForm(id)), id),
  ];
}

/** @param {string} id */
async function answerForm(id) {
  const question = (await call("/v1/work/show", { id })).history.at(-1)?.note ?? "";
  const fields = [h("blockquote", {}, prose(question)), field("Your answer", h("textarea", { name: "text", rows: 4, required: true }))];
  return form("Send the answer", fields, async (value, requestId) => {
    await call("/v1/work/answer", { id, text: value("text") }, { requestId });
    return `Answered ${id}. Its next attempt reads that.`;
  });
}

/** @param {Schemas["Item"]} item */
function reopen({ id, title }) {
  const fields = [h("p", {}, `“${title}” goes back on the board.`), field("Note for the next attempt", h("input", { name: "note" }))];
  ask(`Reopen ${id}`, "Reopen", fields, async (value, requestId) => {
    await call("/v1/work/reopen", { id, note: value("note") || null }, { requestId });
    return `Reopened ${id}.`;
  });
}

/** @param {string} id */
async function cancelForm(id) {
  const [item, behind] = await Promise.all([
    call("/v1/work/show", { id }),
    call("/v1/work/blocked", { behind: id, window: { limit: WAITERS_NAMED } }),
  ]);
  const waiters = behind.items.map((waiter) => waiter.item.id).join(", ") + (behind.total > WAITERS_NAMED ? ", …" : "");
  const fields = [
    h("p", {}, `“${item.title}” comes off the board.`),
    item.holder && h("p", { class: "aside warn" }, `${item.holder} is working on it, and loses its claim.`),
    behind.total > 0 && h("p", { class: "aside warn" }, `This leaves ${count(behind.total, "item")} waiting for it: ${waiters}`),
    item.parent && h("p", { class: "aside warn" }, `${item.parent} stops waiting for it, and may then count as done.`),
    field("Reason", h("input", { name: "reason" })),
  ];
  let warnedOf = item.holder;
  return form("Cancel the item", fields, async (value, requestId) => {
    const { holder } = await call("/v1/work/show", { id });
    if (holder && holder !== warnedOf) {
      warnedOf = holder;
      throw new Refusal({ code: "held", message: `${holder} has claimed it since you opened this`, hint: "Cancel again to end that claim." });
    }
    await call("/v1/work/cancel", { id, reason: value("reason") || null, steal: holder ? null : false }, { requestId });
    return `Cancelled ${id}.`;
  });
}

/** The queue holds an item's files until it lands, and nobody can take them. @param {Schemas["Lease"]} lease */
export const isQueued = ({ holder, item }) => Boolean(item) && holder.startsWith("landing@");

/** @param {Schemas["Lease"]} lease */
export function leaseButtons(lease) {
  if (isQueued(lease)) return [];
  const { fence, holder, item } = lease;
  const about = `fence ${fence}`;
  const release = (/** @type {number} */ lease, /** @type {string} */ requestId) =>
    call("/v1/leases/finish", { lease, verdict: "release" }, { requestId });
  const until = (/** @type {Schemas["Lease"]} */ held) =>
    `You hold fence ${held.fence} for ${span(held.ttlMs)}, until ${new Date(held.expiresAt).toLocaleString()}.`;
  const warning = () => h("p", { class: "dim" }, "The morning page lists what you hold.", item && " A claim that runs out counts as a failed attempt.");
  const giveBack = () =>
    ask(`Release ${about}`, "Release", h("p", {}, "Any agent can then take it."), async (_, requestId) => {
      await release(fence, requestId);
      return `Released ${about}.`;
    });
  const renew = () =>
    ask(`Renew ${about}`, "Renew", [field("Keep it for", select(TERMS, USUAL_TERM, { name: "term" })), warning()], async (value, requestId) =>
      until(await call("/v1/leases/renew", { lease: fence, ttlMs: Number(value("term")) }, { requestId })),
    );
  const fields = () => [
    h("p", {}, `${holder} is refused from now on, and is told your reason.`),
    field("Reason", h("input", { name: "reason", required: true })),
    h("label", {}, h("input", { type: "checkbox", name: "keep" }), " Keep it myself, rather than free it for any agent"),
    field("If I keep it, for", select(TERMS, USUAL_TERM, { name: "term" })),
    warning(),
  ];
  const steal = () =>
    ask(`Steal ${about}`, "Steal", fields(), async (value, requestId) => {
      const taken = await call("/v1/leases/take-over", { fence, reason: value("reason"), ttlMs: Number(value("term")) }, { requestId });
      if (value("keep")) return until(taken);
      await release(taken.fence, `${requestId}.release`);
      return `Took it from ${holder}, and freed it.`;
    });
  if (holder !== myAddress()) return [action("steal", "Steal", steal, about)];
  return [action("leases.keep", "Renew", renew, about), action("finish", "Release", giveBack, about)];
}

/** @param {boolean} isPaused */
export function pauseButton(isPaused) {
  const resume = () =>
    ask("Resume the workers", "Resume", h("p", {}, "Every worker takes items again."), async (_, requestId) => {
      await call("/v1/workers/pause", { paused: false }, { requestId });
      return "Resumed.";
    });
  const fields = () => [h("p", {}, "Running attempts finish and land, and no worker starts another."), field("Note", h("input", { name: "note" }))];
  const pause = () =>
    ask("Pause the workers", "Pause", fields(), async (value, requestId) => {
      await call("/v1/workers/pause", { paused: true, note: value("note") || null }, { requestId });
      return "Paused.";
    });
  return isPaused ? action("pause", "Resume the workers", resume) : action("pause", "Pause the workers", pause);
}
