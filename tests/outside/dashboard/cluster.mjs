// Three live nodes and a guest: every page, by keyboard, and then as the nodes fail.
import assert from "node:assert/strict";

import { button, ctl, dialog, examine, links, markup, open, press, region, shows, turnTo, use, visit } from "./browser.mjs";

/** @import { Page } from "playwright-core" */

/** @param {Page} page */
async function morning(page) {
  const needs = region(page, "Needs you").getByRole("listitem");
  await shows(needs.filter({ hasText: "parked" }), `1 failed attempt, the last with: ${markup}`);
  await shows(needs.filter({ hasText: "dead mail" }), markup, "From writer@c to reader@a");
  await shows(region(page, "Stuck"), "Waits for flaky, which is parked");
  const finished = region(page, "Finished").getByRole("listitem");
  await shows(finished.filter({ hasText: markup }), "test passed");
  await shows(finished.filter({ hasText: "supervised" }), "test passed", "no cost is known");
  await shows(finished.filter({ hasText: "unproved" }), "no proof");
  await shows(region(page, "Nodes"), "leader", "voter", "none");
  assert(!page.url().includes("token"));
  await examine(page, "morning");
  await press(page, needs.getByRole("button", { name: "Dismiss" }));
  await needs.filter({ hasText: "dead mail" }).waitFor({ state: "detached" });

  const background = () => page.evaluate("getComputedStyle(document.body).backgroundColor");
  const light = await background();
  await use(page, "Light or dark");
  assert.notEqual(await background(), light);
  await page.evaluate("localStorage.removeItem('theme')");
  await page.reload();
}

/** @param {Page} page */
async function board(page) {
  await turnTo(page, "board");
  await shows(region(page, "What blocks what"), "later · blocked", "flaky · parked");
  const items = region(page, "Board");
  await shows(items.getByRole("row").filter({ hasText: "retried" }), "ready", "failed 1 of 3");
  await examine(page, "board");
  await use(page, "Add an item");
  await page.keyboard.type(`Typed ${markup}`);
  ctl(2, "work", "add", "From another node");
  await shows(page.locator("main"), "From another node");
  await dialog(page).getByLabel("Waits for").fill("nothing");
  await use(page, "Add");
  await shows(dialog(page).getByRole("alert"), "nothing");
  await dialog(page).getByLabel("Waits for").fill("held");
  await use(page, "Add");
  await shows(items, `Typed ${markup}`);
  const added = ctl(1, "work", "list", "--state", "blocked").items.at(-1);
  assert.deepEqual([added.title, added.after], [`Typed ${markup}`, ["held"]]);

  await use(page, `Cancel ${added.id}`);
  await dialog(page).getByLabel("Reason").fill("Not wanted");
  await use(page, "Cancel the item");
  await shows(items.getByRole("row").filter({ hasText: "Typed" }), "cancelled");
  await press(page, items.getByRole("link", { name: /Typed/ }));
  await shows(dialog(page), "Cancelled: Not wanted");
  await page.keyboard.press("Escape");
  await use(page, "Reopen flaky");
  await use(page, "Reopen");
  await shows(page.getByRole("status"), "Reopened flaky.");
  assert.deepEqual([added.id, "flaky"].map((id) => ctl(2, "work", "show", id).state), ["cancelled", "ready"]);

  await press(page, items.getByRole("link", { name: /^retried/ }));
  assert.equal(await dialog(page).locator("td .prose").innerText(), "first line\ndone");
  await page.keyboard.press("Escape");
  await press(page, items.getByRole("link", { name: /^proved/ }));
  await shows(dialog(page), markup, "maker@b");
  await examine(page, "item");
  await page.keyboard.press("Escape");
}

/** @param {Page} page */
async function cancellingNamesWhoIsAffected(page) {
  await use(page, "Cancel flaky");
  await shows(dialog(page), "This leaves 1 item waiting for it: later");
  ctl(1, "claim", "flaky", "--agent", "quick");
  await use(page, "Cancel the item");
  await shows(dialog(page).getByRole("alert"), "quick@b has claimed it since you opened this");
  assert.equal(ctl(0, "work", "show", "flaky").state, "claimed");
  await use(page, "Cancel the item");
  await shows(page.getByRole("status"), "Cancelled flaky.");
}

/** @param {Page} page */
async function leases(page) {
  await turnTo(page, "leases");
  const timeline = region(page, "Timeline");
  await shows(timeline, "<i>odd.rs", "holder@b", "src/auth");
  const bars = (/** @type {string} */ name) => timeline.getByRole("group", { name, exact: true }).getByRole("img");
  const lanes = await bars("docs").evaluateAll((all) => all.filter((bar) => !bar.matches(".through")).map((bar) => bar.getAttribute("y")));
  assert.equal(new Set(lanes).size, 2, "shared holders have a lane each");
  assert.equal(await timeline.getByRole("group", { name: "src/auth", exact: true }).count(), 2, "one row for each repository");
  await press(page, bars("docs/guide.md").and(page.getByRole("img", { name: /^first@a.*through docs/ })));
  await shows(timeline.locator(".caption"), /first@a, fence \d+, through docs, .*still held/);
  await examine(page, "leases");

  await use(page, `Steal fence ${ctl(0, "work", "show", "held").fence}`);
  await page.keyboard.type("It is stuck");
  await use(page, "Steal");
  await shows(page.getByRole("status"), "Took it from holder@b, and freed it.");
  const { state, history } = ctl(1, "work", "show", "held");
  assert.deepEqual([state, history[0].outcome, history[0].note], ["ready", "stolen", "It is stuck"]);
}

