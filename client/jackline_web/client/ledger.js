// The changes whose outcome is not known, and the outbox that carries them over a reload.

import { describe, JacklineError, NotSent } from "./errors.js";

/**
 * @typedef {import("./errors.js").UnknownRequest} UnknownRequest
 * @typedef {Pick<Storage, "length" | "key" | "getItem" | "setItem" | "removeItem">} Outbox
 */

// One item for each request, so that pages that share a Storage never overwrite each other's.
const PREFIX = "jackline-outbox:";
const VERSION = 1;

export class Ledger {
  /** By request id, oldest first. @type {Map<string, UnknownRequest>} */
  unknown = new Map();
  #outbox;
  #position = 0;

  /** @param {Outbox | null | undefined} outbox */
  constructor(outbox) {
    this.#outbox = outbox;
    if (!outbox) return;
    const names = Array.from({ length: outbox.length }, (_, index) => outbox.key(index) ?? "");
    const items = names.filter((name) => name.startsWith(PREFIX)).map((name) => parse(name, outbox.getItem(name)));
    for (const { position, request } of items.sort((a, b) => a.position - b.position)) {
      this.unknown.set(request.requestId, request);
      this.#position = position;
    }
  }

  /** Store a request that is about to leave. @param {UnknownRequest} request */
  intend(request) {
    try {
      const item = { version: VERSION, position: ++this.#position, request };
      this.#outbox?.setItem(PREFIX + request.requestId, JSON.stringify(item));
    } catch (error) {
      throw new NotSent(`nothing was sent, because the outbox could not be written: ${describe(error)}`);
    }
  }

  /** @param {string} requestId */
  settle(requestId) {
    this.unknown.delete(requestId);
    try {
      this.#outbox?.removeItem(PREFIX + requestId);
    } catch {
      // A request that is wrongly still there is just resolved again.
    }
  }
}

/** @param {string} name @param {string | null} text @returns {{position: number, request: UnknownRequest}} */
function parse(name, text) {
  let item;
  try {
    item = JSON.parse(text ?? "");
  } catch {
    // Reported below, without the text that this error quotes.
  }
  if (item?.version > VERSION) throw new JacklineError(`the outbox item ${name} is from a newer client: upgrade`);
  if (item?.version !== VERSION || PREFIX + item.request?.requestId !== name || !Array.isArray(item.request.args)) {
    throw new JacklineError(`the outbox item ${name} is damaged: remove it from the Storage`);
  }
  return item;
}
