// Calls to the daemon, typed by its OpenAPI document.

/** @import { components, paths } from "openapi" */
/** @typedef {components["schemas"]} Schemas */
/** @typedef {keyof paths} Path */
/** @template {Path} P @typedef {paths[P]["post"]["requestBody"]["content"]["application/json"]} Body */
/**
 * @template {Path} P
 * @typedef {paths[P]["post"]["responses"][200]["content"] extends { "application/json": infer R } ? R : never} Reply
 */

const RECENT_MS = 5000;

export class Refusal extends Error {
  /** @param {{ code: string, message: string, hint: string }} problem */
  constructor({ code, message, hint }) {
    super(message);
    this.code = code;
    this.hint = hint;
  }
}

/** Moves a token from the address to this tab's own storage, out of the history and of any link that is copied. */
export function takeToken() {
  const token = location.hash.match(/^#token=(.+)/)?.[1];
  if (!token) return false;
  sessionStorage.setItem("token", token);
  history.replaceState(null, "", "#morning");
  return true;
}

/**
 * @template {Path} P
 * @param {P} path @param {Body<P>} body @param {{ waitMs?: number, requestId?: string }} options
 * @returns {Promise<Reply<P>>}
 */
export async function call(path, body, { waitMs = 5000, requestId = crypto.randomUUID() } = {}) {
  const headers = {
    Authorization: `Bearer ${sessionStorage.getItem("token")}`,
    "Harness-Request-Id": requestId,
    "Harness-Timeout-Ms": String(waitMs),
  };
  const signal = AbortSignal.timeout(waitMs + 10_000);
  const response = await fetch(path, { method: "POST", headers, body: JSON.stringify(body), signal }).catch(() => {
    const hint = "If it has stopped, run “harnessctl up” and then “harnessctl ui” for a new link.";
    throw new Refusal({ code: "no-daemon", message: "harnessd does not answer", hint });
  });
  const reply = await response.json();
  if (!response.ok) throw new Refusal(reply.error);
  return reply;
}

/** @type {Map<string, Promise<unknown>>} */
const answers = new Map();

/**
 * For what is slow to read or slow to change: one answer serves for a few seconds.
 * @template {Path} P @param {P} path @param {Body<P>} body @returns {Promise<Reply<P>>}
 */
export function recent(path, body, keepMs = RECENT_MS) {
  const key = path + JSON.stringify(body);
  if (!answers.has(key)) {
    answers.set(key, call(path, body));
    setTimeout(() => answers.delete(key), keepMs);
  }
  return /** @type {Promise<Reply<P>>} */ (answers.get(key));
}
