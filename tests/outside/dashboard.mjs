// Drives the dashboard in headless Chromium. tests/product/dashboard.rs starts the nodes, and describes them on
// standard input. With SCREENSHOTS set to a folder, each page is saved there in light and in dark.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";

/** @import { Locator, Page } from "playwright-core" */

const require = createRequire(import.meta.url);
/** @type {typeof import("playwright-core")} */
const { chromium } = require("playwright-core");
/** @type {{ url: string, readOnly: string, fresh: string, homes: string[], markup: string }} */
const { url, readOnly, fresh, homes, markup } = JSON.parse(readFileSync(0, "utf8"));

/** @param {number} node @param {string[]} words */
const ctl = (node, ...words) =>
  JSON.parse(execFileSync("harnessctl", ["--json", "--home", homes[node], ...words], { encoding: "utf8" }));

/** @type {string[]} */
const faults = [];
// No name resolves, so the page works with nothing but its own daemon.
const args = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-gpu", "--disable-quic"];
const browser = await chromium.launch({ executablePath: process.env.CHROMIUM, args });

/** @param {string} address */
async function open(address) {
  const page = await browser.newPage({ viewport: { width: 1360, height: 860 } });
  page.setDefaultTimeout(45_000);
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (line) => /Content Security Policy|Trusted/.test(line.text()) && faults.push(line.text()));
  await page.goto(address);
  return page;
}

/** @param {Page} page @param {string} name */
const region = (page, name) => page.getByRole("region", { name, exact: true });

/** @param {Locator} place @param {(string | RegExp)[]} texts */
async function shows(place, ...texts) {
  for (const text of texts) await place.getByText(text).locator("visible=true").first().waitFor();
}

/** Reaches it with Tab alone, and presses Enter. @param {Page} page @param {Locator} target */
async function press(page, target) {
  for (let presses = 0; !(await target.evaluate((element) => element.matches(":focus"))); presses++) {
    assert(presses < 200, `Tab never reaches ${target}`);
    await page.keyboard.press("Tab");
  }
  await page.keyboard.press("Enter");
}

/** @param {Page} page @param {string} name */
const use = (page, name) => press(page, page.getByRole("button", { name, exact: true }).last());

/** @param {Page} page @param {string} name */
const turnTo = (page, name) => press(page, page.getByRole("link", { name }));

/** Markup has stayed text, and axe finds nothing to fault in either scheme. @param {Page} page @param {string} name */
async function examine(page, name) {
  assert.equal(await page.locator(":is(main, dialog) :is(img, b, i)").count(), 0);
  await page.evaluate(require("axe-core").source);
  for (const colorScheme of /** @type {const} */ (["dark", "light"])) {
    await page.emulateMedia({ colorScheme });
    const folder = process.env.SCREENSHOTS;
    if (folder) await page.screenshot({ path: `${folder}/${name}-${colorScheme}.png`, fullPage: true });
    const found = "axe.run().then(({ violations }) => violations.map(({ id, nodes }) => id + nodes[0].html))";
    assert.deepEqual(await page.evaluate(found), [], `${name} in ${colorScheme}`);
  }
}

/** @param {Page} page */
async function morning(page) {
  const needs = region(page, "Needs you").getByRole("listitem");
  await shows(needs.filter({ hasText: "parked" }), `1 failure, the last by trier@c: ${markup}`);
  await shows(needs.filter({ hasText: "dead mail" }), markup, "From writer@c to reader@a");
  await shows(region(page, "Stuck"), "Waits for flaky, which is parked");
  const finished = region(page, "Finished").getByRole("listitem");
  await shows(finished.filter({ hasText: markup }), "test passed");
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
  await page.evaluate("localStorage.clear()");
  await page.reload();
}

