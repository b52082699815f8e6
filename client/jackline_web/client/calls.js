// Making calls, and deciding which of the five ends each one came to.

import { identityOf } from "./access.js";
import { decodeCbor, encodeCbor } from "./cbor.js";
import { Channel } from "./channel.js";
import { ConnectionLost, describe, FatalError, NotSent, OutcomeUnknown, ServerError } from "./errors.js";
import { MAX_FRAME_LENGTH } from "./frames.js";
import { resultOf } from "./link.js";
import { Follower } from "./subscriptions.js";
import { Backoff, Bell } from "./waiting.js";

/**
 * @typedef {import("./errors.js").UnknownRequest} UnknownRequest
 * @typedef {import("./link.js").Call} Call
 * @typedef {import("./link.js").Ending} Ending
 * @typedef {import("./subscriptions.js").Route} Route
 * @typedef {{key?: string, signal?: AbortSignal}} ChangeOptions
 * @typedef {ChangeOptions & {change?: boolean}} CallOptions
 * @typedef {{member?: string, keyed?: boolean}} SubscribeOptions
 * @typedef {{channel: Channel, away: boolean, turn: Bell}} Place A change's place in line. Others pass it while away.
 */

const RECEIPTS = "jackline.receipts";
const MAX_ATTEMPTS = 8; // a request that itself breaks the link must not be sent for ever
const ENVELOPE = 2048;
const PASSING = ["server_draining", "store_unavailable"]; // refusals that say nothing of the request
const SETTLED = ["committed", "not_committed", "key_used"];

/**
 * Whether a read that failed so may succeed later. After `unauthorized`, the channel gets another token or ends.
 * @param {unknown} error @param {string[]} moreCodes
 */
export function isPassing(error, moreCodes = []) {
  if (error instanceof ServerError) return [...PASSING, "cancelled", "unauthorized", ...moreCodes].includes(error.code);
  return error instanceof ConnectionLost || error instanceof NotSent;
}

export class Calls {
  /** @type {Set<Place>} */
  #line = new Set();
  #context;
  #control;
  #ledger;
  #resolving;

  /**
   * @param {import("./channel.js").Context} context @param {Channel} control
   * @param {import("./ledger.js").Ledger} ledger @param {boolean} resolving
   */
  constructor(context, control, ledger, resolving) {
    this.#context = context;
    this.#control = control;
    this.#ledger = ledger;
    this.#resolving = resolving;
  }

  /**
   * @param {Channel} channel @param {Call} given @param {CallOptions} options @param {string | null} replaces
   * @returns {Promise<any>}
   */
  async call(channel, given, { change = true, key, signal } = {}, replaces = null) {
    const call = checkedCopy(given);
    if (!change) {
      if (key !== undefined) throw new TypeError("only a change takes a key");
      return this.#readOnce(channel, call, false, signal);
    }
    key ??= randomHex(16);
    if (typeof key !== "string" || !/^[ -~]{1,200}$/.test(key)) {
      throw new TypeError("a key is 1 to 200 printable ASCII characters");
    }
    const place = { channel, away: false, turn: new Bell() };
    this.#line.add(place);
    try {
      return await this.#change(place, call, key, replaces, signal);
    } finally {
      this.#line.delete(place);
      this.#first(channel)?.turn.ring();
    }
  }

  /** A read that is asked again when its link breaks. @param {Channel} channel @param {Call} given */
  async read(channel, given) {
    const call = checkedCopy(given);
    for (let attempt = 1; ; attempt++) {
      try {
        return await this.#readOnce(channel, call, attempt > 1);
      } catch (error) {
        if (!(error instanceof ConnectionLost) || attempt === MAX_ATTEMPTS) throw error;
        await this.route(channel, this.deadline(), true);
      }
    }
  }

