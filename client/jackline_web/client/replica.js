// A subscriber's copy of one service's states.

import { ProtocolError } from "./errors.js";
import { isIndex, State } from "./ops.js";

/** @typedef {{generation?: number, members: Map<string, {sequence: number, state: State}>}} Instance */

/** @param {string} reason */
const refusal = (reason) => new ProtocolError("schema", reason);

/** @param {unknown} value @returns {any[]} */
function listOf(value) {
  if (Array.isArray(value)) return value;
  throw refusal("a snapshot lacks its instances or members");
}

/** Built from a snapshot and fed its updates in order. After an error it is worthless: take a new snapshot. */
export class Replica {
  /** By key. A singleton's is null, and is absent while it is unavailable. @type {Map<string | null, Instance>} */
  instances = new Map();
  #service;
  #keyed;

  /** @param {string} service @param {boolean} keyed @param {unknown} snapshot */
  constructor(service, keyed, snapshot) {
    this.#service = service;
    this.#keyed = keyed;
    this.#load(snapshot);
  }

  /** @param {any} update */
  apply(update) {
    const type = update?.type;
    if (type === "state") {
      const member = this.#find(update.instance).members.get(update.member);
      if (!member) throw refusal("the update names no state of the snapshot");
      if (update.sequence !== member.sequence + 1) throw refusal(`the update does not follow ${member.sequence}`);
      member.state.apply(update.ops);
      member.sequence++;
    } else if (type === "reset") {
      this.#load(update.snapshot);
    } else if (!this.#keyed && (type === "replaced" || type === "unavailable")) {
      this.instances.clear();
      if (type === "replaced") this.#add(update.snapshot);
    } else if (this.#keyed && type === "spawned") {
      this.#add(update.instance);
    } else if (this.#keyed && type === "closed") {
      this.#find(update.instance);
      this.instances.delete(update.instance.key);
    } else {
      throw refusal("the update does not fit the service's mode");
    }
  }

  /** @param {any} snapshot */
  #load(snapshot) {
    if (snapshot?.serviceId !== this.#service || snapshot.mode !== (this.#keyed ? "keyed" : "singleton")) {
      throw refusal("the snapshot is of another service");
    }
    this.instances.clear();
    for (const instance of listOf(snapshot.instances)) this.#add(instance);
  }

  /** @param {any} instance */
  #add(instance) {
    const key = this.#keyOf(instance?.instance);
    const generation = instance?.instance?.generation;
    const held = this.instances.get(key);
    if (held && held.generation === generation) throw refusal("an instance appears twice");
    const members = new Map();
    for (const member of listOf(instance?.members)) {
      if (member?.kind === "method") continue;
      if (member?.kind !== "state" || !isIndex(member.sequence) || !listOf(member.ops).some((op) => op?.[0] === "r")) {
        throw refusal("a member is neither a method nor a state with a sequence and an `r` op");
      }
      const state = new State();
      state.apply(member.ops);
      members.set(member.name, { sequence: member.sequence, state });
    }
    this.instances.set(key, { generation, members });
  }

  /** @param {any} address */
  #find(address) {
    const instance = this.instances.get(this.#keyOf(address));
    if (!instance || instance.generation !== address?.generation) throw refusal("the update names no live instance");
    return instance;
  }

  /** @param {any} address @returns {string | null} */
  #keyOf(address) {
    if (!this.#keyed && address === undefined) return null;
    if (this.#keyed && typeof address?.key === "string" && isIndex(address.generation)) return address.key;
    throw refusal("an instance does not fit the service's mode");
  }
}
