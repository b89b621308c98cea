// The morning after a worker's night: what landed, and what a person does about the rest.
import assert from "node:assert/strict";
import { rmSync, writeFileSync } from "node:fs";

import { button, ctl, dialog, examine, links, open, region, shows, turnTo, visit } from "./browser.mjs";

/** @import { Page } from "playwright-core" */

/** @param {Page} page @param {string} list @param {string} hasText */
const entry = (page, list, hasText) => region(page, list).getByRole("listitem").filter({ hasText });

/** @param {Page} page */
async function whatLanded(page) {
  const { branch, landed, needsYou } = ctl(0, "report");
  await shows(page.locator("main"), "is green", branch.commit.slice(0, 10), `${needsYou.length} need you`, `${landed.length} finished in 24 hours`);
  await shows(entry(page, "Finished", "retry"), "test passed", ctl(0, "work", "show", "retry").commit.slice(0, 10), "$0.42");
  await shows(entry(page, "Needs you", "store"), "Which database?");
  await examine(page, "night");
  await button(page, "Diff of retry").click();
  await shows(dialog(page), "+retries = 3");
  await page.keyboard.press("Escape");
}

/** @param {Page} page */
async function reviewAndAnswer(page) {
  await button(page, "Pause the workers").click();
  await dialog(page).getByLabel("Note").fill("Release day");
  await button(page, "Pause").click();
  await shows(page.locator("main"), "lead@desk paused the workers", "Release day");
  assert.equal(ctl(0, "report").paused.note, "Release day");

  await button(page, "Review index").click();
  await shows(dialog(page), "+create index <U+202E>by_date", "migrations/1.sql");
  await examine(page, "review");
  await button(page, "Approve").click();
  await shows(page.getByRole("status"), "Approved index.");
  await button(page, "Review drop").click();
  await dialog(page).getByLabel("What should change").fill("Keep the table");
  await button(page, "Reject").click();
  await shows(page.getByRole("status"), "Rejected drop.");
  await button(page, "Answer store").click();
  await dialog(page).getByLabel("Your answer").fill("SQLite");
  await button(page, "Send the answer").click();
  await shows(region(page, "Needs you"), "Nothing needs you");
  const [drop, store] = ["drop", "store"].map((id) => ctl(0, "work", "show", id));
  assert.deepEqual([drop.state, store.state, store.notes.at(-1).text], ["ready", "ready", "Answer: SQLite"]);
  assert.match(JSON.stringify(drop), /Keep the table/);
}

/** @param {Page} page */
async function workers(page) {
  await turnTo(page, "workers");
  await shows(region(page, "Workers"), "of 9", "budget $5.00");
  await shows(region(page, "Landing queue"), "Index orders by date");
  await examine(page, "workers");
  await turnTo(page, "leases");
  await shows(region(page, "Held now"), "when it lands");
  await turnTo(page, "workers");
  rmSync(`${process.env.OUT}/hold`);
  await page.getByRole("link", { name: "Follow slow" }).click();
  const output = dialog(page).getByRole("log");
  await shows(output, "compiled");
  writeFileSync(`${process.env.OUT}/go`, "");
  await shows(output, "testing");
  assert.equal(await output.textContent(), "compiled\ntesting\n");
  await page.keyboard.press("Escape");
}

/** @param {Page} page */
async function keepingAStolenRun(page) {
  await turnTo(page, "leases");
  await button(page, `Steal fence ${ctl(0, "work", "show", "slow").fence}`).click();
  await dialog(page).getByLabel("Reason").fill("Mine now");
  await dialog(page).getByLabel("Keep it myself").check();
  await button(page, "Steal").click();
  await shows(page.getByRole("status"), /You hold fence \d+ for 8 h, until/);
  await turnTo(page, "morning");
  await shows(entry(page, "Needs you", "slow"), "Your lease runs out in 7 h");
  await button(page, "Resume the workers").click();
  await button(page, "Resume").click();
  await shows(entry(page, "Finished", "index"), "test passed");
}

async function newcomer() {
  const page = await open(links.fresh);
  const hints = {
    morning: "Nothing needs you", board: "The board is empty", workers: "No worker has run", leases: "Nothing is held",
    receipts: /^join$|No receipts yet/, services: "harnessctl route pick",
  };
  for (const [name, hint] of Object.entries(hints)) {
    await turnTo(page, name);
    await shows(page.locator("main"), hint);
  }
  await examine(page, "empty");
}

await visit(whatLanded, reviewAndAnswer, workers, keepingAStolenRun, newcomer);
