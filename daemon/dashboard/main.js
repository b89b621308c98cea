// The frame around the pages, and the loop that keeps the open one up to date.

import { call, Refusal, takeToken } from "./api.js";
import { board } from "./board.js";
import { h, redraw, show } from "./dom.js";
import { follow, pause, untilVisible } from "./events.js";
import { leases } from "./leases.js";
import { morning } from "./morning.js";
import { receipts } from "./receipts.js";
import { services } from "./services.js";
import { badge, button, card, code, dim, empty, problem } from "./widgets.js";

/** @import { Schemas } from "./api.js" */
/** @import { Child } from "./dom.js" */
/** @typedef {{ status: Schemas["Status"], overview: Schemas["Overview"], rights: Schemas["Action"][] }} World */

/** Links, mail and reports change with no event. */
const POLL_MS = 2500;
const REST_MS = 150;

/** @type {Record<string, (world: World) => Promise<Child>>} */
const PAGES = { morning, board, leases, receipts, services };

const [header, main] = ["header", "main"].map((id) => /** @type {HTMLElement} */ (document.getElementById(id)));

const currentPage = () => Object.keys(PAGES).find((name) => location.hash === `#${name}`) ?? "morning";

/** @param {string | null} theme With none, the system's. */
function applyTheme(theme) {
  document.documentElement.dataset.theme = theme ?? "";
  if (theme) localStorage.setItem("theme", theme);
}

/** @param {Child} state */
function drawHeader(state) {
  const tab = (/** @type {string} */ name) => h("a", { href: `#${name}`, "aria-current": name === currentPage() && "page" }, name);
  const isDark = () => getComputedStyle(document.documentElement).getPropertyValue("--dark") === "1";
  show(header, [
    h("h1", {}, h("img", { src: "icon.svg", alt: "", width: 24, height: 24 }), "harnessd"),
    h("nav", {}, Object.keys(PAGES).map(tab)),
    h("div", { class: "tools" }, state),
    button("Light or dark", () => applyTheme(isDark() ? "light" : "dark")),
  ]);
}

/** @returns {Promise<World>} */
async function readWorld() {
  const [status, overview, { actions }] = await Promise.all([
    call("/v1/node/status", {}),
    call("/v1/spaces/overview", {}),
    call("/v1/policy/rights", {}),
  ]);
  return { status, overview, rights: actions };
}

/** @param {World} world */
async function draw(world) {
  const [name, { node, space, agent }] = [currentPage(), world.status];
  const content = await PAGES[name](world).catch(problem);
  document.title = `${space?.name ?? node.name} · harnessd`;
  drawHeader([
    dim(`${agent}@${node.name} in ${space?.name}`),
    !world.rights.includes("work.add") && badge("read-only"),
    space?.quorum ? badge("live", "good") : badge("no quorum: this may be out of date", "bad"),
  ]);
  if (name === currentPage()) show(main, h("div", { class: "page", "data-key": name }, content));
}

/** What was drawn is taken down, since nobody can tell any more whether it is true. @param {unknown} error */
function drawFailure(error) {
  const locked = card("This link does not work", empty("It may have expired. Run ", code("harnessctl ui"), " for a new one."));
  drawHeader(badge("not connected", "bad"));
  show(main, error instanceof Refusal && error.code === "denied" ? locked : problem(error));
}

takeToken();
applyTheme(localStorage.getItem("theme"));
addEventListener("hashchange", () => (takeToken() ? location.reload() : redraw()));
drawHeader(dim("Loading…"));
await new Promise((resolve) => follow(() => resolve(null)));
for (; ; await untilVisible()) {
  const isAsked = new Promise((resolve) => addEventListener("redraw", resolve, { once: true }));
  await readWorld().then(draw).catch(drawFailure);
  await Promise.all([pause(REST_MS), Promise.race([isAsked, pause(POLL_MS)])]);
}