/** @param {Page} page */
async function board(page) {
  await turnTo(page, "board");
  await shows(region(page, "Dependencies"), "later · blocked", "flaky · parked");
  await examine(page, "board");
  const [dialog, items] = [page.getByRole("dialog"), region(page, "Board")];
  await use(page, "Add an item");
  await page.keyboard.type(`Typed ${markup}`);
  ctl(2, "work", "add", "From another node");
  await shows(page.locator("main"), "From another node");
  await dialog.getByLabel("Waits for").fill("nothing");
  await page.keyboard.press("Enter");
  await shows(dialog.getByRole("alert"), "nothing");
  await dialog.getByLabel("Waits for").fill("held");
  await page.keyboard.press("Enter");
  await shows(items, `Typed ${markup}`);
  const added = ctl(1, "work", "list", "--state", "blocked").items.at(-1);
  assert.deepEqual([added.title, added.after], [`Typed ${markup}`, ["held"]]);

  await use(page, `Cancel ${added.id}`);
  await page.keyboard.press("Enter");
  await shows(items.getByRole("row").filter({ hasText: "Typed" }), "cancelled");
  await use(page, "Reopen flaky");
  await page.keyboard.press("Enter");
  await shows(page.getByRole("status"), "Reopened flaky.");
  assert.deepEqual([added.id, "flaky"].map((id) => ctl(2, "work", "show", id).state), ["cancelled", "ready"]);

  await press(page, items.getByRole("button", { name: /^proved/ }));
  await shows(dialog, markup, "maker@b");
  await examine(page, "item");
  await page.keyboard.press("Escape");
}

/** @param {Page} page */
async function leases(page) {
  await turnTo(page, "leases");
  await shows(region(page, "Timeline"), "<i>odd.rs", "holder@b", "src/auth");
  await examine(page, "leases");
  await use(page, `Steal fence ${ctl(0, "work", "show", "held").fence}`);
  await page.keyboard.type("It is stuck\n");
  await shows(region(page, "Held now"), "Nothing is held");
  const { state, history } = ctl(1, "work", "show", "held");
  assert.deepEqual([state, history[0].outcome, history[0].note], ["ready", "stolen", "It is stuck"]);
}

/** @param {Page} page */
async function receipts(page) {
  await turnTo(page, "receipts");
  await shows(region(page, "Receipts"), "steal", "printer@c");
  await examine(page, "receipts");
  await page.getByLabel("Agent").fill("printer");
  await page.keyboard.press("Enter");
  await page.getByRole("row").nth(2).waitFor({ state: "detached" });
  await press(page, page.getByRole("row").getByRole("button"));
  const dialog = page.getByRole("dialog");
  await shows(dialog, "signature of c verified", "proved to be in a signed checkpoint");
  assert.equal(await dialog.locator("pre").first().textContent(), `${markup}\n`);
  await examine(page, "receipt");
  await page.keyboard.press("Escape");
  await use(page, "Verify the ledger");
  await shows(dialog, "receipts verified", "the board");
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
  ctl(2, "down");
  await shows(region(page, "Needs you"), "The voter c can't be reached.");
  ctl(1, "down");
  await shows(page.getByRole("banner"), "no quorum");
  ctl(0, "down");
  await shows(page.getByRole("alert"), "harnessd does not answer");
}

async function otherVisitors() {
  const viewer = await open(readOnly);
  await shows(region(viewer, "Needs you"), "parked");
  assert.equal(await viewer.getByRole("button", { name: /^(Add|Reopen|Cancel)/ }).count(), 0);
  await viewer.close();

  const stranger = await open(url.replace(/#.*/, ""));
  await shows(stranger.locator("main"), "This link does not work");
  await stranger.close();

  const newcomer = await open(fresh);
  const hints = { morning: "Nothing needs you", board: "The board is empty", leases: "Nothing is held", receipts: "Receipts" };
  for (const [name, hint] of Object.entries(hints)) {
    await turnTo(newcomer, name);
    await shows(newcomer.locator("main"), hint);
  }
  await turnTo(newcomer, "services");
  await shows(newcomer.locator("main"), "harnessctl audit record", "harnessctl route pick", "harnessctl evolve init");
  await examine(newcomer, "empty");
  await newcomer.close();
}

try {
  await otherVisitors();
  const page = await open(url);
  for (const step of [morning, board, leases, receipts, services, failures]) await step(page);
  assert.deepEqual(faults, []);
} finally {
  await browser.close();
}
