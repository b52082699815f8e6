// A way to the server, or to one session, that outlives its links: it connects, attaches and subscribes again.

import { ConnectError, describe, FatalError, JacklineError, ServerError } from "./errors.js";
import { VERSION } from "./frames.js";
import { CONTROL, Link } from "./link.js";
import { Replica } from "./replica.js";
import { Subscriptions } from "./subscriptions.js";
import { after, Backoff } from "./waiting.js";
import { Source } from "./watch.js";

/**
 * @typedef {{principal: string, role: "operator" | "viewer" | "member", sessionId: string | null, expiresAt: number | null}} Access
 * @typedef {() => string | Promise<string>} TokenSource
 * @typedef {{status: "connecting" | "connected" | "reconnecting" | "closed", reason: string | null, code?: string}} ConnectionState
 */

/**
 * What all the links of one client share. Times are in milliseconds.
 * @typedef {object} Context
 * @property {import("./websocket.js").Connector} connector
 * @property {string | TokenSource | null | undefined} token
 * @property {number} firstTryUntil until when a server that is not up yet is tried again
 * @property {import("./tool-server.js").Workload} workload
 * @property {number} reconnectTimeout
 * @property {number} heartbeat
 * @property {string} serverId
 * @property {Access | null} access
 * @property {Set<string>} services
 * @property {Set<Channel>} channels the ones that have started and not ended
 * @property {import("./evidence.js").EvidenceLog} evidence
 * @property {boolean} closed
 */

export const MANAGEMENT = "pi.session-management";
export const DIRECTORY = "pi.session-directory";
export const SESSIONS = "jackline.sessions";
export const AGENT = "jackline.agent";
export const TRANSCRIPT = "jackline.transcript";
export const TOOLS = "jackline.tools";
export const TOOL_CALLS = "jackline.tool-calls";
const GREETING_TIMEOUT = 10_000;

/**
 * That service came together with other features, so it tells whether a server has those too.
 * @param {Context} context @param {string} feature
 */
export function requireToolService({ services }, feature) {
  if (!services.has(TOOLS)) throw new JacklineError(`this server is too old for ${feature}: upgrade it to Jackline 0.2.0 or later`);
}

/** What tells a session from an earlier one with its id. Pi's server offers only its time. @param {any} session */
export const incarnationOf = (session) => String(session.incarnation ?? session.createdAt);

