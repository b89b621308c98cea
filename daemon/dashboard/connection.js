// What the page knows of its node, and whether a write can succeed just now.

import { call, hasToken, Refusal } from "./api.js";
import { redraw } from "./dom.js";

/** @import { Schemas } from "./api.js" */
/** @typedef {{ status: Schemas["Status"], overview: Schemas["Overview"], rights: Schemas["Action"][] }} World */

/** Links, mail and reports change with no event. */
const POLL_MS = 1500;
/** Short, so that a frozen daemon is noticed within seconds. */
const PROMPTLY = { waitMs: 3000, graceMs: 1000 };

/** Null until the node has answered, and while it doesn't. @type {World | null} */
export let world = null;
/** Why nothing can be changed. @type {Refusal | null} */
export let obstacle = null;
let skewMs = 0;

/** By the node's clock, which is the one that stamps what the page shows. */
export const now = () => Date.now() + skewMs;

/** @param {Schemas["Action"]} action */
export const may = (action) => world?.rights.includes(action) ?? false;

export const myAddress = () => `${world?.status.agent}@${world?.status.node.name}`;

/** @param {number} ms */
export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** A hidden tab makes no calls, since a browser has few connections for all of a site's tabs. */
async function untilVisible() {
  while (document.hidden) {
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
}

/** Never ends. It has a loop of its own, so that a page's slow call doesn't delay the news. */
export async function watchNode() {
  for (; ; await untilVisible()) {
    try {
      const [status, overview, { actions }] = await Promise.all([
        call("/v1/node/status", {}, PROMPTLY),
        call("/v1/spaces/overview", {}, PROMPTLY),
        call("/v1/policy/rights", {}, PROMPTLY),
      ]);
      [world, obstacle] = [{ status, overview, rights: actions }, obstacleIn(status.space)];
      // The reply's own delay is no skew.
      const skew = Date.parse(overview.now) - Date.now();
      skewMs = Math.abs(skew) > PROMPTLY.waitMs + PROMPTLY.graceMs ? skew : 0;
    } catch (error) {
      [world, obstacle] = [null, explain(error)];
    }
    dispatchEvent(new Event("connection"));
    redraw();
    await pause(POLL_MS);
  }
}

/** Never ends. Redraws at each event on the board. */
export async function watchBoard() {
  for (; ; await untilVisible()) {
    try {
      const { cursor } = await call("/v1/events/list", {});
      redraw();
      await call("/v1/events/list", { cursor }, { waitMs: 20_000 });
    } catch {
      // `watchNode` fails in the same way, and says why.
      await pause(POLL_MS);
    }
  }
}

/** @param {Schemas["SpaceStatus"] | null | undefined} space */
function obstacleIn(space) {
  if (!space || space.quorum) return null;
  const cure = space.unavailable.length ? `Start harnessd on ${space.unavailable.join(" or ")}, or mend the network.` : "Wait for an election.";
  const hint = `Nothing can be changed, and what you see may be out of date. ${space.problem?.hint ?? cure}`;
  return new Refusal({ code: "read-only", message: space.problem?.message ?? "This node reaches no majority of the voters", hint });
}

/** @param {unknown} error */
function explain(error) {
  if (error instanceof Refusal && error.code !== "denied") return error;
  if (!(error instanceof Refusal)) return new Refusal({ code: "no-daemon", message: String(error), hint: "Reload the page." });
  const message = hasToken() ? "This link has expired or was revoked" : "This address is only part of a link";
  return new Refusal({ code: "no-link", message, hint: "Run “harnessctl ui” for a new one." });
}
