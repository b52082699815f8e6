// One session on a server.

import { FatalError } from "./errors.js";
import { Watch } from "./watch.js";

/**
 * @typedef {import("./calls.js").ChangeOptions} ChangeOptions
 * @typedef {ChangeOptions & {images?: {data: string, mimeType: string}[]}} InputOptions
 */

const AGENT = "jackline.agent";
const TRANSCRIPT = "jackline.transcript";

/** Half of a pair, as from a cut emoji, cannot be sent. @param {string} text */
const wellFormed = (text) => text?.replace(/\p{Surrogate}/gu, "\ufffd");

/** A session, with a link of its own until it or its client is closed. */
export class Session {
  #calls;
  #channel;

  /** @param {import("./calls.js").Calls} calls @param {import("./channel.js").Channel} channel */
  constructor(calls, channel) {
    this.#calls = calls;
    this.#channel = channel;
  }

  get id() {
    return String(this.#channel.sessionId);
  }

  /** The state of this session's link. */
  get connection() {
    this.#channel.start();
    return new Watch(this.#channel.state);
  }

  /**
   * Start a run, or queue it. The same `key` gives the same run, however often it is sent.
   * @param {string} text @param {InputOptions} options @returns {Promise<{runId: string}>}
   */
  async prompt(text, { images, key, signal } = {}) {
    return this.call(AGENT, "prompt", [{ text: wellFormed(text), images }], { key, signal });
  }

  /**
   * Add words for the model's next turn in that run.
   * @param {string} runId @param {string} text @param {InputOptions} options @returns {Promise<{inputId: string}>}
   */
  async steer(runId, text, { images, key, signal } = {}) {
    return this.call(AGENT, "steer", [{ runId, text: wellFormed(text), images }], { key, signal });
  }

  /** Stop a run, or drop it from the queue. @param {string} runId @param {ChangeOptions} [options] */
  abort(runId, options) {
    return this.call(AGENT, "abort", [runId], options);
  }

  /**
   * Answer what a run waits for.
   * @param {string} questionId @param {string} decision @param {string | null} [text] @param {ChangeOptions} [options]
   */
  async answer(questionId, decision, text, options) {
    const answer = { questionId, decision, text: typeof text === "string" ? wellFormed(text) : undefined };
    return this.call(AGENT, "answer", [answer], options);
  }

  /** Follow the status, the recent entries, the partial answer, the queue and the open questions. */
  transcript() {
    return this.subscribe(TRANSCRIPT);
  }

  /**
   * @param {{before?: number, after?: number, limit?: number, runId?: string, whole?: boolean}} query
   * @returns {Promise<{entries: any[], more: boolean}>}
   */
  history(query = {}) {
    return this.#calls.read(this.#channel, { serviceId: TRANSCRIPT, member: "history", args: [query] });
  }

  /** One entry in full. @param {number} id */
  entry(id) {
    return this.#calls.read(this.#channel, { serviceId: TRANSCRIPT, member: "entry", args: [id] });
  }

  /**
   * Call a method of one of the session's services. It is a change unless `change: false` says that it only reads.
   * @param {string} service @param {string} member @param {any[]} args @param {import("./calls.js").CallOptions} [options]
   */
  call(service, member, args = [], options) {
    return this.#calls.call(this.#channel, { serviceId: service, member, args }, options);
  }

  /** @param {string} service @param {import("./calls.js").SubscribeOptions} [options] */
  subscribe(service, options) {
    return this.#calls.subscribe(this.#channel, service, options);
  }

  /** Close the link. The session and its runs go on in the server. */
  close() {
    this.#channel.close(new FatalError("closed", "the session was closed"));
  }
}
