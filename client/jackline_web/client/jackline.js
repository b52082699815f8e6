// A client for agent sessions that survives a broken link, and tells the truth about every request.
// Only what this file exports is public.

import { Calls } from "./calls.js";
import { Channel, DIRECTORY, incarnationOf, MANAGEMENT, SESSIONS } from "./channel.js";
import { FatalError } from "./errors.js";
import { Ledger } from "./ledger.js";
import { Session as SessionHandle } from "./session.js";
import { Watch as WatchHandle } from "./watch.js";
import { webSocketConnector } from "./websocket.js";

export {
  ConnectError,
  ConnectionLost,
  FatalError,
  JacklineError,
  NotSent,
  OutcomeUnknown,
  ServerError,
} from "./errors.js";

/**
 * @typedef {ClientHandle} Client
 * @typedef {SessionHandle} Session
 * @typedef {WatchHandle<any>} Subscription
 * @typedef {import("./channel.js").Access} Access
 * @typedef {import("./channel.js").ConnectionState} ConnectionState
 * @typedef {import("./errors.js").Receipt} Receipt
 * @typedef {import("./errors.js").UnknownRequest} UnknownRequest
 * @typedef {import("./websocket.js").Connector} Connector
 * @typedef {{sessionId: string, createdAt: number, updatedAt?: number, name?: string | null, status?: string}} SessionInfo
 */

/** @template T @typedef {WatchHandle<T>} Watch */

const PAGE = 1000;

/**
 * Connect to a server, and stay connected until `close`. A first try that fails rejects.
 * @param {string | URL | Connector} address
 * @param {object} options
 * @param {string | null} [options.token]
 * @param {"raise" | "resolve"} [options.onUnknown] With "resolve", a lost answer is settled, and sent again if safe.
 * @param {import("./ledger.js").Outbox | null} [options.outbox] A Storage that keeps unanswered changes over a reload.
 * @param {number} [options.reconnectTimeout] The seconds that a call waits for a link. It does not limit the answer.
 * @param {number} [options.heartbeat] A link is probed after this many silent seconds, and given up after as many again.
 * @returns {Promise<Client>}
 */
export async function connect(address, options = {}) {
  const { token, onUnknown = "raise", outbox, reconnectTimeout = 30, heartbeat = 15, ...others } = options;
  for (const name in others) {
    throw new TypeError(`there is no option ${name}: use token, onUnknown, outbox, reconnectTimeout or heartbeat`);
  }
  if (onUnknown !== "raise" && onUnknown !== "resolve") throw new TypeError('onUnknown is "raise" or "resolve"');
  if (!(reconnectTimeout > 0 && heartbeat > 0)) throw new RangeError("reconnectTimeout and heartbeat are seconds, above 0");
  /** @type {import("./channel.js").Context} */
  const context = {
    connector: typeof address === "function" ? address : webSocketConnector(address),
    token,
    reconnectTimeout: reconnectTimeout * 1000,
    heartbeat: heartbeat * 1000,
    serverId: "",
    access: null,
    services: new Set(),
    channels: new Set(),
    closed: false,
  };
  const ledger = new Ledger(outbox);
  const channel = new Channel(context);
  await channel.bell.until(() => channel.usable());
  return new ClientHandle(context, channel, ledger, onUnknown === "resolve");
}

class ClientHandle {
  #context;
  #channel;
  #ledger;
  #calls;

  /**
   * @param {import("./channel.js").Context} context @param {Channel} channel
   * @param {Ledger} ledger @param {boolean} resolving
   */
  constructor(context, channel, ledger, resolving) {
    this.#context = context;
    this.#channel = channel;
    this.#ledger = ledger;
    this.#calls = new Calls(context, channel, ledger, resolving);
  }

  get serverId() {
    return this.#context.serverId;
  }

  /** What the token allows, or null without one. */
  get access() {
    return this.#context.access;
  }

  /** The state of the client's own link. Each session has another. */
  get connection() {
    return new WatchHandle(this.#channel.state);
  }

  /** The changes that may or may not have happened, oldest first. */
  get unknownRequests() {
    return [...this.#ledger.unknown.values()];
  }

  /** Ask what became of a request. Any status but "unknown" takes it off the list. @param {UnknownRequest} request */
  resolve(request) {
    return this.#calls.resolve(request);
  }

  /**
   * Resolve a request, send it again under its key if it did nothing, and give its result either way.
   * @param {UnknownRequest} request
   */
  finish(request) {
    return this.#calls.finish(request);
  }

  /** Take a request off the list and out of the outbox. @param {UnknownRequest} request */
  forget(request) {
    this.#ledger.settle(request.requestId);
  }

  /** @param {{id?: string, name?: string, settings?: object} & import("./calls.js").ChangeOptions} options */
  async createSession({ id, name, settings, key, signal } = {}) {
    const plain = !this.#context.services.has(SESSIONS) && name === undefined && settings === undefined;
    const created = await this.call(plain ? MANAGEMENT : SESSIONS, "create", [{ id, name, settings }], { key, signal });
    // It attaches at its first use. A failure to attach here would pass for a failure to create.
    return new SessionHandle(this.#calls, new Channel(this.#context, created.sessionId, incarnationOf(created)));
  }

  /** Open a session that exists. @param {string} id */
  async session(id) {
    if (typeof id !== "string" || !id) throw new TypeError("a session's id is text that is not empty");
    const channel = new Channel(this.#context, id);
    const session = new SessionHandle(this.#calls, channel);
    try {
      await this.#calls.route(channel, this.#calls.deadline(), false);
    } catch (error) {
      session.close();
      throw error;
    }
    return session;
  }

  /** The server's sessions, newest first. @returns {Promise<SessionInfo[]>} */
  async sessions({ limit = Infinity } = {}) {
    if (!this.#context.services.has(SESSIONS)) {
      const directory = await this.subscribe(DIRECTORY);
      directory.close();
      return [...directory.value.sessions].reverse().slice(0, limit);
    }
    const found = [];
    for (let cursor; cursor !== null && found.length < limit; ) {
      /** @type {object} */
      const query = { cursor, limit: Math.min(PAGE, limit - found.length) };
      const page = await this.#calls.read(this.#channel, { serviceId: SESSIONS, member: "list", args: [query] });
      found.push(...page.sessions);
      cursor = page.cursor ?? null;
    }
    return found;
  }

  /**
   * Call a method of one of the server's services. It is a change unless `change: false` says that it only reads.
   * @param {string} service @param {string} member @param {any[]} args @param {import("./calls.js").CallOptions} [options]
   */
  call(service, member, args = [], options) {
    return this.#calls.call(this.#channel, { serviceId: service, member, args }, options);
  }

  /** @param {string} service @param {import("./calls.js").SubscribeOptions} [options] */
  subscribe(service, options) {
    return this.#calls.subscribe(this.#channel, service, options);
  }

  /** Close the client's link and those of its sessions. */
  close() {
    this.#context.closed = true;
    for (const channel of this.#context.channels) channel.close(new FatalError("closed", "the client was closed"));
  }
}
