// The receipt explorer. The daemon checks a receipt's signature and proof each time that it shows one.

import { hereWith, param } from "./address.js";
import { call } from "./api.js";
import { inspect } from "./dialogs.js";
import { h } from "./dom.js";
import { arrows, searchForm } from "./paging.js";
import { asPlainText, badge, button, card, code, count, dim, empty, facts, link, problem, prose, short, table, when } from "./widgets.js";

/** @import { Schemas } from "./api.js" */
/**
 * @typedef {{ kind: string, node: string, at: string, agent?: string, item?: string, fence?: number, holder?: string,
 *   command?: string[], exitCode?: number, profile?: string, source?: { tree: string }, paths?: string[],
 *   reason?: string, evidence?: string[], report?: { summary: string } }} Receipt
 */

const PAGE = 50;
const FILTERS = { kind: "Kind", node: "Node", by: "Agent", item: "Item", path: "Path", tree: "Tree" };

export async function receipts() {
  const verify = button("Verify the ledger", () => inspect("The ledger", verified));
  return card("Receipts", [searchForm(FILTERS), await found().catch(problem)], verify);
}

function readFilter() {
  const filter = Object.fromEntries(Object.keys(FILTERS).map((name) => [name, param(name)]).filter(([, value]) => value));
  if (filter.path) filter.path = filter.path.replace(/^(\.?\/)+|\/+$/g, "") || ".";
  if (filter.tree && !/^[0-9a-f]+$/i.test(filter.tree)) {
    throw new Error(`“Tree” takes the start of a tree's id, in hex. For a commit, “git rev-parse COMMIT^{tree}” prints that`);
  }
  if (filter.tree) filter.tree = filter.tree.toLowerCase();
  return filter;
}

async function found() {
  const [filter, cursors] = [readFilter(), param("cursors").split(" ").filter(Boolean)];
  const page = await call("/v1/receipts/list", { filter, limit: PAGE, cursor: cursors.at(-1) });
  const rows = table(["Receipt", "When", "Kind", "By", "Item", "What"], page.receipts, (receipt) => [
    receipt.id,
    receiptLink(receipt.id),
    when(receipt.at),
    receipt.kind,
    receipt.agent ?? receipt.holder ?? receipt.node,
    receipt.item,
    [receipt.exitCode != null && exit(receipt.exitCode), receipt.command && code(receipt.command), receipt.summary, receipt.paths.map(code)],
  ]);
  const none = Object.keys(filter).length
    ? empty("No receipt matches. Kinds include run, claim, done, fail, steal and denial.")
    : empty("No receipts yet. Each claim leaves one, and so does ", code("harnessctl run -- COMMAND"), ".");
  const cause = page.unreachable.length ? `${page.unreachable.join(", ")} can't be reached` : "this node is catching up";
  const at = (/** @type {string[]} */ turned) => hereWith({ cursors: turned.join(" ") });
  const turns = arrows(cursors.length > 0 && at(cursors.slice(0, -1)), page.next ? at([...cursors, page.next]) : false);
  const pager = (cursors.length > 0 || page.next) && h("div", { class: "tools pager" }, turns, dim(`Page ${cursors.length + 1}`));
  return [page.incomplete && problem(`Some may be missing: ${cause}`), pager, page.receipts.length ? rows : none];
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
      Reason: receipt.reason && prose(receipt.reason),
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
  return h("div", {}, [
    streams.map(([name, text]) => [h("h3", {}, name), h("pre", { tabindex: 0 }, asPlainText(text))]),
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
