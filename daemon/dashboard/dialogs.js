// Modal dialogs. The browser keeps the focus inside one, closes it on Escape, and gives the focus back.

import { Refusal } from "./api.js";
import { h, redraw, show } from "./dom.js";
import { button, dim, problem } from "./widgets.js";

/** @import { Child } from "./dom.js" */

/** @param {string} title @param {Child} content */
function open(title, content) {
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

/**
 * Asks before it acts. After a refusal it stays open, with what was typed.
 * @param {string} title @param {string} verb @param {Child} fields
 * @param {(value: (name: string) => string, requestId: string) => Promise<string>} act Gives the news to announce.
 */
export function ask(title, verb, fields, act) {
  const [faults, submit] = [h("div"), h("button", { class: "primary" }, verb)];
  let attempt = { typed: "", requestId: "" };
  const onsubmit = async (/** @type {Event} */ event) => {
    event.preventDefault();
    const data = new FormData(form);
    const typed = JSON.stringify([...data]);
    if (typed !== attempt.typed) attempt = { typed, requestId: crypto.randomUUID() };
    submit.disabled = true;
    try {
      announce(await act((name) => String(data.get(name) ?? "").trim(), attempt.requestId));
      document.querySelectorAll("dialog").forEach((dialog) => dialog.close());
    } catch (error) {
      // A write that may have gone through is sent again under its id, so that it takes effect once.
      if (!(error instanceof Refusal && ["outcome-unknown", "no-daemon"].includes(error.code))) attempt.typed = "";
      show(faults, problem(error));
      submit.disabled = false;
      submit.focus();
    }
    redraw();
  };
  const form = h("form", { onsubmit }, fields, faults, submit);
  open(title, form);
  (form.querySelector("input") ?? submit).focus();
}

/** @param {string} news */
function announce(news) {
  const line = h("p", {}, news);
  document.getElementById("notice")?.replaceChildren(line);
  setTimeout(() => line.remove(), 6000);
}
