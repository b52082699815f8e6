// A client for agent sessions that survives a broken link, and tells the truth about every request.
// Only what this file exports is public.

import { checkId, refuseOthers } from "./arguments.js";
import { Calls } from "./calls.js";
import { Channel, DIRECTORY, MANAGEMENT, requireToolService, SESSIONS } from "./channel.js";
import { describe, FatalError, OutcomeUnknown, ServerError } from "./errors.js";
import { EvidenceLog } from "./evidence.js";
import { Handles } from "./handles.js";
import { Ledger } from "./ledger.js";
import { checkFilter, readAll, watchList } from "./listing.js";
import { justCreated, Session as SessionHandle } from "./session.js";
import { byName, wireSettings } from "./tool.js";
import { ToolServer, Workload } from "./tool-server.js";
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
  ToolError,
} from "./errors.js";
export { tool } from "./tool.js";

/**
 * @typedef {ClientHandle} Client
 * @typedef {SessionHandle} Session
 * @typedef {WatchHandle<any>} Subscription
 * @typedef {import("./channel.js").Access} Access
 * @typedef {import("./channel.js").ConnectionState} ConnectionState
 * @typedef {import("./errors.js").Receipt} Receipt
 * @typedef {import("./errors.js").UnknownRequest} UnknownRequest
 * @typedef {import("./evidence.js").Evidence} Evidence
 * @typedef {import("./websocket.js").Connector} Connector
 * @typedef {import("./listing.js").SessionFilter} SessionFilter
 * @typedef {import("./tool.js").ToolContext} ToolContext
 * @typedef {import("./tool.js").Verification} Verification
 * @typedef {import("./values.js").Entry} Entry
 * @typedef {import("./values.js").Image} Image
 * @typedef {import("./values.js").Page} Page
 * @typedef {import("./values.js").SessionInfo} SessionInfo
 * @typedef {import("./values.js").Settings} Settings
 * @typedef {import("./values.js").Transcript} Transcript
 * @typedef {import("./values.js").Usage} Usage
 */

/** @template T @typedef {WatchHandle<T>} Watch */
/** @template [Arguments=any] @typedef {import("./tool.js").Tool<Arguments>} Tool */
/** @typedef {import("./values.js").FileChange} FileChange */
/** @template [Output=unknown] @typedef {import("./run.js").Run<Output>} Run */
/** @template [Output=unknown] @typedef {import("./values.js").RunEvent<Output>} RunEvent */
/** @template [Output=unknown] @typedef {import("./values.js").RunResult<Output>} RunResult */

/** @import {ChangeOptions} from "./calls.js" */
/** @import {Labels} from "./values.js" */

/**
 * Connect to a server, and stay connected until `close`. It rejects if the server is not there within `wait`.
 * @param {string | URL | Connector} address
 * @param {object} options
 * @param {string | import("./channel.js").TokenSource | null} [options.token] A function is asked for each new link.
 * @param {"raise" | "resolve"} [options.onUnknown] With "resolve", a lost answer is settled, and sent again if safe.
 * @param {import("./ledger.js").Outbox | null} [options.outbox] A Storage that keeps unanswered changes over a reload.
 * @param {number} [options.reconnectTimeout] The seconds that a call waits for a link. It does not limit the answer.
 * @param {number} [options.heartbeat] A link is probed after this many silent seconds, and given up after as many again.
 * @param {number} [options.wait] The seconds for which to keep trying a server that is not up yet.
 * @param {readonly Tool[]} [options.tools] This client runs them for the sessions that declare them.
 * @param {number} [options.maxConcurrentTools] How many calls of tools run here at once.
 * @returns {Promise<Client>}
 */
export async function connect(address, options = {}) {
  const {
    token,
    onUnknown = "raise",
    outbox,
    reconnectTimeout = 30,
    heartbeat = 15,
    wait = 0,
    tools = [],
    maxConcurrentTools = 16,
    ...others
  } = options;
  refuseOthers(others, "token, onUnknown, outbox, reconnectTimeout, heartbeat, wait, tools or maxConcurrentTools");
  if (onUnknown !== "raise" && onUnknown !== "resolve") throw new TypeError('onUnknown is "raise" or "resolve"');
  if (!(reconnectTimeout > 0 && heartbeat > 0)) throw new RangeError("reconnectTimeout and heartbeat are seconds, above 0");
  if (!(wait >= 0)) throw new RangeError("wait is seconds, from 0 on");
  if (!(Number.isInteger(maxConcurrentTools) && maxConcurrentTools >= 1 && maxConcurrentTools <= 1000)) {
    throw new RangeError("maxConcurrentTools is a whole number from 1 to 1000");
  }
  const served = byName(tools);
  /** @type {import("./channel.js").Context} */
  const context = {
    connector: typeof address === "function" ? address : webSocketConnector(address),
    token,
    reconnectTimeout: reconnectTimeout * 1000,
    heartbeat: heartbeat * 1000,
    firstTryUntil: performance.now() + wait * 1000,
    workload: new Workload(maxConcurrentTools),
    serverId: "",
    access: null,
    services: new Set(),
    channels: new Set(),
    evidence: new EvidenceLog(),
    closed: false,
  };
  const ledger = new Ledger(outbox);
  const channel = new Channel(context);
  await channel.bell.until(() => channel.usable());
  const handles = new Handles(context, channel, new Calls(context, channel, ledger, onUnknown === "resolve"));
  const client = new ClientHandle(handles, ledger);
  try {
    if (served.size) new ToolServer(handles, served).serve().catch(logEndOfServing);
  } catch (error) {
    client.close();
    throw error;
  }
  return client;
}

