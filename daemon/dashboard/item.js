// One item in full, in a dialog that the address opens and that follows the item as it changes.

import { itemButtons } from "./actions.js";
import { go, param } from "./address.js";
import { call } from "./api.js";
import { may, obstacle, world } from "./connection.js";
import { open } from "./dialogs.js";
import { h, show } from "./dom.js";
import { receiptLink } from "./receipts.js";
import { diffButton } from "./review.js";
import { asPlainText, badge, code, cost, dim, empty, facts, itemLink, problem, prose, short, table, when } from "./widgets.js";

/** @import { Schemas } from "./api.js" */
/** @import { Child } from "./dom.js" */

const MAX_OUTPUT_CHARS = 100_000;

/** @type {{ id: string, dialog: HTMLDialogElement, body: HTMLElement } | null} */
let shown = null;
/** What the running attempt has printed so far. */
let output = { fence: 0, next: 0, text: "" };

// The banner is behind the dialog, and a call to a frozen daemon would keep the old state on show.
addEventListener("connection", () => !world && shown && show(shown.body, problem(obstacle)));

export async function drawOpenItem() {
  const id = param("open");
  if (shown && shown.id !== id) {
    const { dialog } = shown;
    shown = null;
    dialog.close();
  }
  if (!id || !world) return;
  if (!shown) {
    const opened = (shown = { id, ...open(`Item ${id}`, dim("Loading…")) });
    opened.dialog.addEventListener("close", () => shown === opened && param("open") === id && go({ open: null }));
  }
  const [{ body }, content] = [shown, await detail(id).catch(problem)];
  if (world) show(body, [obstacle && problem(obstacle), h("div", {}, content)]);
}

/** An item that has failed must not pass for a fresh one. @param {Schemas["Item"]} item */
export function stateBadges({ state, failures, maxAttempts }) {
  const isOpen = state !== "done" && state !== "cancelled";
  return [badge(state), isOpen && failures > 0 && badge(`failed ${failures} of ${maxAttempts}`, "bad")];
}

/** @param {string} id @returns {Promise<Child>} */
async function detail(id) {
  const item = await call("/v1/work/show", { id });
  const attempts = table(["Attempt by", "Ended", "Outcome", "Note", "Cost", "Receipt"], item.history, (attempt) => [
    attempt.fence,
    attempt.holder,
    when(attempt.endedAt),
    badge(attempt.outcome),
    attempt.note && prose(attempt.note),
    cost(attempt.costUsd),
    attempt.receipt && receiptLink(attempt.receipt),
  ]);
  return [
    h("h3", {}, item.title),
    h("div", { class: "tools" }, item.change && item.state !== "review" && may("output.read") && diffButton(id), itemButtons(item)),
    item.body && h("p", {}, prose(item.body)),
    facts({
      State: stateBadges(item),
      Holder: item.holder,
      Priority: item.priority,
      Labels: item.labels.join(", "),
      "Part of": item.parent && itemLink(item.parent),
      Children: item.progress && `${item.progress.done} of ${item.progress.total} done`,
      "Comes after": item.after.map((id) => itemLink(id)),
      "Not before": item.notBefore && when(item.notBefore),
      "Parked as": item.parkedBecause,
      Paths: item.paths.map(code),
      Needs: item.needs.join(", "),
      "Required checks": item.requires.join(", "),
      Commit: item.commit && code(short(item.commit)),
      Cost: item.attempts > 0 && cost(item.costUsd),
      Added: when(item.createdAt),
    }),
    item.notes.map((note) => h("p", {}, dim(note.by, ", ", when(note.at), ": "), prose(note.text))),
    item.history.length > 0 && attempts,
    item.holder && item.fence && may("output.read") ? [h("h3", {}, "Output so far"), await follow(item.holder, item.fence).catch(problem)] : null,
  ];
}

/** @param {string} holder @param {number} fence */
async function follow(holder, fence) {
  if (output.fence !== fence) output = { fence, next: 0, text: "" };
  const { text, next, skipped } = await call("/v1/output/read", { node: holder.slice(holder.lastIndexOf("@") + 1), fence, from: output.next });
  output = { fence, next, text: `${output.text}${skipped ? "…\n" : ""}${text}`.slice(-MAX_OUTPUT_CHARS) };
  if (!output.text) return empty("Nothing yet. Only a worker's attempts, and commands under “harnessctl run”, show here.");
  return h("pre", { class: "live", tabindex: 0, "aria-label": "Output", role: "log" }, h("span", {}, asPlainText(output.text)));
}
