// The changes whose outcome is not known, and the outbox that carries them over a reload.

import { describe, JacklineError, NotSent } from "./errors.js";

/**
 * @typedef {import("./errors.js").UnknownRequest} UnknownRequest
 * @typedef {{readonly length: number, key(index: number): string | null, getItem(name: string): string | null,
 *   setItem(name: string, text: string): void, removeItem(name: string): void}} Outbox A `Storage`, or its like.
 */

// One item for each request, so that pages that share a Storage never overwrite each other's.
const PREFIX = "jackline-outbox:";
const VERSION = 1;

export class Ledger {
  /** By request id, oldest first. @type {Map<string, UnknownRequest>} */
  unknown = new Map();
  #outbox;
  #position = 0;
  /** Of the stored requests, by id. @type {Map<string | null | undefined, number>} */
  #positions = new Map();

  /** @param {Outbox | null | undefined} outbox */
  constructor(outbox) {
    this.#outbox = outbox;
    if (!outbox) return;
    const names = Array.from({ length: outbox.length }, (_, index) => outbox.key(index) ?? "");
    const items = names.filter((name) => name.startsWith(PREFIX)).map((name) => parse(name, outbox.getItem(name)));
    for (const { position, request } of items.sort((a, b) => a.position - b.position)) {
      this.unknown.set(request.requestId, request);
      this.#positions.set(request.requestId, (this.#position = position));
    }
    for (const { request } of items) if (request.replaces) this.settle(request.replaces); // a reload within `finish`
  }

  /** Store a request that is about to leave. @param {UnknownRequest} request */
  intend(request) {
    const position = this.#positions.get(request.replaces) ?? ++this.#position;
    this.#positions.set(request.requestId, position);
    try {
      const item = { version: VERSION, position, request };
      this.#outbox?.setItem(PREFIX + request.requestId, JSON.stringify(item));
    } catch (error) {
      throw new NotSent(`nothing was sent, because the outbox could not be written: ${describe(error)}`);
    }
  }

  /** If a new attempt is listed, it takes this one's place, so that changes keep their order. @param {string} id */
  settleIfReplaced(id) {
    const listed = [...this.unknown.values()];
    const heir = listed.find(({ replaces }) => replaces === id);
    if (!heir) return;
    const inOrder = listed.map((request) => (request.requestId === id ? heir : request));
    this.unknown = new Map(inOrder.map((request) => [request.requestId, request]));
    this.settle(id);
  }

  /** @param {string} requestId */
  settle(requestId) {
    this.unknown.delete(requestId);
    this.#positions.delete(requestId);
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
