// The receipt explorer. The daemon checks a receipt's signature and proof each time that it shows one.

import { call } from "./api.js";
import { inspect } from "./dialogs.js";
import { h, redraw } from "./dom.js";
import { badge, button, card, code, count, dim, empty, facts, field, link, pager, problem, short, table, when } from "./widgets.js";

/** @import { Schemas } from "./api.js" */
/**
 * @typedef {{ kind: string, node: string, at: string, agent?: string, item?: string, fence?: number, holder?: string,
 *   command?: string[], exitCode?: number, profile?: string, source?: { tree: string }, paths?: string[],
 *   reason?: string, evidence?: string[], report?: { summary: string } }} Receipt
 */

const PAGE = 50;
const FILTERS = { kind: "Kind", node: "Node", by: "Agent", item: "Item", path: "Path", tree: "Tree" };

/** @type {{ filter: Record<string, string>, cursors: string[] }} */
const view = { filter: {}, cursors: [] };

export async function receipts() {
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    if (!(event.target instanceof HTMLFormElement)) return;
    const typed = [...new FormData(event.target)].map(([name, value]) => [name, String(value).trim()]);
    Object.assign(view, { filter: Object.fromEntries(typed.filter(([, value]) => value)), cursors: [] });
    redraw();
  };
  const inputs = Object.entries(FILTERS).map(([name, label]) => field(label, h("input", { name, value: view.filter[name] })));
  const form = h("form", { class: "filters", onsubmit }, inputs, h("button", {}, "Search"));
  const verify = button("Verify the ledger", () => inspect("The ledger", verified));
  return card("Receipts", [form, await found().catch(problem)], verify);
}

async function found() {
  const page = await call("/v1/receipts/list", { filter: view.filter, limit: PAGE, cursor: view.cursors.at(-1) });
  const rows = table(["Receipt", "When", "Kind", "By", "Item", "What"], page.receipts, (receipt) => [
    receipt.id,
    receiptLink(receipt.id),
    when(receipt.at),
    receipt.kind,
    receipt.agent ?? receipt.holder ?? receipt.node,
    receipt.item,
    [receipt.exitCode != null && exit(receipt.exitCode), receipt.command && code(receipt.command), receipt.summary, receipt.paths.map(code)],
  ]);
  const none = Object.keys(view.filter).length
    ? empty("No receipt matches. Kinds include run, claim, done, fail, steal and denial.")
    : empty("No receipts yet. Each claim leaves one, and so does ", code("harnessctl run -- COMMAND"), ".");
  const cause = page.unreachable.length ? `${page.unreachable.join(", ")} can't be reached` : "this node is catching up";
  return [page.incomplete && problem(`Some may be missing: ${cause}.`), page.receipts.length ? rows : none, pager(view.cursors, page.next)];
}

/** @param {number} status */
const exit = (status) => badge(`exit ${status}`, status === 0 ? "good" : "bad");

/** @param {string} id @param {import("./dom.js").Child} label */
export function receiptLink(id, label = code(short(id))) {
  return link(label, () => inspect(`Receipt ${short(id)}`, () => detail(id)));
}

/** @param {Schemas["ShownReceipt"]} shown */
export const contentOf = (shown) => /** @type {Receipt} */ (shown.receipt);

/** @param {string} id @returns {Promise<import("./dom.js").Child>} */
async function detail(id) {
  const shown = await call("/v1/receipts/show", { id });
  const receipt = contentOf(shown);
  return [
    h("p", { class: "tools" }, [
      shown.signature && badge(`signature of ${receipt.node} verified`, "good"),
      shown.checkpoint ? badge("proved to be in a signed checkpoint", "good") : badge("in no checkpoint yet", "warn"),
      shown.witnesses.length ? badge(`witnessed by ${shown.witnesses.join(", ")}`, "good") : badge("no other node has witnessed it"),
    ]),
    facts({
      Kind: receipt.kind,
      When: when(receipt.at),
      By: receipt.agent ?? receipt.node,
      Holder: receipt.holder,
      Item: receipt.item,
      Fence: receipt.fence,
      Paths: receipt.paths?.map(code),
      Reason: receipt.reason,
      Report: receipt.report?.summary,
      Check: receipt.profile,
      Command: receipt.command && [code(receipt.command.join(" ")), receipt.exitCode != null && exit(receipt.exitCode)],
      Tree: receipt.source && code(receipt.source.tree),
      Evidence: receipt.evidence?.map((id) => receiptLink(id)),
      Id: code(shown.id),
    }),
    receipt.kind === "run" && (await logs(id).catch(problem)),
    h("details", {}, h("summary", {}, "All that it says"), h("pre", { tabindex: 0 }, JSON.stringify(shown, null, 2))),
  ];
}

/** @param {string} id */
async function logs(id) {
  const { stdout, stderr, truncated } = await call("/v1/receipts/logs", { id });
  const streams = Object.entries({ Output: stdout, Errors: stderr }).filter(([, text]) => text);
  // Colours are for a terminal.
  const plain = (/** @type {string} */ text) => text.replace(/\p{Cc}\[[\d;]*m/gu, "");
  return h("div", {}, [
    streams.map(([name, text]) => [h("h3", {}, name), h("pre", { tabindex: 0 }, plain(text))]),
    !streams.length && empty("It printed nothing."),
    truncated && dim("Only part of the output was kept."),
  ]);
}

async function verified() {
  const { receipts, unanchored, logs } = await call("/v1/receipts/verify", {}, { waitMs: 300_000 });
  return [
    h("p", { class: "tools" }, [
      badge(`${count(receipts, "receipt")} verified`, "good"),
      unanchored > 0 && badge(`${unanchored} in no checkpoint yet`, "warn"),
    ]),
    table(["Log", "Receipts", "Root", "Witnesses"], logs, (log) => [
      log.log,
      log.node ?? "the board",
      log.size,
      code(short(log.root)),
      log.witnesses.join(", "),
    ]),
  ];
}
