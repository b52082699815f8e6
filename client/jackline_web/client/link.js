// One connection, from its hello to its end. It knows which requests may have left.

import { ConnectionLost, describe, ServerError } from "./errors.js";
import { encodeClientMessage, MessageDecoder, VERSION } from "./frames.js";
import { after } from "./waiting.js";

/**
 * @typedef {{serverId: string, sessionId?: string, attachmentId?: string}} Target
 * @typedef {{serviceId: string, member: string, args: any[]}} Call
 * @typedef {{result?: any, error?: {code: string, message: string}}} Response
 * @typedef {{sent: boolean, response?: Response}} Ending
 */

export const CONTROL = "$chord.service";
const PULSE_STEPS = 4; // counted, so that a frozen tab does not pass for a silent server

/** @param {Response} response */
export function resultOf({ result, error }) {
  if (error) throw new ServerError(error.code, error.message);
  return result ?? null;
}

export class Link {
  serverId = "";
  /** @type {string | null} */
  closeReason = null;
  /** The code of the server's `hello_error`. @type {string | null} */
  refusal = null;
  /** @type {import("./websocket.js").Stream | undefined} */
  #stream;
  /** @type {Map<string, (ending: Ending) => void>} */
  #active = new Map();
  #aborter = new AbortController();
  #count = 0;
  #silentSteps = 0;
  #unsent = 0;
  /** @type {ReturnType<typeof after> | undefined} */
  #pulse;
  #heartbeat;
  #onPush;
  #onChange;

  /**
   * @param {number} heartbeat
   * @param {(message: any) => void} onPush takes updates and attachments
   * @param {() => void} onChange is called when the server greets, and when the link ends
   */
  constructor(heartbeat, onPush, onChange) {
    this.#heartbeat = heartbeat;
    this.#onPush = onPush;
    this.#onChange = onChange;
  }

  /** @param {import("./websocket.js").Connector} connector */
  async open(connector) {
    const decoder = new MessageDecoder("server", (message) => this.#receive(message));
    /** @param {Uint8Array} bytes */
    const onData = (bytes) => {
      this.#silentSteps = 0;
      try {
        decoder.push(bytes);
      } catch (error) {
        this.close(`the server broke the protocol: ${describe(error)}`);
      }
    };
    try {
      this.#stream = await connector({ onData, onClose: (reason) => this.close(reason), signal: this.#aborter.signal });
      this.#write({ type: "hello", version: VERSION });
    } catch (error) {
      this.close(describe(error));
    }
  }

  /** @param {string} reason */
  close(reason) {
    if (this.closeReason) return;
    this.closeReason = reason || "the connection was closed";
    clearTimeout(this.#pulse);
    this.#aborter.abort();
    this.#onChange();
    for (const end of this.#active.values()) end({ sent: true });
    this.#active.clear();
  }

  newId() {
    return String(++this.#count);
  }

  /**
   * `onEnd` is called once, before the next message is looked at.
   * @param {Target} target @param {Call} call @param {(ending: Ending) => void} onEnd
   */
  send(target, call, onEnd = () => {}, id = this.newId()) {
    if (!this.#write({ type: "request", id, target, call })) onEnd({ sent: false });
    else if (this.closeReason) onEnd({ sent: true });
    else this.#active.set(id, onEnd);
  }

  /** @param {Target} target @param {string} id */
  cancel(target, id) {
    if (this.#active.has(id)) this.#write({ type: "cancel", id, target });
  }

  /**
   * A call to the server that belongs to this link alone.
   * @param {string} serviceId @param {string} member @param {any[]} args
   */
  async ask(serviceId, member, ...args) {
    /** @type {Ending} */
    const { response } = await new Promise((end) =>
      this.send({ serverId: this.serverId }, { serviceId, member, args }, end),
    );
    if (!response) throw new ConnectionLost(String(this.closeReason));
    return resultOf(response);
  }

  /** Probe the link from now on, whenever it falls silent. */
  checkPulse() {
    if (this.closeReason) return;
    const unsent = this.#stream?.unsent?.() ?? 0;
    if (unsent < this.#unsent) this.#silentSteps = 0; // no probe can overtake a long frame, so its progress counts
    this.#unsent = unsent;
    this.#pulse = after(() => this.checkPulse(), this.#heartbeat / PULSE_STEPS);
    const silent = this.#silentSteps++;
    if (silent === PULSE_STEPS) {
      this.send({ serverId: this.serverId }, { serviceId: CONTROL, member: "catalogue", args: [] });
    } else if (silent === 2 * PULSE_STEPS) {
      this.close(`the link is silent: a heartbeat had no answer in ${this.#heartbeat / 1000} s`);
    }
  }

  /** False if no byte of it left. @param {object} message */
  #write(message) {
    if (this.closeReason || !this.#stream) return false;
    const frame = encodeClientMessage(message);
    try {
      this.#stream.send(frame);
      return true;
    } catch (error) {
      this.close(describe(error));
      return false;
    }
  }

  /** @param {any} message */
  #receive(message) {
    if (this.closeReason) return;
    const { type } = message;
    if (this.serverId && (type === "service_update" || type === "attachment")) {
      this.#onPush(message);
    } else if (type === "response" && this.#active.has(message.id)) {
      const end = this.#active.get(message.id);
      this.#active.delete(message.id);
      end?.({ sent: true, response: message });
    } else if (type === "hello" && !this.serverId) {
      this.serverId = message.serverId;
      this.#onChange();
    } else if (type === "hello_error") {
      this.refusal = message.error.code;
      this.close(`the server ended the connection: ${message.error.message.slice(0, 500)}`);
    } else {
      this.close(`the server broke the protocol: an unexpected ${type} message`);
    }
  }
}