export class Channel {
  state = new Source(/** @type {ConnectionState} */ ({ status: "connecting", reason: null }));
  bell = this.state.bell;
  /** Each handle's own copy of `state`, which ends with the handle. @type {Set<Source<ConnectionState>>} */
  views = new Set();
  subscriptions = new Subscriptions(() => this.#askForRepair(), this.note.bind(this));
  /** Set while calls can go out. @type {import("./subscriptions.js").Route | null} */
  route = null;
  /** @type {Error | null} */
  #failure = null;
  /** @type {Link | null} */
  #link = null;
  /** @type {string | null} */
  #attachmentId = null;
  #needsRepair = false;
  #backoff = new Backoff();
  #context;
  #known;

  /** @param {Context} context @param {string | null} sessionId @param {string | null} incarnation */
  constructor(context, sessionId = null, incarnation = null) {
    this.sessionId = sessionId;
    this.#context = context;
    this.incarnation = incarnation;
    this.#known = incarnation !== null; // the session is known to have existed
  }

  start() {
    if (this.#context.closed) this.close(new FatalError("closed", "the client was closed"));
    if (this.#failure || this.#context.channels.has(this)) return;
    this.#context.channels.add(this);
    this.#run();
  }

  /** The route for a call, if there is one now. Throws if there never will be. */
  usable() {
    this.start();
    if (this.#failure) throw this.#failure;
    return this.route;
  }

  /** @param {Error & {code?: string}} failure */
  close(failure) {
    if (this.#failure) return;
    this.#failure = failure;
    this.#context.channels.delete(this);
    this.#link?.close(failure.message);
    this.subscriptions.end(failure.code === "closed" ? null : failure);
    this.#become({ status: "closed", reason: failure.message, code: failure.code });
  }

  /** Add a record to the client's evidence. @param {string} kind @param {Record<string, any>} details */
  note(kind, details) {
    this.#context.evidence.note(this.sessionId, kind, details);
  }

  /** @param {ConnectionState} state */
  #become(state) {
    for (const source of [this.state, ...this.views]) {
      source.set(state);
      if (state.status === "closed") source.end(null);
    }
  }

  async #run() {
    while (!this.#failure) {
      const link = await this.#connect();
      if (link.serverId) this.note("closed", { reason: link.closeReason, attachmentId: this.#attachmentId });
      else this.note("connect_failed", { reason: link.closeReason });
      if (link.refusal === "version") {
        const advice = `the server does not speak protocol version ${VERSION}: upgrade the older side`;
        this.close(new FatalError("wrong_version", advice));
      }
      const lastTry = this.#context.serverId ? Infinity : this.#context.firstTryUntil;
      if (performance.now() >= lastTry) this.close(new ConnectError(`cannot connect: ${link.closeReason}`));
      await this.bell.until(() => this.#failure, Math.min(this.#backoff.next(), lastTry));
    }
  }

  /** Make one link and use it for as long as it lasts. */
  async #connect() {
    /** @type {Link} */
    const link = new Link(
      this.#context.heartbeat,
      (message) => this.#onPush(message),
      () => (link.closeReason ? this.#suspend(link.closeReason) : this.bell.ring()),
    );
    this.#link = link;
    this.#attachmentId = null;
    const source = this.#context.token;
    const token = typeof source === "function" ? await this.#askForToken(source, link) : source;
    if (link.closeReason) return link;
    const timer = after(() => link.close("the server did not answer"), GREETING_TIMEOUT);
    try {
      link.open(this.#context.connector);
      await this.bell.until(() => link.serverId || link.closeReason);
      if (link.serverId) await this.#identify(link, token);
      clearTimeout(timer);
      link.checkPulse();
      await this.#keepUp(link);
    } catch (error) {
      clearTimeout(timer);
      const failure = this.#finalFailure(error);
      if (failure) this.close(failure);
      link.close(describe(error));
    }
    return link;
  }

  /** Closes the link if no token comes in time. @param {TokenSource} source @param {Link} link */
  async #askForToken(source, link) {
    let token = "";
    const ask = async () => {
      const given = await source();
      if (typeof given === "string" && given) token = given;
      else link.close("the token's function gave no token");
      this.bell.ring();
    };
    // The error's text may hold a secret.
    ask().catch((error) => link.close(`the token's function failed with ${error?.name ?? typeof error}`));
    const deadline = performance.now() + this.#context.reconnectTimeout;
    if (!(await this.bell.until(() => token || link.closeReason, deadline))) link.close("the token's function did not answer");
    return token;
  }

  /** The failure to end with, unless another try may help. @param {unknown} error */
  #finalFailure(error) {
    if (error instanceof FatalError) return error;
    if (!(error instanceof ServerError)) return null;
    if (error.code === "unauthorized") return new FatalError("unauthorized", error.message);
    if (this.#known) return error.code === "session_not_found" ? this.#removed() : null;
    return this.sessionId !== null && error.code !== "server_draining" ? error : null;
  }

  /** @param {Link} link @param {string | null} [token] */
  async #identify(link, token) {
    const context = this.#context;
    if (context.serverId && context.serverId !== link.serverId) {
      const advice = `server ${link.serverId} now answers in place of ${context.serverId}: connect anew`;
      throw new FatalError("wrong_server", advice);
    }
    if (token) context.access = await link.ask("jackline.access", "authenticate", token);
    if (this.sessionId === null) {
      /** @type {{serviceId: string}[]} */
      const catalogue = await link.ask(CONTROL, "catalogue");
      context.services = new Set(catalogue.map((entry) => entry.serviceId));
    }
    context.serverId = link.serverId;
    this.note("connected", { serverId: link.serverId });
  }

  /** Restore the attachment and the subscriptions, now and whenever one of them is lost. @param {Link} link */
  async #keepUp(link) {
    const repairs = new Backoff();
    while (!link.closeReason) {
      this.#needsRepair = false;
      if (!this.route) {
        const attachmentId = this.sessionId === null ? null : await this.#attach(link, this.sessionId);
        if (link.closeReason) return;
        const { serverId } = link;
        if (this.sessionId === null) this.route = { link, target: { serverId } };
        else if (attachmentId && attachmentId === this.#attachmentId) {
          this.route = { link, target: { serverId, sessionId: this.sessionId, attachmentId } };
        }
      }
      if (this.route) {
        if (this.state.value.status !== "connected") this.#become({ status: "connected", reason: null });
        this.subscriptions.resume(this.route);
        this.#backoff.working();
        repairs.working();
        await this.bell.until(() => this.#needsRepair || link.closeReason);
      }
      await this.bell.until(() => link.closeReason, repairs.next());
    }
  }

  /** @param {Link} link @param {string} sessionId */
  async #attach(link, sessionId) {
    await link.ask(MANAGEMENT, "attach", sessionId);
    const attachmentId = this.#attachmentId;
    // Asked after attaching: if the session is replaced in between, the attachment ends too.
    const session = await this.#lookUp(link);
    if (session && (this.incarnation ??= incarnationOf(session)) !== incarnationOf(session)) throw this.#removed();
    this.#known = true;
    return attachmentId;
  }

  /** @param {Link} link */
  async #lookUp(link) {
    if (this.#context.services.has(SESSIONS)) return link.ask(SESSIONS, "get", this.sessionId);
    if (!this.#context.services.has(DIRECTORY)) return null;
    const id = `s${link.newId()}`;
    const snapshot = await link.ask(CONTROL, "subscribe", id, DIRECTORY, "singleton");
    await link.ask(CONTROL, "unsubscribe", id);
    const directory = new Replica(DIRECTORY, false, snapshot).instances.get(null)?.members.get("state")?.state.value;
    return directory?.sessions.find((/** @type {any} */ session) => session.sessionId === this.sessionId);
  }

  #removed() {
    return new FatalError("session_removed", `session ${this.sessionId} was removed`);
  }

  /** @param {any} message */
  #onPush({ type, subscriptionId, update, attachment }) {
    if (type === "service_update") return this.subscriptions.update(subscriptionId, update);
    const attachmentId = attachment && attachment.sessionId === this.sessionId ? attachment.attachmentId : null;
    if (attachmentId === this.#attachmentId) return;
    this.#attachmentId = attachmentId;
    this.note("attachment", { attachmentId });
    if (!this.route) return;
    this.#suspend("the server ended the attachment");
    this.#askForRepair();
  }

  #askForRepair() {
    this.#needsRepair = true;
    this.bell.ring();
  }

  /** @param {string} reason */
  #suspend(reason) {
    this.route = null;
    if (this.#failure) return;
    this.subscriptions.suspend();
    this.#become({ status: this.state.value.status === "connecting" ? "connecting" : "reconnecting", reason });
  }
}
