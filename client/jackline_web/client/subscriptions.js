// Replicas of a service's state that follow it from link to link.

import { describe, ServerError } from "./errors.js";
import { CONTROL, resultOf } from "./link.js";
import { Replica } from "./replica.js";
import { Source } from "./watch.js";

/** @typedef {{link: import("./link.js").Link, target: import("./link.js").Target}} Route */

const PASSING = ["session_not_attached", "server_draining"];
const PERMANENT = ["service_not_allowed", "service_mode_mismatch", "forbidden"];

/** @extends {Source<any>} */
export class Follower extends Source {
  /** On the wire; new for each snapshot. @type {string | null} */
  id = null;
  /** @type {Replica | null} */
  replica = null;
  loaded = false;

  /** @param {string} service @param {string} member @param {boolean} keyed */
  constructor(service, member, keyed) {
    super(null);
    this.stale = true;
    this.service = service;
    this.member = member;
    this.keyed = keyed;
  }

  /** Returns the sequence numbers of a singleton's states, by name. @param {unknown} snapshot */
  load(snapshot) {
    const replica = new Replica(this.service, this.keyed, snapshot);
    if (replica.instances.get(null)?.members.has(this.member) === false) {
      throw new ServerError("service_member_not_found", `${this.service} has no state named ${this.member}`);
    }
    this.replica = replica;
    this.loaded = true;
    this.show(replica);
    this.bell.ring();
    return Object.fromEntries([...(replica.instances.get(null)?.members ?? [])].map(([name, { sequence }]) => [name, sequence]));
  }

  /** @param {Replica} replica */
  show({ instances }) {
    const states = [...instances].map(([key, { members }]) => [key, members.get(this.member)?.state.value ?? null]);
    if (this.keyed) this.set(Object.fromEntries(states));
    else if (states.length) this.set(states[0][1]);
    else this.set(this.value, true);
  }
}

/** The subscriptions of one channel. Nothing here waits, so a snapshot is in place before its first update. */
export class Subscriptions {
  /** @type {Set<Follower>} */
  #all = new Set();
  /** @type {Map<string, Follower>} */
  #byId = new Map();
  /** @type {Route | null} */
  #route = null;
  #askForResume;
  #note;

  /** @param {() => void} askForResume @param {(kind: string, details: Record<string, any>) => void} note adds to the evidence */
  constructor(askForResume, note) {
    this.#note = note;
    this.#askForResume = askForResume;
  }

  /** @param {Follower} follower */
  add(follower) {
    this.#all.add(follower);
    this.#request(follower);
  }

  /** @param {Follower} follower @param {Error | null} error */
  remove(follower, error = null) {
    this.#all.delete(follower);
    this.#release(follower);
    follower.end(error);
  }

  /** @param {Route} route */
  resume(route) {
    this.#route = route;
    for (const follower of this.#all) if (!follower.id) this.#request(follower);
  }

  suspend() {
    this.#route = null;
    for (const follower of this.#all) this.#release(follower);
  }

  /** @param {Error | null} error */
  end(error) {
    this.#route = null;
    for (const follower of this.#all) this.remove(follower, error);
  }

  /** @param {string} id @param {any} update */
  update(id, update) {
    const follower = this.#byId.get(id);
    if (!follower?.replica) return;
    try {
      follower.replica.apply(update);
      follower.show(follower.replica);
    } catch (error) {
      return this.#startOver(follower, error);
    }
    if (update.type === "state") this.#note("updates", { subscriptionId: id, first: update.sequence, last: update.sequence });
    else this.#note(update.type, { subscriptionId: id });
  }

  /** @param {Follower} follower */
  #request(follower) {
    if (!this.#route) return;
    const { link, target } = this.#route;
    const id = (follower.id = `s${link.newId()}`);
    this.#byId.set(id, follower);
    const args = [id, follower.service, follower.keyed ? "keyed" : "singleton"];
    link.send(target, { serviceId: CONTROL, member: "subscribe", args }, ({ response }) => {
      if (!response || follower.id !== id) return;
      try {
        const sequences = follower.load(resultOf(response));
        this.#note("snapshot", { subscriptionId: id, service: follower.service, sequences });
      } catch (error) {
        const final =
          error instanceof ServerError &&
          (follower.loaded ? PERMANENT.includes(error.code) : !PASSING.includes(error.code));
        if (final) this.remove(follower, error);
        else this.#startOver(follower, error);
      }
    });
  }

  /** @param {Follower} follower @param {unknown} error */
  #startOver(follower, error) {
    this.#note("resubscribe", { subscriptionId: follower.id, reason: error instanceof ServerError ? error.code : describe(error) });
    this.#release(follower);
    this.#askForResume();
  }

  /** @param {Follower} follower */
  #release(follower) {
    const { id } = follower;
    follower.id = follower.replica = null;
    follower.set(follower.value, true);
    if (!id) return;
    this.#byId.delete(id);
    this.#route?.link.send(this.#route.target, { serviceId: CONTROL, member: "unsubscribe", args: [id] });
  }
}