  /**
   * A read that outlasts any outage.
   * @param {Channel} channel @param {Call} given @param {AbortSignal} [signal]
   * @param {string[]} [alsoPassing] More codes of refusals after which to ask again.
   */
  async readPatiently(channel, given, signal, alsoPassing) {
    const call = checkedCopy(given);
    for (const backoff = new Backoff(); ; ) {
      await channel.bell.until(() => channel.usable(), Infinity, signal);
      try {
        return await this.#readOnce(channel, call, false, signal);
      } catch (error) {
        if (!isPassing(error, alsoPassing)) throw error;
        await channel.bell.until(() => channel.state.ended, backoff.next(), signal);
      }
    }
  }

  /**
   * Resolves with the first value. The caller must remove the follower from the channel's subscriptions in the end.
   * @param {Channel} channel @param {string} service @param {SubscribeOptions} options
   */
  async follow(channel, service, { member = "state", keyed = false } = {}) {
    checkedCopy({ serviceId: service, member, args: [] });
    await this.route(channel, this.deadline(), false);
    channel.usable();
    const follower = new Follower(service, member, keyed);
    channel.subscriptions.add(follower);
    while (!(await follower.bell.until(() => follower.loaded || follower.ended, this.deadline()))) {
      if (follower.id) continue; // the server is just slow to answer
      channel.subscriptions.remove(follower);
      throw new ConnectionLost(`no usable snapshot of ${service} came in ${this.#context.reconnectTimeout / 1000} s`);
    }
    if (!follower.loaded) throw follower.error ?? new FatalError("closed", String(channel.state.value.reason));
    return follower;
  }

  /** @param {UnknownRequest} request */
  async resolve(request) {
    const receipt = await this.#askForReceipt(request);
    if (SETTLED.includes(receipt.status)) this.#ledger.settle(request.requestId);
    return receipt;
  }

  /**
   * The request stays in the outbox until a new attempt has taken its place, so no reload here loses it.
   * @param {UnknownRequest} request
   */
  async finish(request) {
    const receipt = await this.#askForReceipt(request);
    if (!SETTLED.includes(receipt.status)) throw this.#lost(request);
    try {
      const result = receipt.status === "committed" ? committedResult(receipt) : await this.#sendAgain(request);
      this.#ledger.settle(request.requestId);
      return result;
    } catch (error) {
      const removed = error instanceof FatalError && error.code === "session_removed";
      const refused = error instanceof ServerError && !PASSING.includes(error.code);
      if (removed || refused) this.#ledger.settle(request.requestId);
      else this.#ledger.settleIfReplaced(request.requestId);
      throw error;
    }
  }

  /** @param {UnknownRequest} request */
  async #sendAgain({ requestId, sessionId, incarnation, service, member, args, key }) {
    const call = { serviceId: service, member, args };
    if (sessionId === null) return this.call(this.#control, call, { key }, requestId);
    const channel = new Channel(this.#context, sessionId, incarnation);
    try {
      return await this.call(channel, call, { key }, requestId);
    } finally {
      channel.close(new FatalError("closed", "the session was closed"));
    }
  }

  /** @param {UnknownRequest} request @returns {Promise<import("./errors.js").Receipt>} */
  async #askForReceipt(request) {
    const receipt = await this.#finalReceipt(request);
    this.#context.evidence.note(request.sessionId, "resolved", { requestId: request.requestId, status: receipt.status });
    return receipt;
  }

