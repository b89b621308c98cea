// What needs a person: the space's own troubles, the queue's, stopped workers, items and dead mail.

import { itemButtons, leaseButtons } from "./actions.js";
import { call, recent } from "./api.js";
import { may, myAddress } from "./connection.js";
import { redraw } from "./dom.js";
import { badge, button, code, count, itemLink, prose, row, when } from "./widgets.js";

/** @import { Schemas } from "./api.js" */
/** @import { World } from "./connection.js" */
/** @import { Child } from "./dom.js" */

const MAX_DISMISSED = 1000;
const MAX_OWN_LEASES = 1000;
/** A worker that stops for any other reason did as it was told. */
const ORDINARY_STOPS = ["drained", "interrupted", "until", "max-runs", "budget"];

/**
 * All but the items, which come a page at a time.
 * @param {World} world @param {Schemas["BoardReport"]} report @param {Schemas["Peer"][]} peers @param {string[]} dropped
 */
export async function alarms({ status: { space } }, { queues, workers }, peers, dropped) {
  const approve = (/** @type {Schemas["Peer"]} */ { fingerprint }) => ["If its operator sees the same words: ", code(`harnessctl peer approve ${fingerprint}`)];
  const margin = !space?.quorum
    ? "Nothing can be changed until enough voters are back."
    : space.tolerates ? `The space tolerates ${count(space.tolerates, "more failure")}.` : "If another voter fails, all work stops.";
  const own = await call("/v1/leases/find", { search: myAddress(), window: { limit: MAX_OWN_LEASES } });
  return [
    space?.problem && row("problem", badge("stalled", "bad"), space.problem.message, space.problem.hint),
    ...(space?.mismatches ?? []).map(({ message, hint }) => row(message, badge("mismatch", "bad"), message, hint)),
    ...(space?.forks ?? []).map(({ node }) =>
      row(`fork ${node}`, badge("forked", "bad"), `${node} has rewritten its receipts.`, ["Consider ", code(`harnessctl peer evict ${node}`)]),
    ),
    ...peers.map((peer) => {
      if (peer.state === "pending") return row(peer.id, badge("pending", "warn"), `${peer.name} asks to join.`, approve(peer));
      return peer.voter && !peer.connected && row(peer.id, badge("offline", "bad"), `The voter ${peer.name} can't be reached.`, margin);
    }),
    ...queues.flatMap(({ queue, troubles }) =>
      Object.entries(troubles).map(([kind, { message, hint }]) => row(`${queue.repo} ${queue.clone} ${kind}`, badge("queue", "bad"), prose(message), hint)),
    ),
    ...workers.filter(({ state, reason }) => state === "stopped" && reason && !ORDINARY_STOPS.includes(reason)).map((worker) =>
      row(`${worker.node} ${worker.id}`, badge("worker", "bad"), `${worker.agent}@${worker.node} has stopped: ${worker.message ?? worker.reason}`, worker.hint),
    ),
    ...dropped.map((id) => row(`dropped ${id}`, badge("dropped", "bad"), itemLink(id), "It landed, but the branch was rewritten without it. Reopen it.")),
    // A person's own lease has nothing to renew it.
    ...own.leases.filter(({ holder, pid, supervisor }) => holder === myAddress() && !pid && !supervisor).map((lease) =>
      row(`fence ${lease.fence}`, badge("yours", "busy"), heldBy(lease), ["Your lease runs out ", when(lease.expiresAt)], leaseButtons(lease)),
    ),
  ].flatMap((one) => one || []);
}

/** @param {Schemas["Lease"]} lease @returns {Child} */
export const heldBy = ({ item, title, paths, resources }) => (item ? itemLink(item, title) : [...paths, ...resources].map(code));

/** @param {Schemas["StuckItem"]} stuck */
export function stuckRow({ item, change, why, note }) {
  const reasons = [...(change?.work.review ?? []), ...(change?.isUntrusted ? ["it came from a guest, or with a token"] : [])];
  const failed = [count(item.failures, "failed attempt"), note && ", the last with: ", note && prose(note.slice(0, 300))];
  /** @type {Record<Schemas["Stuck"], [string, Child]>} */
  const texts = {
    question: ["question", prose(note ?? "")],
    review: ["review", reasons.join("; ")],
    unapproved: ["review", `Its text is by ${item.unapproved?.by}, who has no write access.`],
    parked: ["parked", item.failures ? failed : item.parkedBecause],
    split: ["split", "The items that it comes after landed in different clones. Merge their branches, and run it there."],
    unpushed: ["unpushed", ["Its work is only in the clone that made it. On that machine, run ", code("harnessctl doctor")]],
  };
  const [label, reason] = texts[why];
  return row(item.id, badge(label, why === "parked" ? "bad" : "warn"), itemLink(item.id, item.title), reason, itemButtons(item));
}

export async function deadMail() {
  const { messages, unreachable } = may("mail.oversee") ? await recent("/v1/mail/dead", {}) : { messages: [], unreachable: [] };
  return { rows: messages.filter((letter) => !dismissed().includes(keyOf(letter))).map(deadRow), unreachable };
}

/** @param {Schemas["DeadLetter"]} letter */
const keyOf = ({ id, to }) => `${id} ${to}`;

/** @returns {string[]} */
const dismissed = () => JSON.parse(localStorage.getItem("dismissed") ?? "[]");

/** @param {Schemas["DeadLetter"]} letter */
function deadRow(letter) {
  const { from, to, body, reason, sentAt } = letter;
  const dismiss = () => {
    localStorage.setItem("dismissed", JSON.stringify([keyOf(letter), ...dismissed()].slice(0, MAX_DISMISSED)));
    redraw();
  };
  const why = [`From ${from} to ${to}, `, when(sentAt), `: ${reason}`];
  return row(keyOf(letter), badge("dead mail", "warn"), prose(body), why, button("Dismiss", dismiss, `mail from ${from}`));
}