/** @param {unknown} error */
const logEndOfServing = (error) => console.error(`jackline: this client no longer serves tools: ${describe(error)}`);

class ClientHandle {
  #context;
  #channel;
  #ledger;
  #calls;
  #handles;

  /** @param {Handles} handles @param {Ledger} ledger */
  constructor(handles, ledger) {
    this.#context = handles.context;
    this.#channel = handles.control;
    this.#ledger = ledger;
    this.#calls = handles.calls;
    this.#handles = handles;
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

  /** The latest 1,000 records of what happened on the client's links and its sessions', oldest first. @returns {Evidence[]} */
  get evidence() {
    return [...this.#context.evidence.records];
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

  /** @param {{id?: string, name?: string, labels?: Labels, settings?: Settings} & ChangeOptions} options */
  async createSession({ id, name, labels, settings, key, signal } = {}) {
    if (labels) requireToolService(this.#context, "labels");
    const plain = !this.#context.services.has(SESSIONS) && name === undefined && settings === undefined;
    const args = [{ id, name, labels, settings: wireSettings(settings) }];
    return justCreated(this.#handles, await this.call(plain ? MANAGEMENT : SESSIONS, "create", args, { key, signal }));
  }

  /**
   * Open a session that exists. With `create`, a missing one is made as by `createSession`, and one that exists keeps
   * what it has. Any number of programs may do this at once, and its outcome is never unknown.
   * @param {string} id @param {{create?: boolean, name?: string, labels?: Labels, settings?: Settings}} options
   */
  async session(id, { create = false, name, labels, settings, ...others } = {}) {
    checkId(id, "session");
    refuseOthers(others, "create, name, labels or settings");
    if (!create && (name ?? labels ?? settings) !== undefined) {
      throw new TypeError("name, labels and settings can be given only with create: true");
    }
    for (;;) {
      try {
        return new SessionHandle(this.#handles, await this.#handles.open(id));
      } catch (error) {
        if (!create || !hasCode(error, "session_not_found", "session_removed")) throw error;
      }
      try {
        return await this.createSession({ id, name, labels, settings });
      } catch (error) {
        if (error instanceof OutcomeUnknown) this.forget(error.request); // opening the session tells
        else if (!hasCode(error, "session_exists")) throw error;
      }
    }
  }

  /** The server's sessions, newest first. @param {SessionFilter} filter @returns {Promise<SessionInfo[]>} */
  async sessions(filter = {}) {
    checkFilter(this.#handles, filter);
    if (this.#context.services.has(SESSIONS)) return readAll(this.#handles, filter);
    const directory = await this.subscribe(DIRECTORY);
    directory.close();
    return [...directory.value.sessions].reverse().slice(0, filter.limit);
  }

  /** Follow the first 1,000 of what `sessions` gives, or fewer with `limit`. @param {SessionFilter} filter */
  async watchSessions(filter = {}) {
    checkFilter(this.#handles, filter);
    requireToolService(this.#context, "watching the list of sessions");
    return watchList(this.#handles, filter);
  }

  /** Replace all of a session's labels. @param {string} id @param {Labels} labels @param {ChangeOptions} [options] */
  async labelSession(id, labels, options) {
    requireToolService(this.#context, "labels");
    await this.call(SESSIONS, "label", [id, labels], options);
  }

  /** Set the name that lists show. @param {string} id @param {string} name @param {ChangeOptions} [options] */
  async renameSession(id, name, options) {
    await this.call(SESSIONS, "rename", [id, name], options);
  }

  /** Delete a session and its history. @param {string} id @param {ChangeOptions} [options] */
  async removeSession(id, options) {
    await this.call(MANAGEMENT, "remove", [id], options);
  }

  /**
   * Call a method of one of the server's services. It is a change unless `change: false` says that it only reads.
   * @param {string} service @param {string} member @param {any[]} args @param {import("./calls.js").CallOptions} [options]
   */
  call(service, member, args = [], options) {
    return this.#calls.call(this.#channel, { serviceId: service, member, args }, options);
  }

  /** @param {string} service @param {import("./calls.js").SubscribeOptions} [options] */
  async subscribe(service, options) {
    const follower = await this.#calls.follow(this.#channel, service, options);
    return new WatchHandle(follower, () => this.#channel.subscriptions.remove(follower));
  }

  /** Close the client's link and those of its sessions, and abort the signals of the tools that run. */
  close() {
    this.#context.closed = true;
    for (const server of this.#context.workload.servers) server.stop();
    for (const channel of this.#context.channels) channel.close(new FatalError("closed", "the client was closed"));
  }
}

/** @param {unknown} error @param {string[]} codes */
const hasCode = (error, ...codes) => (error instanceof ServerError || error instanceof FatalError) && codes.includes(error.code);
