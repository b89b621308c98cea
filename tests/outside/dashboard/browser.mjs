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
/** @type {{ links: Record<string, string>, homes: string[], markup: string }} */
export const { links, homes, markup } = JSON.parse(readFileSync(0, "utf8"));

const PATIENCE_MS = 60_000;
const SIZES = { desk: { width: 1360, height: 860 }, phone: { width: 375, height: 740 } };

/** @param {number} node @param {string[]} words */
export const ctl = (node, ...words) =>
  JSON.parse(execFileSync("harnessctl", ["--json", "--home", homes[node], ...words], { encoding: "utf8" }));

/** @type {string[]} */
const faults = [];
// No name resolves, so the page works with nothing but its own daemon.
const args = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-gpu", "--disable-quic"];
const browser = await chromium.launch({ executablePath: process.env.CHROMIUM, args });

/** In a browser profile of its own. @param {string} address */
export async function open(address) {
  const profile = await browser.newContext({ viewport: SIZES.desk });
  profile.setDefaultTimeout(PATIENCE_MS);
  profile.on("weberror", (error) => faults.push(error.error().message));
  profile.on("console", (line) => /Content Security Policy|Trusted/.test(line.text()) && faults.push(line.text()));
  const page = await profile.newPage();
  await page.goto(address);
  return page;
}

/** @param {((page: Page) => Promise<void>)[]} steps */
export async function visit(...steps) {
  const page = await open(links.lead);
  try {
    for (const step of steps) await step(page);
    assert.deepEqual(faults, []);
  } catch (error) {
    console.error(faults, await page.locator("body").innerText());
    throw error;
  } finally {
    await browser.close();
  }
}

/** @param {Page} page @param {string} name */
export const region = (page, name) => page.getByRole("region", { name, exact: true });

/** @param {Page} page @param {string} name */
export const button = (page, name) => page.getByRole("button", { name, exact: true }).last();

/** @param {Page} page */
export const dialog = (page) => page.getByRole("dialog").last();

/** @param {Locator} place @param {(string | RegExp)[]} texts */
export async function shows(place, ...texts) {
  for (const text of texts) await place.getByText(text).locator("visible=true").first().waitFor();
}

/** Reaches it with Tab alone, and presses Enter. @param {Page} page @param {Locator} target */
export async function press(page, target) {
  for (const end = Date.now() + PATIENCE_MS; !(await target.evaluate((element) => element.matches(":focus"))); ) {
    assert(Date.now() < end, `Tab never reaches ${target}`);
    await page.keyboard.press("Tab");
  }
  await page.keyboard.press("Enter");
}

/** @param {Page} page @param {string} name */
export const use = (page, name) => press(page, button(page, name));

/** @param {Page} page @param {string} name */
export const turnTo = (page, name) => page.getByRole("navigation").getByRole("link", { name }).press("Enter");

/** Markup has stayed text, axe finds no fault in either scheme, and it all fits a phone. @param {Page} page @param {string} name */
export async function examine(page, name) {
  const save = async (/** @type {string} */ form) => {
    if (process.env.SCREENSHOTS) await page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}-${form}.png`, fullPage: true });
  };
  assert.equal(await page.locator(":is(main, dialog) :is(img, b, i)").count(), 0);
  await page.evaluate(require("axe-core").source);
  for (const colorScheme of /** @type {const} */ (["dark", "light"])) {
    await page.emulateMedia({ colorScheme });
    await save(colorScheme);
    const found = "axe.run().then(({ violations }) => violations.map(({ id, nodes }) => id + nodes[0].html))";
    assert.deepEqual(await page.evaluate(found), [], `${name} in ${colorScheme}`);
  }
  for (const size of /** @type {const} */ (["phone", "desk"])) {
    await page.setViewportSize(SIZES[size]);
    if (size === "phone") await save(size);
    const spills = (/** @type {Element[]} */ all) => all.filter((one) => one.scrollWidth > one.clientWidth + 1).map((one) => one.outerHTML.slice(0, 200));
    assert.deepEqual(await page.locator("html, dialog, .content, td").evaluateAll(spills), [], `${name} on a ${size}`);
  }
}
