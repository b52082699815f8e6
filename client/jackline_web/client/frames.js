// Messages in and out of a stream of bytes.

import { decodeCbor, encodeCbor, isMap } from "./cbor.js";
import { ProtocolError } from "./errors.js";

export const VERSION = 8;
export const MAX_FRAME_LENGTH = 16 * 1024 * 1024;

/** @typedef {(value: any) => boolean} Check */

/** @type {Check} */
const anything = (value) => value !== undefined;
/** @type {Check} */
const id = (value) => typeof value === "string" && value !== "";
/** @type {Check} */
const serverId = (value) => id(value) && /^[\da-f]{8}-[\da-f]{4}-4[\da-f]{3}-[89ab][\da-f]{3}-[\da-f]{12}$/.test(value);
/** @type {(wanted: unknown) => Check} */
const is = (wanted) => (value) => value === wanted;
/** @type {(...checks: Check[]) => Check} */
const oneOf = (...checks) => (value) => checks.some((check) => check(value));

/** A map with exactly these keys. @param {Record<string, Check>} fields @returns {Check} */
function exactly(fields) {
  const checks = Object.entries(fields);
  return (value) =>
    isMap(value) && checks.every(([key, check]) => check(value[key])) && Object.keys(value).length === checks.length;
}

const error = exactly({ code: id, message: (value) => typeof value === "string" });
const sessionTarget = exactly({ serverId, sessionId: id, attachmentId: id });
const target = oneOf(exactly({ serverId }), sessionTarget);
const MESSAGES = {
  client: oneOf(
    exactly({ type: is("hello"), version: (value) => Number.isInteger(value) && value >= 0 }),
    exactly({ type: is("request"), id, target, call: anything }),
    exactly({ type: is("cancel"), id, target }),
  ),
  server: oneOf(
    exactly({ type: is("service_update"), subscriptionId: id, update: anything }),
    exactly({ type: is("response"), id, ok: is(true), result: anything }),
    exactly({ type: is("response"), id, ok: is(true) }),
    exactly({ type: is("response"), id, ok: is(false), error }),
    exactly({ type: is("attachment"), attachment: oneOf(is(null), sessionTarget) }),
    exactly({ type: is("hello"), version: is(VERSION), serverId }),
    exactly({ type: is("hello_error"), error }),
  ),
};

/** @param {"client" | "server"} sender @param {any} message */
function checked(sender, message) {
  if (MESSAGES[sender](message)) return message;
  throw new ProtocolError("schema", `it is not a valid message from a ${sender}`);
}

/** @param {number} length */
function checkedLength(length) {
  if (length <= MAX_FRAME_LENGTH) return length;
  throw new ProtocolError("length", `a frame of ${length} bytes is over the limit of ${MAX_FRAME_LENGTH}`);
}

/** @param {object} message */
export function encodeClientMessage(message) {
  const payload = encodeCbor(checked("client", message));
  const frame = new Uint8Array(4 + checkedLength(payload.length));
  new DataView(frame.buffer).setUint32(0, payload.length);
  frame.set(payload, 4);
  return frame;
}

export class MessageDecoder {
  #sender;
  #deliver;
  #header = new Uint8Array(4);
  #buffer = this.#header;
  #filled = 0;
  /** @type {unknown} */
  #failure;

  /** @param {"client" | "server"} sender @param {(message: any) => void} deliver */
  constructor(sender, deliver) {
    this.#sender = sender;
    this.#deliver = deliver;
  }

  /** Deliver each message that the chunk completes, up to a bad one. @param {Uint8Array} chunk */
  push(chunk) {
    if (this.#failure) throw this.#failure;
    try {
      for (let at = 0; ; ) {
        const part = chunk.subarray(at, at + this.#buffer.length - this.#filled);
        this.#buffer.set(part, this.#filled);
        this.#filled += part.length;
        at += part.length;
        if (this.#filled < this.#buffer.length) return;
        this.#advance();
      }
    } catch (failure) {
      throw (this.#failure = failure);
    }
  }

  /** Say that the stream is over. */
  end() {
    if (this.#filled || this.#buffer !== this.#header) {
      this.#failure ??= new ProtocolError("length", "the stream ends inside a frame");
    }
    if (this.#failure) throw this.#failure;
  }

  #advance() {
    const full = this.#buffer;
    this.#filled = 0;
    if (full === this.#header) {
      this.#buffer = new Uint8Array(checkedLength(new DataView(full.buffer).getUint32(0)));
    } else {
      this.#buffer = this.#header;
      this.#deliver(checked(this.#sender, decodeCbor(full)));
    }
  }
}
