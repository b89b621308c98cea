// A full board, on a node whose clock was moved 40 days ahead while it worked.
import assert from "node:assert/strict";

import { button, dialog, region, shows, turnTo, visit } from "./browser.mjs";

/** @import { Page } from "playwright-core" */

/** @param {Page} page */
async function figuresAreWhole(page) {
  await shows(page.locator("main"), "2 finished in 24 hours", "250 blocked");
  const finished = await region(page, "Finished").getByRole("listitem").allInnerTexts();
  assert.deepEqual(finished.map((text) => text.split(" ")[0]), ["redone", "today"]);
  assert.match(finished[1], /23 h ago/);
  await region(page, "Stuck").getByRole("link", { name: "And 240 more" }).click();
  await page.getByRole("link", { name: "Page 5" }).click();
  await shows(region(page, "Stuck"), "250 items", "item-99");
  await turnTo(page, "morning");
  await page.getByRole("link", { name: "250 blocked" }).click();
  await shows(region(page, "Board"), "250 items");

  await turnTo(page, "leases");
  await shows(region(page, "Held now"), "70 leases", "holder-69@a");
  await region(page, "Held now").getByRole("row").filter({ hasText: "holder-69@a" }).getByRole("button", { name: /^Steal/ }).waitFor();
}

/** @param {Page} page */
async function theAddressKeepsThePlace(page) {
  await turnTo(page, "board");
  const items = region(page, "Board");
  const next = items.getByRole("button", { name: "Next" });
  const isOn = (/** @type {number} */ number) => items.getByRole("link", { name: `Page ${number}`, exact: true }).and(page.locator("[aria-current]")).waitFor();
  await shows(items, "6,005 items");
  const place = await next.boundingBox();
  await next.click();
  await isOn(2);
  assert.deepEqual(await next.boundingBox(), place);
  await page.reload();
  await isOn(2);

  await items.getByRole("searchbox").fill("NEEDLE");
  await button(page, "Search").click();
  await shows(items, /^1 item$/);
  await items.getByRole("link", { name: /needle/ }).click();
  await shows(dialog(page), "Item item-4321");
  await page.reload();
  await shows(dialog(page), "Item item-4321");
  await page.goBack();
  await dialog(page).waitFor({ state: "detached" });
  await page.goBack();
  await isOn(2);
  assert.equal(await items.getByRole("searchbox").inputValue(), "");
}

/** @param {Page} page */
async function chartsCoverThirtyDays(page) {
  await turnTo(page, "services");
  await shows(region(page, "Router savings"), "3 picks on this node in 30 days");
  for (const name of ["Audit trend", "Router savings"]) {
    const points = region(page, name).locator(".series").first().locator("circle");
    await points.first().waitFor();
    const [first, middle, last, ...rest] = await points.evaluateAll((all) => all.map((point) => Number(point.getAttribute("cx"))));
    assert.deepEqual(rest, [], name);
    assert(Math.abs((middle - first) / (last - first) - 1 / 4) < 0.01, `${name} puts day 30 between days 29 and 33`);
  }
}

await visit(figuresAreWhole, theAddressKeepsThePlace, chartsCoverThirtyDays);
