// The workers with their limits, the attempts that are running, and the landing queue.

import { pauseButton } from "./actions.js";
import { addressOf, hereWith } from "./address.js";
import { call } from "./api.js";
import { h } from "./dom.js";
import { stateBadges } from "./item.js";
import { paged } from "./paging.js";
import { readReport } from "./report.js";
import { anchor, badge, card, code, cost, count, dollars, empty, itemLink, prose, short, table, when } from "./widgets.js";

/** @import { Schemas } from "./api.js" */
/** @import { Tone } from "./widgets.js" */

const PAGE = 50;

/** @type {Record<Schemas["WorkerState"], Tone>} */
const TONES = { running: "good", "backing-off": "warn", finishing: "busy", stopped: "plain", paused: "warn", unreachable: "bad" };

export async function workers() {
  const { window, pager } = paged(PAGE);
  const [report, running] = await Promise.all([readReport(window), call("/v1/work/list", { state: "claimed", limit: PAGE })]);
  const none = empty("No worker has run in 24 hours. Start one with ", code("harnessctl worker --host claude"), ".");
  return [
    pauseNotice(report),
    card("Workers", report.workers.length ? workerTable(report.workers) : none, pauseButton(Boolean(report.paused))),
    h("div", { class: "columns" }, [
      card("Running now", attempts(running)),
      card("Landing queue", report.landing ? [pager(report.landing, "item"), queue(report)] : empty("Nothing waits to land.")),
    ]),
  ];
}

/** @param {Schemas["BoardReport"]} report */
export const pauseNotice = ({ paused }) =>
  paused && h("p", { class: "aside warn" }, `${paused.by} paused the workers `, when(paused.at), paused.note ? [": ", prose(paused.note)] : ".");

/** @param {Schemas["Worker"][]} all */
const workerTable = (all) =>
  table(["Worker", "Host", "State", "Runs", "Cost", "Ends", "Takes"], all, ({ limits, intake, ...worker }) => [
    `${worker.node} ${worker.agent} ${worker.id}`,
    `${worker.agent}@${worker.node}`,
    worker.host,
    [badge(worker.state, TONES[worker.state]), worker.message && prose(worker.message), worker.resumesAt && ["; goes on ", when(worker.resumesAt)]],
    [worker.runs, limits.maxRuns != null && ` of ${limits.maxRuns}`],
    [cost(worker.costUsd), limits.budgetUsd != null && `, budget ${dollars(limits.budgetUsd)}`],
    limits.until && when(limits.until),
    [intake.jobs ? `${count(intake.jobs, "item")} at once` : "only landing", intake.label && badge(intake.label, "plain")],
  ]);

/** @param {Schemas["Items"]} running */
function attempts({ items, total }) {
  if (!items.length) return empty("No item is claimed.");
  const rest = (total ?? 0) - items.length;
  const rows = table(["Item", "Holder", "Attempt", "Output"], items, ({ id, title, holder, attempts }) => [
    id,
    itemLink(id, title),
    holder,
    attempts,
    h("a", { href: hereWith({ open: id }), "aria-label": `Follow ${id}` }, "Follow"),
  ]);
  return [rows, rest > 0 && empty(anchor(`And ${rest} more`, addressOf("board", { state: "claimed" })))];
}

/** @param {Schemas["BoardReport"]} report */
function queue({ queued, queues }) {
  const candidates = queues.flatMap(({ candidate }) => candidate ?? []);
  return table(["Item", "State", "Priority"], queued, (item) => {
    const batch = candidates.find(({ items }) => items.some(({ id }) => id === item.id));
    return [item.id, itemLink(item.id, item.title), [stateBadges(item), batch && ["being pushed as ", code(short(batch.commit))]], item.priority];
  });
}
