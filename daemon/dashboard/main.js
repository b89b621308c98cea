// The frame around the pages, and the loop that keeps the open one up to date.

import { pageName } from "./address.js";
import { takeToken } from "./api.js";
import { board } from "./board.js";
import { may, myAddress, obstacle, pause, watchBoard, watchNode, world } from "./connection.js";
import { h, redraw, show } from "./dom.js";
import { drawOpenItem } from "./item.js";
import { leases } from "./leases.js";
import { morning } from "./morning.js";
import { receipts } from "./receipts.js";
import { services } from "./services.js";
import { badge, button, dim, problem } from "./widgets.js";
import { workers } from "./workers.js";

/** @import { World } from "./connection.js" */
/** @import { Child } from "./dom.js" */

const REST_MS = 150;

/** @type {Record<string, (world: World) => Promise<Child>>} */
const PAGES = { morning, board, workers, leases, receipts, services };

const [header, banner, content] = ["header", "banner", "content"].map((id) => /** @type {HTMLElement} */ (document.getElementById(id)));

const currentPage = () => Object.keys(PAGES).find((name) => name === pageName()) ?? "morning";

/** @param {string | null} theme With none, the system's. */
function applyTheme(theme) {
  document.documentElement.dataset.theme = theme ?? "";
  if (theme) localStorage.setItem("theme", theme);
}

function drawFrame() {
  const tab = (/** @type {string} */ name) => h("a", { href: `#${name}`, "aria-current": name === currentPage() && "page" }, name);
  const isDark = () => getComputedStyle(document.documentElement).getPropertyValue("--dark") === "1";
  const state = world
    ? [dim(`${myAddress()} in ${world.status.space?.name}`), obstacle ? badge("no quorum", "bad") : badge("live", "good")]
    : obstacle ? badge("not connected", "bad") : dim("Loading…");
  show(header, [
    h("h1", {}, h("img", { src: "icon.svg", alt: "", width: 24, height: 24 }), "harnessd"),
    h("nav", {}, Object.keys(PAGES).map(tab)),
    h("div", { class: "tools" }, state),
    button("Light or dark", () => applyTheme(isDark() ? "light" : "dark")),
  ]);
  show(banner, obstacle ? problem(obstacle) : world && limits());
  // What was drawn is taken down, since nobody can tell any more whether it is true.
  if (!world) show(content, null);
  else document.title = `${world.status.space?.name ?? world.status.node.name} · harnessd`;
}

function limits() {
  const note = (/** @type {string} */ text) => h("p", { class: "aside plain" }, text, " For that, run “harnessctl ui” on a node whose role is peer.");
  if (!may("work.add")) return note("This link can't change anything.");
  return !may("work.review") && note("This node's role or policy doesn't let you review or answer. A guest can't steal or pause either.");
}

async function drawPage() {
  if (!world) return;
  const [name, address] = [currentPage(), location.hash];
  const drawn = await PAGES[name](world).catch(problem);
  if (world && address === location.hash) show(content, h("div", { class: "page", "data-key": name }, drawn));
}

takeToken();
applyTheme(localStorage.getItem("theme"));
addEventListener("connection", drawFrame);
addEventListener("hashchange", () => {
  if (takeToken()) location.reload();
  drawFrame();
  redraw();
});
drawFrame();
watchNode();
watchBoard();
for (;;) {
  const isAsked = new Promise((resolve) => addEventListener("redraw", resolve, { once: true }));
  await Promise.all([drawPage(), drawOpenItem()]);
  await Promise.all([pause(REST_MS), isAsked]);
}
