// Follows the board's events, and keeps the latest for the timeline and for what has finished.

import { call } from "./api.js";
import { redraw } from "./dom.js";

/** @import { Schemas } from "./api.js" */

export const KEPT = 5000;

/** @type {Schemas["Event"][]} */
export let events = [];

/** @param {number} ms */
export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** A hidden tab makes no calls, since a browser has few connections for all of a site's tabs. */
export async function untilVisible() {
  while (document.hidden) {
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
}

/** Never ends. `onLoaded` is called when the past has been read, or has failed to be. @param {() => void} onLoaded */
export async function follow(onLoaded) {
  for (;;) {
    try {
      const latest = (await call("/v1/events/list", {})).cursor;
      let cursor = Math.max(0, latest - KEPT);
      for (let known = events.slice(0, 0); ; await untilVisible()) {
        if (cursor >= latest) {
          events = known;
          onLoaded();
          redraw();
        }
        const page = await call("/v1/events/list", { cursor }, { waitMs: 20_000 });
        known = [...known, ...page.events].slice(-KEPT);
        cursor = page.cursor;
      }
    } catch {
      // The page's own calls fail in the same way, and say why.
      onLoaded();
      await pause(3000);
    }
  }
}
