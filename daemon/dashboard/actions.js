// What the dashboard can change. A button is there only if this link may use it.

import { call } from "./api.js";
import { ask } from "./dialogs.js";
import { h } from "./dom.js";
import { button, field, select } from "./widgets.js";

/** @import { Schemas } from "./api.js" */
/** @import { World } from "./main.js" */

const PRIORITIES = { 0: "0, the most urgent", 1: "1", 2: "2", 3: "3", 4: "4, the least" };

/** @param {string} text */
const words = (text) => text.split(/[\s,]+/).filter(Boolean);

/** @param {World} world */
export function addButton({ rights }) {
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
  return rights.includes("work.add") && button("Add an item", add);
}

/** @param {World} world @param {Schemas["Item"]} item */
export function itemButtons({ rights }, { id, title, state, holder }) {
  const reopen = () =>
    ask(`Reopen ${id}`, "Reopen", h("p", {}, `“${title}” goes back on the board.`), async (_, requestId) => {
      await call("/v1/work/reopen", { id }, { requestId });
      return `Reopened ${id}.`;
    });
  const cancel = () => {
    const effect = h("p", {}, `“${title}” comes off the board.`, holder && ` ${holder} loses its claim.`);
    ask(`Cancel ${id}`, "Cancel the item", [effect, field("Reason", h("input", { name: "reason" }))], async (value, requestId) => {
      await call("/v1/work/cancel", { id, reason: value("reason") || null }, { requestId });
      return `Cancelled ${id}.`;
    });
  };
  const isClosed = state === "done" || state === "cancelled";
  return [
    (isClosed || state === "parked") && rights.includes("work.edit") && button("Reopen", reopen, id),
    !isClosed && rights.includes("work.cancel") && button("Cancel", cancel, id),
  ];
}

/** @param {World} world @param {Schemas["Lease"]} lease */
export function leaseButton({ rights, status }, { fence, holder }) {
  const release = (/** @type {number} */ lease, /** @type {string} */ requestId) =>
    call("/v1/leases/finish", { lease, verdict: "release" }, { requestId });
  const giveBack = () =>
    ask(`Release fence ${fence}`, "Release", h("p", {}, "Any agent can then take it."), async (_, requestId) => {
      await release(fence, requestId);
      return `Released fence ${fence}.`;
    });
  const fields = () => [
    h("p", {}, `${holder} is refused from now on, and is told your reason.`),
    field("Reason", h("input", { name: "reason", required: true })),
    h("label", {}, h("input", { type: "checkbox", name: "keep" }), " Keep it myself, rather than free it for any agent"),
  ];
  const steal = () =>
    ask(`Steal fence ${fence}`, "Steal", fields(), async (value, requestId) => {
      const taken = await call("/v1/leases/take-over", { fence, reason: value("reason") }, { requestId });
      if (value("keep")) return `You hold it under fence ${taken.fence}.`;
      await release(taken.fence, `${requestId}.release`);
      return `Took it from ${holder}, and freed it.`;
    });
  if (holder === `${status.agent}@${status.node.name}`) {
    return rights.includes("finish") && button("Release", giveBack, `fence ${fence}`);
  }
  return rights.includes("steal") && button("Steal", steal, `fence ${fence}`);
}
