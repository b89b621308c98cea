// The audit trend, the router's savings, and the lineages of evolve runs.

import { go, param } from "./address.js";
import { recent, Refusal } from "./api.js";
import { graph, lines } from "./charts.js";
import { now } from "./connection.js";
import { h } from "./dom.js";
import { receiptLink } from "./receipts.js";
import { badge, card, code, count, dim, dollars, empty, field, problem, select, short, table, when } from "./widgets.js";

/** @import { Child } from "./dom.js" */
/** @import { Series, Vertex } from "./charts.js" */
/** @import { Tone } from "./widgets.js" */

const KEEP_MS = 15_000;
const MAX_SERIES = 6;
const MONTH_MS = 30 * 86_400_000;

/** @type {Record<string, Tone>} */
const TONES = { critical: "bad", high: "bad", medium: "warn", clean: "good", better: "good", worse: "bad", promoted: "busy", disqualified: "bad" };

export async function services() {
  const isOff = (/** @type {unknown} */ error) => error instanceof Refusal && error.code === "degraded";
  const explain = (/** @type {Refusal} */ error) => (isOff(error) ? empty(`Not available: ${error.message}.`) : problem(error));
  const [audit, router, evolve] = await Promise.all([audits, savings, lineage].map((read) => read().catch(explain)));
  return [h("div", { class: "columns" }, card("Audit trend", audit), card("Router savings", router)), card("Evolve lineage", evolve)];
}

/** To the hour, so that calls within one are the same. */
const monthAgo = () => new Date(Math.floor((now() - MONTH_MS) / 3_600_000) * 3_600_000).toISOString();

/** @param {boolean} isIncomplete */
const gaps = (isIncomplete) => isIncomplete && empty("Some may be missing, as a node is out of reach or behind.");

/** @returns {Promise<Child>} */
async function audits() {
  const { series, incomplete } = await recent("/v1/audit/history", { since: monthAgo() }, KEEP_MS);
  if (!series.length) return [empty("No audit in 30 days. Run ", code("harnessctl audit record"), " in a repository."), gaps(incomplete)];
  const findings = (/** @type {{ counts: object }} */ { counts }) => Object.values(counts).reduce((sum, some) => sum + some, 0);
  const all = series.map(({ repo, name, node, points }) => ({ repo, name: `${name} on ${node}`, points, last: points[points.length - 1] }));
  all.sort((a, b) => findings(b.last) - findings(a.last));
  /** @type {Series[]} */
  const drawn = all.slice(0, MAX_SERIES).map(({ name, points }) => ({ name, points: points.map((point) => [Date.parse(point.at), findings(point)]) }));
  return [
    dim("Findings at each audit of the last 30 days", all.length > MAX_SERIES && `, for the ${MAX_SERIES} with the most`),
    lines("Findings at each audit", drawn, String),
    table(["Repository", "Worst", "New", "Cleared", "Latest"], all, ({ repo, name, last }) => [
      `${repo} ${name}`,
      name,
      badge(last.worst, TONES[last.worst]),
      last.introduced,
      last.cleared,
      receiptLink(last.key, when(last.at)),
    ]),
    gaps(incomplete),
  ];
}

/** @returns {Promise<Child>} */
async function savings() {
  const { days, models, decisions, unpriced, spentUsd, savedUsd } = await recent("/v1/route/report", { since: monthAgo() }, KEEP_MS);
  if (!days.length) return empty("Nothing was routed on this node in 30 days. Try ", code("harnessctl route pick"), ".");
  /** @type {(name: string, amount: (day: (typeof days)[0]) => number) => Series} */
  const daily = (name, amount) => ({ name, points: days.map((day) => [Date.parse(day.day), amount(day)]) });
  const drawn = [daily("without routing, estimated", (day) => day.spentUsd + day.savedUsd), daily("spent", (day) => day.spentUsd)];
  const outcome = `an estimated ${dollars(Math.abs(savedUsd))} ${savedUsd < 0 ? "lost" : "saved"}`;
  return [
    dim(`${count(decisions, "pick")} on this node in 30 days: ${dollars(spentUsd)} spent, and ${outcome}.`, unpriced > 0 && ` No cost is known for ${count(unpriced, "outcome")}.`),
    lines("Cost each day", drawn, dollars, { isDaily: true }),
    table(["Model", "Picks", "Mean quality", "Spent"], Object.entries(models), ([model, totals]) => [
      model,
      model,
      totals.decisions,
      totals.meanQuality?.toFixed(2),
      dollars(totals.spentUsd),
    ]),
  ];
}

/** @returns {Promise<Child>} */
async function lineage() {
  const { runs, incomplete } = await recent("/v1/evolve/runs", { limit: 10 }, KEEP_MS);
  if (!runs.length) return [empty("No run yet. ", code("harnessctl evolve init"), " sets one up."), gaps(incomplete)];
  const run = runs.find(({ receipt }) => receipt === param("run")) ?? runs[0];
  const onchange = (/** @type {Event} */ { target }) => target instanceof HTMLSelectElement && go({ run: target.value });
  const names = runs.map(({ receipt, command, project, node }) => [receipt, `${command} of ${project} on ${node}, ${short(receipt)}`]);
  /** @type {Vertex[]} */
  const vertices = run.variants.map(({ id, parents, surface, score, standing }) => ({
    id,
    parents,
    label: [id, surface].filter(Boolean).join(" · "),
    detail: [score?.toFixed(3), id === run.champion ? "champion" : standing].filter(Boolean).join(" · "),
    tone: id === run.champion ? "good" : (TONES[standing] ?? "plain"),
  }));
  const { gain, interval } = run.holdout.parent;
  return [
    h("p", { class: "tools" }, [
      field("Run", select(Object.fromEntries(names), run.receipt, { onchange })),
      badge(run.verdict, TONES[run.verdict]),
      run.sandbox === "mock" && badge("simulated", "warn"),
      `${gain.toFixed(3)} (${interval.map((end) => end.toFixed(3)).join(" to ")}) against its parent, on ${count(run.holdout.tasks, "holdout task")}`,
      receiptLink(run.receipt, when(run.at)),
    ]),
    graph("Each variant comes from those to its left", vertices),
    gaps(incomplete),
  ];
}