/** @param {Page} page */
async function receipts(page) {
  await turnTo(page, "receipts");
  const found = region(page, "Receipts");
  await shows(found, "steal", "printer@c");
  await examine(page, "receipts");
  const search = async (/** @type {string} */ label, /** @type {string} */ text) => {
    await found.getByLabel(label).fill(text);
    await page.keyboard.press("Enter");
  };
  await search("Path", "src/");
  await found.getByText("printer@c").waitFor({ state: "detached" });
  await shows(found, "src/auth");
  await search("Path", "../up");
  assert.doesNotMatch(await found.getByRole("alert").innerText(), /column|openapi|--/);
  await search("Path", "");
  await search("Tree", "HEAD");
  await shows(found.getByRole("alert"), "“Tree” takes the start of a tree's id");
  await search("Tree", "");
  await search("Agent", "printer");
  await shows(found, "printer@c");
  await page.getByRole("row").nth(2).waitFor({ state: "detached" });
  await press(page, page.getByRole("row").getByRole("button"));
  await shows(dialog(page), "signature of c verified", "proved to be in a signed checkpoint");
  assert.equal(await dialog(page).locator("pre").first().textContent(), `${markup}\n`);
  await examine(page, "receipt");
  await page.keyboard.press("Escape");
  await use(page, "Verify the ledger");
  await shows(dialog(page), "receipts verified", "the board");
  await page.keyboard.press("Escape");
}

/** @param {Page} page */
async function services(page) {
  await turnTo(page, "services");
  await shows(region(page, "Audit trend"), "<b>desk on a", /critical|high/);
  await shows(region(page, "Router savings"), "2 picks on this node", "small");
  await shows(region(page, "Evolve lineage"), "simulated", "baseline", "champion");
  await examine(page, "services");
}

/** @param {Page} page */
async function failures(page) {
  await turnTo(page, "morning");
  const add = (/** @type {boolean} */ disabled) => page.getByRole("button", { name: "Add an item", disabled });
  const banner = page.locator("#banner");
  await add(false).click();
  await page.keyboard.type("Half typed");
  const { pid } = ctl(0, "status").node;
  process.kill(pid, "SIGSTOP");
  try {
    await shows(dialog(page).getByRole("alert"), "harnessd does not answer");
    assert(await button(page, "Add").isDisabled());
  } finally {
    process.kill(pid, "SIGCONT");
  }
  await dialog(page).getByRole("button", { name: "Add", disabled: false }).waitFor();
  assert.equal(await dialog(page).getByLabel("Title").inputValue(), "Half typed");
  await page.keyboard.press("Escape");

  ctl(2, "down");
  await shows(region(page, "Needs you"), "The voter c can't be reached.", "If another voter fails, all work stops.");
  ctl(1, "down");
  await shows(banner, "reaches no majority", /Start harnessd on . or ./);
  await add(true).waitFor();
  ctl(0, "down");
  await shows(banner, "harnessd does not answer");
}

/** @param {Page} page */
async function otherVisitors(page) {
  await shows(region(page, "Needs you"), "parked");
  const second = await page.context().newPage();
  await second.goto(page.url());
  await shows(region(second, "Needs you"), "parked");
  await second.close();

  const viewer = await open(links.readOnly);
  await shows(viewer.locator("main"), "parked", "This link can't change anything.");
  assert.equal(await viewer.getByRole("button", { name: /^(Add|Reopen|Cancel|Pause)/ }).count(), 0);
  await viewer.close();

  const guest = await open(links.guest);
  await turnTo(guest, "board");
  await shows(guest.locator("main"), "A guest can't steal or pause", "holder@b");
  assert.equal(await button(guest, "Cancel held").count(), 0);
  await press(guest, region(guest, "Board").getByRole("link", { name: /^later/ }));
  await dialog(guest).getByRole("button", { name: "Cancel later" }).click();
  await button(guest, "Cancel the item").waitFor();
  ctl(3, "token", "revoke", ctl(3, "token", "list").tokens[0].id);
  for (const name of ["Cancel later", "Item later"]) await shows(guest.getByLabel(name, { exact: true }), "This link has expired or was revoked");
  await guest.close();

  const stranger = await open(links.lead.replace(/#.*/, ""));
  await shows(stranger.locator("main"), "This address is only part of a link");
  await stranger.close();
}

await visit(otherVisitors, morning, board, cancellingNamesWhoIsAffected, leases, receipts, services, failures);
