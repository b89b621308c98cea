// The first page: the branch, what needs you, what is stuck, what finished, and the nodes.

import { addButton, leaseButtons, pauseButton } from "./actions.js";
import { addressOf, param } from "./address.js";
import { call, inBackground, recent, Refusal } from "./api.js";
import { may } from "./connection.js";
import { h } from "./dom.js";
import { alarms, deadMail, heldBy, stuckRow } from "./needs.js";
import { paged } from "./paging.js";
import { contentOf, receiptLink } from "./receipts.js";
import { readReport } from "./report.js";
import { diffButton } from "./review.js";
import { anchor, badge, card, code, cost, count, dim, empty, itemLink, problem, row, short, span, table, when } from "./widgets.js";
import { pauseNotice } from "./workers.js";

/** @import { Schemas } from "./api.js" */
/** @import { World } from "./connection.js" */
/** @import { Child } from "./dom.js" */
/** @import { Window } from "./paging.js" */
/** @import { Tone } from "./widgets.js" */
/** @typedef {{ title: string, rows: Element[], total: number, paged: number, none: Child, footnote?: Child, tools?: Child }} List */

const QUIET_MS = 600_000;
/** Reading the branch fetches it. */
const BRANCH_KEEP_MS = 120_000;
const SHOWN = 10;
const PAGE = 50;

/** With `list` in the address, it shows that list alone, and whole. @param {World} world @returns {Promise<Child>} */
export async function morning(world) {
  const chosen = param("list");
  const { window, page, pager } = paged(chosen ? PAGE : SHOWN);
  const [report, { peers }] = await Promise.all([readReport(window), call("/v1/peers/list", {})]);
  const git = inBackground("/v1/landing/branch", {}, BRANCH_KEEP_MS, JSON.stringify([report.finishedTotal, report.queues]));
  /** @type {Record<string, () => Promise<List>>} */
  const lists = {
    needs: async () => {
      const [first, mail] = await Promise.all([alarms(world, report, peers, git instanceof Refusal ? [] : (git?.dropped ?? [])), deadMail()]);
      const some = (/** @type {Element[]} */ rows) => (chosen ? rows : rows.slice(0, SHOWN));
      return {
        title: "Needs you",
        rows: page > 1 ? report.stuck.map(stuckRow) : [...some(first), ...report.stuck.map(stuckRow), ...some(mail.rows)],
        total: first.length + report.stuckTotal + mail.rows.length,
        paged: report.stuckTotal,
        none: "Nothing needs you.",
        footnote: mail.unreachable.length > 0 && `Dead mail of ${mail.unreachable.join(", ")} is not known.`,
      };
    },
    stranded: () => stranded(window),
    quiet: () => quiet(window),
    finished: () => finished(report),
  };
  if (Object.hasOwn(lists, chosen)) {
    const list = await lists[chosen]();
    return card(list.title, [list.paged > 0 && pager(list.paged, "item"), rowsOf(list)], anchor("Back to the morning", addressOf("morning")));
  }

  const all = Object.fromEntries(await Promise.all(Object.entries(lists).map(async ([name, read]) => /** @type {const} */ ([name, await read()]))));
  const whole = (/** @type {string} */ list) => addressOf("morning", { list });
  const preview = (/** @type {string} */ name) => {
    const { title, rows, total, tools } = all[name];
    return card(title, [rowsOf(all[name]), total > rows.length && empty(anchor(`And ${total - rows.length} more`, whole(name)))], tools);
  };
  const inState = (/** @type {Schemas["ItemState"]} */ state) => addressOf("board", { state });
  return [
    h("div", { class: "heading" }, branch(git), h("div", { class: "tools" }, addButton(), pauseButton(Boolean(report.paused)))),
    pauseNotice(report),
    h("div", { class: "tiles" }, [
      tile(all.needs.total, "need you", all.needs.total ? "bad" : "plain", whole("needs")),
      tile(`${report.finishedTotal}${report.truncated ? "+" : ""}`, "finished in 24 hours", "good", whole("finished")),
      tile(world.overview.claimed, "in progress", "busy", inState("claimed")),
      tile(world.overview.landing, "landing", "busy", inState("landing")),
      tile(world.overview.ready, "ready", "plain", inState("ready")),
      tile(world.overview.blocked, "blocked", "plain", inState("blocked")),
    ]),
    h("div", { class: "columns" }, h("div", {}, ["needs", ...["stranded", "quiet"].filter((name) => all[name].total)].map(preview)), preview("finished")),
    card("Nodes", nodes(world, peers)),
  ];
}