  /** @param {UnknownRequest} request @returns {Promise<import("./errors.js").Receipt>} */
  async #finalReceipt(request) {
    if (request.serverId !== this.#context.serverId) {
      throw new FatalError("wrong_server", `the request went to server ${request.serverId}; only that one can settle it`);
    }
    // Keys belong to a principal, so another one would be told "not committed" whatever happened.
    if (request.principal !== this.#principal) {
      throw new FatalError("wrong_principal", "another principal sent the request: settle it with a token of theirs");
    }
    if (!this.#context.services.has(RECEIPTS)) return { status: "unknown" };
    const question = { serviceId: RECEIPTS, member: "resolve", args: [request.requestId] };
    for (const backoff = new Backoff(); ; ) {
      const receipt = await this.read(this.#control, question).catch((error) => {
        throw error instanceof FatalError ? error : this.#lost(request, error); // or it would read as a verdict
      });
      if (receipt.status !== "running") return receipt;
      await this.#control.bell.until(() => this.#control.state.ended, backoff.next());
    }
  }

  deadline() {
    return performance.now() + this.#context.reconnectTimeout;
  }

  /**
   * Wait for a link, and for the change's turn. `sent` says that an earlier try left, though it did nothing.
   * @param {Channel} channel @param {number} deadline @param {boolean} sent
   * @param {AbortSignal} [signal] @param {Place} [place]
   */
  async route(channel, deadline, sent, signal, place) {
    const isFirst = () => !place || this.#first(channel) === place;
    while (!place || (await place.turn.until(isFirst, deadline, signal))) {
      if (!(await channel.bell.until(() => channel.usable(), deadline, signal))) break;
      if (channel.route && isFirst()) return channel.route;
    }
    const reason = channel.state.value.reason ?? (channel.route ? "an earlier change is not settled" : "no link yet");
    const waited = `after waiting ${this.#context.reconnectTimeout / 1000} s: ${reason}`;
    throw sent ? new ConnectionLost(`nothing was done, ${waited}`) : new NotSent(`nothing was sent, ${waited}`);
  }

  get #principal() {
    return identityOf(this.#context.access);
  }

  /** @param {Channel} channel @param {Call} call @param {boolean} sent @param {AbortSignal} [signal] */
  async #readOnce(channel, call, sent, signal) {
    for (const deadline = this.deadline(); ; ) {
      const route = await this.route(channel, deadline, sent, signal);
      const ending = await exchange(channel, route, call, route.link.newId(), signal);
      sent ||= ending.sent;
      if (neverArrived(channel, route, ending)) continue;
      if (ending.response) return resultOf(ending.response);
      throw new ConnectionLost(`${call.serviceId}.${call.member} had no answer: ${route.link.closeReason}`);
    }
  }

  /**
   * @param {Place} place @param {Call} call @param {string} key @param {string | null} replaces
   * @param {AbortSignal} [signal]
   */
  async #change(place, call, key, replaces, signal) {
    for (let attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
      /** @type {UnknownRequest} */
      const request = {
        requestId: `once:${randomHex(8)}:${key}`,
        key,
        serverId: this.#context.serverId,
        principal: this.#principal,
        sessionId: place.channel.sessionId,
        incarnation: place.channel.incarnation,
        attachmentId: null,
        service: call.serviceId,
        member: call.member,
        args: call.args,
        reason: "the client stopped before it had an answer",
        replaces,
      };
      const response = await this.#attempt(place, call, request, attempt > 0, signal);
      if (response && !this.#isVague(response)) return resultOf(response);
      if (!this.#resolving) throw this.#lost(request);
      const receipt = await this.#askForReceipt(request).catch((error) => {
        throw error instanceof OutcomeUnknown ? error : this.#lost(request, error);
      });
      const holderInDoubt = receipt.status === "key_used" && response;
      if (holderInDoubt || !SETTLED.includes(receipt.status)) throw this.#lost(request);
      this.#ledger.settle(request.requestId);
      if (receipt.status === "committed") return committedResult(receipt);
    }
    throw new ConnectionLost(`none of ${MAX_ATTEMPTS} attempts took effect`);
  }

  /**
   * Send the request once. However this ends, the request is then either settled or listed as unknown.
   * @param {Place} place @param {Call} call @param {UnknownRequest} request @param {boolean} sent
   * @param {AbortSignal} [signal]
   */
  async #attempt(place, call, request, sent, signal) {
    const [{ channel }, { requestId }, ledger] = [place, request, this.#ledger];
    /** @param {string} reason */
    const list = (reason) => {
      ledger.unknown.set(requestId, Object.assign(request, { reason }));
      channel.note("unknown", { requestId, reason });
    };
    try {
      for (const deadline = this.deadline(); ; ) {
        ledger.intend(request);
        const route = await this.route(channel, deadline, sent, signal, place);
        signal?.throwIfAborted();
        request.attachmentId = route.target.attachmentId ?? null;
        place.away = true;
        this.#first(channel)?.turn.ring();
        // The callback also runs for the late answer to a caller that has gone.
        const ending = await exchange(channel, route, call, requestId, signal, ({ sent, response }) => {
          place.away = false;
          if (response) channel.note("response", { requestId, error: response.error?.code ?? null });
          if (response && this.#isVague(response)) list(`the server answered ${response.error?.code}`);
          else if (response) ledger.settle(requestId);
          else if (sent && !signal?.aborted) list(String(route.link.closeReason));
        }).catch((error) => {
          if (!signal?.aborted) throw error;
          list("its caller aborted it");
          throw this.#lost(request, error);
        });
        if (!neverArrived(channel, route, ending)) return ending.response;
        sent ||= ending.sent;
      }
    } finally {
      if (!ledger.unknown.has(requestId)) ledger.settle(requestId);
    }
  }

  /** The change whose turn it is in that channel's session. @param {Channel} channel */
  #first({ sessionId }) {
    for (const place of this.#line) if (!place.away && place.channel.sessionId === sessionId) return place;
  }

  /** @param {import("./link.js").Response} response */
  #isVague({ error }) {
    if (error?.code === "outcome_unknown") return true;
    return (error?.code === "cancelled" || error?.code === "internal_error") && !this.#context.services.has(RECEIPTS);
  }

  /** @param {UnknownRequest} request @param {unknown} [cause] */
  #lost(request, cause) {
    return new OutcomeUnknown(request, (request) => this.resolve(request), cause);
  }
}

