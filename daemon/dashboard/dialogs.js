// Modal dialogs. The browser keeps the focus inside one, closes it on Escape, and gives the focus back.

import { Refusal } from "./api.js";
import { obstacle } from "./connection.js";
import { h, redraw, show } from "./dom.js";
import { button, dim, problem } from "./widgets.js";

/** @import { Child } from "./dom.js" */
/** @typedef {(value: (name: string) => string, requestId: string) => Promise<string>} Act Gives the news to announce. */

const NOTICE_MS = 10_000;

/** @param {string} title @param {Child} content */
export function open(title, content) {
  const body = h("div", {}, content);
  const dialog = h("dialog", { "aria-label": title });
  dialog.addEventListener("close", () => dialog.remove());
  dialog.append(h("div", { class: "heading" }, h("h2", {}, title), button("Close", () => dialog.close())), body);
  document.body.append(dialog);
  dialog.showModal();
  return { dialog, body };
}

/** @param {string} title @param {() => Promise<Child>} load */
export async function inspect(title, load) {
  const { body } = open(title, dim("Loading…"));
  show(body, await load().catch(problem));
}

/** Asks before it acts. @param {string} title @param {string} verb @param {Child} fields @param {Act} act */
export function ask(title, verb, fields, act) {
  const { body } = open(title, form(verb, fields, act));
  /** @type {HTMLElement | null} */ (body.querySelector("input, textarea, button"))?.focus();
}

/** After a refusal it stays, with what was typed. @param {string} verb @param {Child} fields @param {Act} act */
export function form(verb, fields, act) {
  const [faults, submit] = [h("div"), h("button", { class: "primary" }, verb)];
  /** @type {{ typed: string, requestId: string, isBusy?: boolean, error?: unknown }} */
  let attempt = { typed: "", requestId: "" };
  const draw = () => {
    const fault = obstacle ?? attempt.error;
    show(faults, fault ? problem(fault) : null);
    submit.disabled = Boolean(obstacle || attempt.isBusy);
  };
  const follow = () => (element.isConnected ? draw() : removeEventListener("connection", follow));
  const onsubmit = async (/** @type {Event} */ event) => {
    event.preventDefault();
    const data = new FormData(element);
    const typed = JSON.stringify([...data]);
    attempt = { typed, requestId: typed === attempt.typed ? attempt.requestId : crypto.randomUUID(), isBusy: true };
    draw();
    try {
      announce(await act((name) => String(data.get(name) ?? "").trim(), attempt.requestId));
      document.querySelectorAll("dialog").forEach((dialog) => dialog.close());
    } catch (error) {
      // A write that may have gone through is sent again under its id, so that it takes effect once.
      const mayBeDone = error instanceof Refusal && ["outcome-unknown", "no-daemon"].includes(error.code);
      attempt = { typed: mayBeDone ? typed : "", requestId: attempt.requestId, error };
      draw();
      submit.focus();
    }
    redraw();
  };
  const element = h("form", { onsubmit }, fields, faults, submit);
  addEventListener("connection", follow);
  draw();
  return element;
}

/** @param {string} news */
function announce(news) {
  const line = h("p", {}, news);
  document.getElementById("notice")?.replaceChildren(line);
  setTimeout(() => line.remove(), NOTICE_MS);
}