/** @param {number | string} number @param {string} label @param {Tone} tone @param {string} href */
const tile = (number, label, tone, href) => h("a", { class: `tile ${tone}`, href }, h("strong", {}, number), " ", label);

/** @param {List} list */
const rowsOf = ({ rows, none, footnote }) => h("div", {}, rows.length ? h("ul", { class: "rows" }, rows) : empty(none), footnote && empty(footnote));

/** @param {Schemas["ShownBranch"] | Refusal | undefined} git */
function branch(git) {
  if (git instanceof Refusal) return problem(git);
  if (!git?.branch) return dim(git ? "To see the branch and diffs, run “harnessctl ui” in a checkout." : "Asking git…");
  const { name, commit, green } = git.branch;
  const health = green == null ? badge(commit ? "has not been checked" : "has no commit yet, or can't be fetched") : badge(green ? "is green" : "is red", green ? "good" : "bad");
  return h("p", { class: "tools branch" }, h("strong", {}, name), health, commit && dim("at ", code(short(commit))));
}

/** @param {Window} window @returns {Promise<List>} */
async function stranded(window) {
  const { items, others, total } = await call("/v1/work/blocked", { stranded: true, window });
  const rows = items.map(({ item, cause }) =>
    row(item.id, badge("blocked"), itemLink(item.id, item.title), ["Waits for ", itemLink(cause), `, which is ${others.find(({ id }) => id === cause)?.state}`]),
  );
  return { title: "Stuck", rows, total, paged: total, none: "Nothing waits for a parked or cancelled item." };
}

/** @param {Window} window @returns {Promise<List>} */
async function quiet(window) {
  const { leases, total } = await call("/v1/leases/find", { quietMs: QUIET_MS, window });
  const rows = leases.map((lease) =>
    row(`fence ${lease.fence}`, badge("quiet", "warn"), heldBy(lease), `${lease.holder} has done nothing with it for ${span(lease.quietMs)}`, leaseButtons(lease)),
  );
  return { title: "Quiet holders", rows, total, paged: total, none: `No holder has been quiet for ${span(QUIET_MS)}.` };
}

/** @param {Schemas["BoardReport"]} report @returns {Promise<List>} */
async function finished({ finished, finishedTotal: total, costUsd, unpricedRuns, truncated }) {
  const describe = async (/** @type {Schemas["FinishedItem"]} */ { item, at, by, landed, evidence }) => {
    const proofs = await Promise.all(evidence.map((receipt) => proof(receipt, item)));
    const how = landed ? [code(short(landed.commit)), ` on ${landed.branch}`] : by;
    const why = [how, " · ", when(at), ` · ${cost(item.costUsd)}`];
    return row(item.id, null, itemLink(item.id, item.title), why, [proofs.length ? proofs : badge("no proof", "warn"), landed && may("output.read") && diffButton(item.id)]);
  };
  const unpriced = unpricedRuns > 0 && `No cost is known for ${count(unpricedRuns, "run")}.`;
  return {
    title: "Finished",
    rows: await Promise.all(finished.map(describe)),
    total,
    paged: total,
    none: ["Nothing has finished in 24 hours. ", code("harnessctl worker"), " takes items from the board."],
    footnote: truncated && "More may have finished: the events that are kept don't reach back 24 hours.",
    tools: dim(costUsd != null && `All runs cost ${cost(costUsd)}. `, unpriced),
  };
}

/** Green only for a receipt that the daemon has verified. @param {string} id @param {Schemas["Item"]} item */
async function proof(id, item) {
  try {
    const { profile, exitCode, command } = contentOf(await recent("/v1/receipts/show", { id }, 60_000));
    if (exitCode !== 0) return receiptLink(id, badge(`exit ${exitCode}`, "warn"));
    // A check counts by its command, whether or not it was run by name.
    const { checks } = item.requires.length ? await recent("/v1/work/show", { id: item.id }, 60_000) : { checks: {} };
    const check = profile ?? Object.entries(checks).find(([, words]) => JSON.stringify(words) === JSON.stringify(command))?.[0];
    return receiptLink(id, badge(check ? `${check} passed` : "signed run", "good"));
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