/**
 * Send a request and wait for its end. If `signal` aborts first, ask the server to stop, and reject.
 * @param {Channel} channel @param {Route} route @param {Call} call @param {string} id @param {AbortSignal} [signal]
 * @param {(ending: Ending) => void} [onEnd] @returns {Promise<Ending>}
 */
function exchange(channel, { link, target }, call, id, signal, onEnd) {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const abort = () => {
      reject(signal?.reason);
      link.cancel(target, id);
    };
    /** @param {Ending} ending */
    const end = (ending) => {
      signal?.removeEventListener("abort", abort);
      onEnd?.(ending);
      resolve(ending);
    };
    signal?.addEventListener("abort", abort);
    channel.note("request", { requestId: id, attachmentId: target.attachmentId ?? null, call: `${call.serviceId}.${call.member}` });
    link.send(target, call, end, id);
  });
}

/** @param {import("./errors.js").Receipt} receipt */
function committedResult({ erased, result }) {
  if (erased) throw new ServerError("session_not_found", "the change was made, and its session was removed since");
  return result ?? null;
}

/**
 * It did not leave, or it was turned away because its attachment had just ended.
 * @param {Channel} channel @param {Route} route @param {Ending} ending
 */
function neverArrived(channel, route, { sent, response }) {
  return response ? response.error?.code === "session_not_attached" && channel.route !== route : !sent;
}

/** A copy, so that the caller's later edits cannot change what is sent again. @param {Call} call @returns {Call} */
function checkedCopy(call) {
  if (!Array.isArray(call.args)) throw new TypeError("the arguments are an array: put a single one in brackets");
  let bytes;
  try {
    bytes = encodeCbor([call]); // as deep as it will be in its message
  } catch (error) {
    throw new TypeError(`the arguments are not plain JSON data: ${describe(error)}`);
  }
  if (bytes.length > MAX_FRAME_LENGTH - ENVELOPE) {
    throw new RangeError(`the call has ${bytes.length} bytes, and a frame holds at most ${MAX_FRAME_LENGTH}`);
  }
  return decodeCbor(bytes)[0];
}

/** Unlike `randomUUID`, this needs no secure context. @param {number} bytes */
export function randomHex(bytes) {
  const random = crypto.getRandomValues(new Uint8Array(bytes));
  return Array.from(random, (byte) => byte.toString(16).padStart(2, "0")).join("");
}
