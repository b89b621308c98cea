// An item's diff, or a stranger's text, and a person's verdict on it. An approval names exactly what was shown.

import { call } from "./api.js";
import { may } from "./connection.js";
import { form, inspect } from "./dialogs.js";
import { h } from "./dom.js";
import { button, code, count, empty, facts, field, problem, prose, short } from "./widgets.js";

/** @import { Schemas } from "./api.js" */
/** @import { Child } from "./dom.js" */

/** @type {Record<string, string>} */
const LINE_KINDS = { "+": "added", "-": "removed", "@": "hunk", d: "file" };

/** @param {Schemas["Item"]} item */
export const reviewButton = ({ id, state }) => state === "review" && button("Review", () => inspect(`Review ${id}`, () => review(id)), id);

/** @param {string} id */
export const diffButton = (id) => button("Diff", () => inspect(`Diff of ${id}`, async () => describe(await readDiff(id))), `of ${id}`);

/** Git may have to fetch the work. @param {string} id */
const readDiff = (id) => call("/v1/work/diff", { id }, { waitMs: 60_000 });

/** A character that can't be seen, or that reorders others, could hide what a change does. @param {string} text */
const revealed = (text) =>
  text.replace(/(?![\t\n])[\p{Cc}\p{Cf}]/gu, (hidden) => `<U+${hidden.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0")}>`);

/** @param {string} id @returns {Promise<Child>} */
async function review(id) {
  const { title, body, unapproved } = await call("/v1/work/show", { id });
  if (unapproved) {
    const why = h("p", { class: "aside warn" }, `${unapproved.by} wrote this, and has no write access. An agent will follow it.`);
    return [why, h("blockquote", {}, h("h3", {}, revealed(title)), prose(revealed(body ?? ""))), verdicts(id, { text: unapproved.text })];
  }
  const heading = h("h3", {}, title);
  try {
    const diff = await readDiff(id);
    return [heading, describe(diff), verdicts(id, { commit: diff.commit })];
  } catch (error) {
    return [heading, problem(error), verdicts(id, null)];
  }
}

/** @param {Schemas["Diff"]} diff */
function describe({ base, commit, files, review, diff, truncated, item }) {
  const line = (/** @type {string} */ text) => h("span", { class: LINE_KINDS[text[0]] }, revealed(text), "\n");
  return h("div", {}, [
    facts({
      "Needs review as": review.map((reason) => h("div", {}, reason)),
      Commit: [code(short(commit)), " on ", code(short(base))],
      Changes: count(files.length, "file"),
    }),
    diff ? h("pre", { class: "diff", tabindex: 0 }, diff.trimEnd().split("\n").map(line)) : empty("It changes nothing."),
    truncated && h("p", { class: "aside warn" }, "This is only the start. ", code(`harnessctl work diff ${item}`), " shows the rest."),
  ]);
}

/** @param {string} id @param {{ commit?: string, text?: string } | null} seen */
function verdicts(id, seen) {
  if (!may("work.review")) return null;
  const approve = seen && form("Approve", null, async (_, requestId) => {
    await call("/v1/work/approve", { id, ...seen }, { requestId });
    return `Approved ${id}.`;
  });
  const [verb, label] = seen?.text ? ["Reject and cancel the item", "Reason"] : ["Reject", "What should change"];
  const reject = form(verb, field(label, h("input", { name: "note", required: true })), async (value, requestId) => {
    await call("/v1/work/reject", { id, note: value("note") }, { requestId });
    return `Rejected ${id}.`;
  });
  return h("div", { class: "verdicts" }, approve, reject);
}
