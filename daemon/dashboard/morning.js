// The first page: what needs you, what is stuck, what finished, and the nodes.

import { addButton, itemButtons, leaseButton } from "./actions.js";
import { call, recent } from "./api.js";
import { itemLink } from "./board.js";
import { h, redraw } from "./dom.js";
import { events, KEPT } from "./events.js";
import { contentOf, receiptLink } from "./receipts.js";
import { badge, button, card, code, count, dim, empty, span, table, when } from "./widgets.js";

/** @import { Schemas } from "./api.js" */
/** @import { Child } from "./dom.js" */
/** @import { World } from "./main.js" */
/** @import { Tone } from "./widgets.js" */

const DAY_MS = 86_400_000;
const QUIET_MS = 600_000;
const SHOWN = 10;
const MAX_DISMISSED = 1000;

/** @param {World} world */
export async function morning(world) {
  const [{ peers }, parked, blocked, { leases }, dead] = await Promise.all([
    call("/v1/peers/list", {}),
    call("/v1/work/list", { state: "parked", limit: 200 }),
    call("/v1/work/list", { state: "blocked", limit: 200 }),
    call("/v1/leases/list", {}),
    world.rights.includes("mail.oversee") ? recent("/v1/mail/dead", {}) : null,
  ]);
  const isToday = (/** @type {{ at: string }} */ { at }) => Date.parse(at) > Date.now() - DAY_MS;
  const done = events.filter((event) => event.kind === "done" && isToday(event)).reverse();
  const isPartial = events.length === KEPT && isToday(events[0]);
  const [alarms, letters] = [troubles(world, peers), (dead?.messages ?? []).filter((letter) => !dismissed().includes(keyOf(letter)))];
  const needs = [
    ...alarms,
    ...(await Promise.all(parked.items.slice(0, SHOWN).map((item) => parkedRow(world, item)))),
    ...letters.slice(0, SHOWN).map(deadRow),
  ];
  const needing = alarms.length + world.overview.parked + letters.length;
  const unread = dead && dead.unreachable.length > 0 && dim(`Dead mail of ${dead.unreachable.join(", ")} is not known.`);
  return [
    h("div", { class: "tiles" }, [
      tile(needing, "need you", needing ? "bad" : "plain"),
      tile(`${done.length}${isPartial ? "+" : ""}`, "finished in 24 hours", "good"),
      tile(world.overview.claimed, "in progress", "busy"),
      tile(world.overview.ready, "ready", "plain"),
      tile(world.overview.blocked, "blocked", "plain"),
    ]),
    h("div", { class: "columns" }, [
      h("div", {}, [
        card("Needs you", [list(needs, needing, "Nothing needs you."), unread]),
        card("Stuck", stuck(world, leases, blocked.items, parked.items)),
      ]),
      card("Finished", await finished(world, done), addButton(world)),
    ]),
    card("Nodes", nodes(world, peers)),
  ];
}

/** @param {number | string} number @param {string} label @param {Tone} tone */
const tile = (number, label, tone) => h("p", { class: `tile ${tone}` }, h("strong", {}, number), " ", label);

/** @param {string} key @param {Child} mark @param {Child} what @param {Child} why @param {Child} [tools] */
const row = (key, mark, what, why, tools) =>
  h("li", { "data-key": key }, mark, h("div", {}, h("div", {}, what), dim(why)), h("div", { class: "tools" }, tools));

/** @param {Element[]} rows @param {number} total @param {Child} none */
function list(rows, total, none) {
  if (!rows.length) return empty(none);
  return h("div", {}, h("ul", { class: "rows" }, rows), total > rows.length && empty(`And ${total - rows.length} more.`));
}

/** @param {World} world @param {Schemas["Peer"][]} peers */
function troubles({ status: { space } }, peers) {
  const cure = "Claims are refused until a majority of the voters is back.";
  const approve = (/** @type {Schemas["Peer"]} */ { fingerprint }) => ["If its operator sees the same words: ", code(`harnessctl peer approve ${fingerprint}`)];
  return [
    space && !space.quorum && row("quorum", badge("no quorum", "bad"), "This node reaches no majority.", cure),
    space?.problem && row("problem", badge("stalled", "bad"), space.problem.message, space.problem.hint),
    ...(space?.mismatches ?? []).map(({ message, hint }) => row(message, badge("mismatch", "bad"), message, hint)),
    ...(space?.forks ?? []).map(({ node }) =>
      row(`fork ${node}`, badge("forked", "bad"), `${node} has rewritten its receipts.`, ["Consider ", code(`harnessctl peer evict ${node}`)]),
    ),
    ...peers.map((peer) => {
      if (peer.state === "pending") return row(peer.id, badge("pending", "warn"), `${peer.name} asks to join.`, approve(peer));
      const left = `The space tolerates ${count(space?.tolerates ?? 0, "more failure")}.`;
      return peer.voter && !peer.connected && row(peer.id, badge("offline", "bad"), `The voter ${peer.name} can't be reached.`, left);
    }),
  ].flatMap((one) => one || []);
}

