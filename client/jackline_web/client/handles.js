// The one channel that all of a client's handles to a session share. It closes when the last is closed or dropped.

import { Channel, incarnationOf, SESSIONS, TRANSCRIPT } from "./channel.js";
import { FatalError } from "./errors.js";
import { Follower } from "./subscriptions.js";
import { Source, Watch } from "./watch.js";

/**
 * @import {CallOptions, Calls, SubscribeOptions} from "./calls.js"
 * @import {Call} from "./link.js"
 */

const closed = () => new FatalError("closed", "the session was closed");

export class Handles {
  /** By session id. @type {Map<string, Channel>} */
  #channels = new Map();
  #dropped = new FinalizationRegistry((/** @type {Hold} */ hold) => hold.release());

  /** @param {import("./channel.js").Context} context @param {Channel} control @param {Calls} calls */
  constructor(context, control, calls) {
    this.context = context;
    this.control = control;
    this.calls = calls;
  }

  /**
   * It attaches at its first use. With no `incarnation`, the channel may lead to a session that was removed.
   * @param {string} id @param {string | null} incarnation
   */
  hold(id, incarnation = null) {
    let channel = this.#channels.get(id);
    if (!channel || channel.state.ended || (incarnation !== null && incarnation !== channel.incarnation)) {
      this.#channels.set(id, (channel = new Channel(this.context, id, incarnation)));
    }
    const hold = new Hold(channel, this.#channels);
    const attached = new Attached(this.calls, hold);
    this.#dropped.register(attached, hold);
    return attached;
  }

  /** Resolves once it is attached to the session that has this id now. @param {string} id */
  async open(id) {
    const known = this.#channels.get(id);
    if (known && (await this.#isOutdated(known)) && this.#channels.get(id) === known) this.#channels.delete(id);
    const attached = this.hold(id);
    try {
      await this.calls.route(attached.channel, this.calls.deadline(), false);
    } catch (error) {
      attached.close();
      throw error;
    }
    return attached;
  }

  /** @param {Channel} channel */
  async #isOutdated({ sessionId, incarnation, state }) {
    if (incarnation === null || state.ended) return false;
    if (!this.context.services.has(SESSIONS)) return true; // a plain Pi server cannot be asked
    const found = await this.calls.read(this.control, { serviceId: SESSIONS, member: "get", args: [sessionId] });
    return incarnationOf(found) !== incarnation;
  }
}

/** All that a handle must give back. It refers to the handle only during a wait, so a dropped one can be collected. */
class Hold {
  /** @type {Set<Follower>} */
  followers = new Set();
  /** @type {Set<{attached: Attached, stop?: () => void}>} */
  waits = new Set();
  released = false;
  #channels;

  /** @param {Channel} channel @param {Map<string, Channel>} channels */
  constructor(channel, channels) {
    this.channel = channel;
    this.#channels = channels;
    this.state = new Source(channel.state.value);
    channel.views.add(this.state);
  }

  /** @param {Follower} follower */
  unfollow(follower) {
    this.followers.delete(follower);
    this.channel.subscriptions.remove(follower);
  }

  release() {
    if (this.released) return;
    this.released = true;
    const { channel, state } = this;
    const { message, code } = closed();
    for (const { stop } of this.waits) stop?.();
    for (const follower of this.followers) this.unfollow(follower);
    if (!state.ended) state.set({ status: "closed", reason: message, code });
    state.end(null);
    channel.views.delete(state);
    if (channel.views.size) return;
    channel.close(closed());
    if (this.#channels.get(String(channel.sessionId)) === channel) this.#channels.delete(String(channel.sessionId));
  }
}

/** What a session's handle, its runs and its subscriptions share. The hold lasts while any of them is in use. */
export class Attached {
  /** The one subscription of all runs, so that a dropped loop leaves nothing behind. @type {Follower | undefined} */
  #transcript;
  #calls;
  #hold;

  /** @param {Calls} calls @param {Hold} hold */
  constructor(calls, hold) {
    this.#calls = calls;
    this.#hold = hold;
    this.id = String(hold.channel.sessionId);
  }

  get channel() {
    if (this.#hold.released) throw closed();
    return this.#hold.channel;
  }

  get connection() {
    this.#hold.channel.start();
    return new Watch(this.#hold.state, () => this); // the watch keeps this handle from being collected
  }

  close() {
    this.#hold.release();
  }

  /**
   * Keeps this handle from being collected while the work lasts. `stop` is called if it is closed meanwhile.
   * @template T @param {(channel: Channel) => Promise<T>} work @param {() => void} [stop]
   */
  async during(work, stop) {
    const wait = { attached: this, stop };
    this.#hold.waits.add(wait);
    try {
      return await work(this.channel);
    } finally {
      this.#hold.waits.delete(wait);
    }
  }

  /** @param {Call} call @param {CallOptions} [options] */
  call(call, options) {
    return this.during((channel) => this.#calls.call(channel, call, options));
  }

  /** @param {Call} call */
  read(call) {
    return this.during((channel) => this.#calls.read(channel, call));
  }

  /** @param {Call} call @param {AbortSignal} [signal] */
  readPatiently(call, signal) {
    return this.during((channel) => this.#calls.readPatiently(channel, call, signal));
  }

  /** @param {string} service @param {SubscribeOptions} [options] */
  async subscribe(service, options) {
    const follower = await this.during((channel) => this.#calls.follow(channel, service, options));
    this.#hold.followers.add(follower);
    if (this.#hold.released) this.#hold.unfollow(follower);
    return new Watch(follower, () => this.#hold.unfollow(follower));
  }

  /**
   * Wait through any outage for a state of the transcript that is newer than `version`.
   * @param {number} version @param {AbortSignal} [signal]
   * @returns {Promise<{version: number, state: import("./values.js").Transcript}>}
   */
  transcriptAfter(version, signal) {
    return this.during(async (channel) => {
      channel.usable();
      if (!this.#transcript || (this.#transcript.ended && !this.#transcript.loaded)) {
        this.#hold.followers.add((this.#transcript = new Follower(TRANSCRIPT, "state", false)));
        channel.subscriptions.add(this.#transcript);
      }
      const follower = this.#transcript;
      await follower.bell.until(() => follower.ended || (follower.value && follower.version > version), Infinity, signal);
      if (follower.ended) throw follower.error ?? closed();
      return { version: follower.version, state: follower.value };
    });
  }
}
