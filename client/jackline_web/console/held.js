// The sessions that the app has open. Closing a handle cancels what is in flight on it, so a session stays open for as
// long as a page shows it or a change to it is under way.

import { addressOf, readAddress } from "./address.js";
import { Outgoing } from "./outgoing.js";
import { patiently } from "./patience.js";
import { rightsOf } from "./rights.js";
import { Shelf } from "./shelf.js";
import { toast } from "./toast.js";

/** @import {Client, Session, Summary} from "./types.js" */

export class HeldSessions {
  /** @type {Map<string, Held>} by incarnation */
  #open = new Map();
  #client;
  #signal;

  /** @param {Client} client @param {AbortSignal} signal */
  constructor(client, signal) {
    this.#client = client;
    this.#signal = signal;
  }

  /** Waits through any outage, and holds the session until `signal` aborts. @param {string} id @param {AbortSignal} signal */
  open(id, signal) {
    return patiently(() => this.#tryToOpen(id, signal), signal);
  }

  /** @param {string} id @param {AbortSignal} signal */
  async #tryToOpen(id, signal) {
    /** @type {Summary} */
    const summary = await this.#client.call("jackline.sessions", "get", [id], { change: false, signal });
    const session = await this.#client.session(id);
    let held = this.#open.get(summary.incarnation);
    if (held || signal.aborted) session.close();
    signal.throwIfAborted();
    held ??= new Held(this.#client, session, summary, this.#signal, () => this.#open.delete(summary.incarnation));
    this.#open.set(summary.incarnation, held);
    held.during(() => new Promise((release) => signal.addEventListener("abort", release)));
    return { held, summary };
  }
}

export class Held {
  #holds = 0;
  #closing = new AbortController();
  #appSignal;

  /** @param {Client} client @param {Session} session @param {Summary} summary @param {AbortSignal} appSignal @param {() => void} onClose */
  constructor(client, session, { incarnation }, appSignal, onClose) {
    this.session = session;
    this.#appSignal = appSignal;
    this.#closing.signal.addEventListener("abort", () => {
      session.close();
      onClose();
    });
    /** A viewer writes nothing, so it has neither of these. */
    this.shelf = rightsOf(client.access).write ? new Shelf(client.serverId, session.id, incarnation) : null;
    /** @type {Outgoing | null} */
    this.outgoing = this.shelf && new Outgoing(client, this, this.shelf, this.#closing.signal);
  }

  /** @template T @param {(session: Session) => Promise<T>} work */
  async during(work) {
    this.#holds++;
    try {
      return await work(this.session);
    } finally {
      if (!--this.#holds) this.#closing.abort();
    }
  }

  /** Tells of a failure, unless the conversation in which it shows is open. @param {string} words */
  warnIfAway(words) {
    const { id, view } = readAddress();
    const inSight = id === this.session.id && (view ?? "Conversation") === "Conversation";
    if (!inSight && !this.#appSignal.aborted) toast(words, { href: addressOf(this.session.id), label: "Open its session" });
  }
}
