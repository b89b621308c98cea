// Calls to the daemon, typed by its OpenAPI document.

import { redraw } from "./dom.js";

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

/**
 * Moves a token from the address to storage, out of the history and of any link that is copied.
 * A tab keeps its own, and a new tab starts with the latest.
 */
export function takeToken() {
  const given = location.hash.match(/^#token=(.+)/)?.[1];
  const token = given ?? sessionStorage.getItem("token") ?? localStorage.getItem("token");
  if (token) sessionStorage.setItem("token", token);
  if (!given) return false;
  localStorage.setItem("token", given);
  history.replaceState(null, "", "#morning");
  return true;
}

export const hasToken = () => sessionStorage.getItem("token") !== null;

/**
 * @template {Path} P
 * @param {P} path @param {Body<P>} body @param {{ waitMs?: number, graceMs?: number, requestId?: string }} options
 * @returns {Promise<Reply<P>>}
 */
export async function call(path, body, { waitMs = 5000, graceMs = 10_000, requestId = crypto.randomUUID() } = {}) {
  const headers = {
    Authorization: `Bearer ${sessionStorage.getItem("token")}`,
    "Harness-Request-Id": requestId,
    "Harness-Timeout-Ms": String(waitMs),
  };
  const signal = AbortSignal.timeout(waitMs + graceMs);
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

/** @type {Map<string, { reply?: unknown, occasion: string, staleAt: number }>} */
const kept = new Map();

/**
 * For what a page should not wait for: gives the last answer, if any, and redraws when a new one comes.
 * @template {Path} P @param {P} path @param {Body<P>} body @param {number} keepMs
 * @param {string} occasion A change in this makes it ask again at once.
 */
export function inBackground(path, body, keepMs, occasion) {
  const key = path + JSON.stringify(body);
  const last = kept.get(key);
  const isAsking = last?.staleAt === Infinity;
  if (!isAsking && (last?.occasion !== occasion || last.staleAt < Date.now())) {
    kept.set(key, { reply: last?.reply, occasion, staleAt: Infinity });
    call(path, body, { waitMs: 60_000 }).catch((error) => error).then((reply) => {
      kept.set(key, { reply, occasion, staleAt: Date.now() + (reply instanceof Error ? RECENT_MS : keepMs) });
      redraw();
    });
  }
  return /** @type {Reply<P> | Refusal | undefined} */ (last?.reply);
}