/** @param {World} world @param {Schemas["Item"]} item */
async function parkedRow(world, item) {
  const last = (await recent("/v1/work/show", { id: item.id })).history.at(-1);
  const why = [count(item.failures, "failure"), last && `, the last by ${last.holder}`, last?.note && `: ${last.note}`];
  return row(item.id, badge("parked"), itemLink(world, item.id, item.title), why, itemButtons(world, item));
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
  return row(keyOf(letter), badge("dead mail", "warn"), body, why, button("Dismiss", dismiss, `mail from ${from}`));
}

/** @param {World} world @param {Schemas["Lease"][]} leases @param {Schemas["Item"][]} blocked @param {Schemas["Item"][]} parked */
function stuck(world, leases, blocked, parked) {
  const quiet = leases.filter((lease) => lease.quietMs >= QUIET_MS).sort((a, b) => b.quietMs - a.quietMs);
  const rows = [
    ...quiet.map((lease) => {
      const held = lease.item ? itemLink(world, lease.item, lease.title ?? undefined) : [...lease.paths, ...lease.resources].map(code);
      const why = `${lease.holder} has done nothing with it for ${span(lease.quietMs)}`;
      return row(`fence ${lease.fence}`, badge("quiet", "warn"), held, why, leaseButton(world, lease));
    }),
    ...blocked.flatMap((item) => {
      const cause = parked.find(({ id }) => item.blockedBy.includes(id));
      return cause ? row(item.id, badge("blocked"), itemLink(world, item.id, item.title), `Waits for ${cause.id}, which is parked`) : [];
    }),
  ];
  return list(rows.slice(0, SHOWN), rows.length, `No holder has been quiet for ${span(QUIET_MS)}, and nothing waits for a parked item.`);
}

/** @param {World} world @param {Schemas["Event"][]} done */
async function finished(world, done) {
  const describe = async (/** @type {Schemas["Event"]} */ { cursor, item: id, holder, at, evidence = [] }) => {
    const item = id ? await recent("/v1/work/show", { id }, 60_000).catch(() => null) : null;
    const proofs = await Promise.all(evidence.map((receipt) => proof(receipt, item?.requires ?? [])));
    const what = id && itemLink(world, id, item?.title);
    return row(String(cursor), null, what, [holder, ", ", when(at)], proofs.length ? proofs : badge("no proof", "warn"));
  };
  const none = ["Nothing has finished in 24 hours. ", code("harnessctl run --next -- ./agent.sh"), " takes the next item."];
  // Those with no proof come first, so that the cut doesn't hide them.
  const shown = done.toSorted((a, b) => Number(Boolean(a.evidence?.length)) - Number(Boolean(b.evidence?.length))).slice(0, SHOWN);
  return list(await Promise.all(shown.map(describe)), done.length, none);
}

/** Green only for a receipt that the daemon has verified. @param {string} id @param {string[]} required */
async function proof(id, required) {
  try {
    const { profile, exitCode } = contentOf(await recent("/v1/receipts/show", { id }));
    if (exitCode !== 0) return receiptLink(id, badge(`exit ${exitCode}`, "warn"));
    return receiptLink(id, badge(profile && required.includes(profile) ? `${profile} passed` : "signed run", "good"));
  } catch {
    return receiptLink(id, badge("unverified", "bad"));
  }
}

/** @param {World} world @param {Schemas["Peer"][]} peers */
function nodes({ status, overview }, peers) {
  const rows = table(["Node", "Role", "Raft", "Link", "Lag", "Address"], peers, (peer) => {
    const lag = overview.replicas.find(({ node }) => node === peer.name)?.lag;
    const away = peer.roaming ? badge("away") : badge("offline", "bad");
    return [
      peer.id,
      [h("strong", {}, peer.name), peer.id === status.node.id && dim(" this node")],
      [peer.role, peer.roaming && ", roaming"],
      peer.name === status.space?.leader ? badge("leader", "busy") : peer.voter ? "voter" : peer.state === "member" && "learner",
      peer.state !== "member" ? badge(peer.state, "warn") : peer.connected ? badge("connected", "good") : away,
      lag == null ? dim("unknown") : lag ? `${lag} behind` : "none",
      peer.addresses.slice(0, 2).map(code),
    ];
  });
  return [rows, peers.length === 1 && empty("To add a machine, run ", code("harnessctl invite"), " here.")];
}
