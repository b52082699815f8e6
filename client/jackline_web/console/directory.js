// The sessions that the token can see, as the server pushes them.

import { explain } from "./format.js";
import { patiently } from "./patience.js";

/** @import {Client, Summary} from "./types.js" */

/** The most that the server lists in one watch. */
export const MOST_LISTED = 1000;

export class Directory {
  /** Those that wait come first, and then the most recently active. Null until the first list. @type {Summary[] | null} */
  sessions = null;
  problem = "";
  /** @type {Summary[]} */
  #newest = [];
  /** @type {Summary[] | null} */
  #waiting = null;
  #client;
  #signal;
  #onChange;

  /** @param {Client} client @param {AbortSignal} signal @param {() => void} onChange */
  constructor(client, signal, onChange) {
    this.#client = client;
    this.#signal = signal;
    this.#onChange = onChange;
    this.#follow({}, (newest) => {
      this.#newest = newest;
      // A session that waits is listed, however old it is.
      if (newest.length < MOST_LISTED || this.#waiting) return;
      this.#waiting = [];
      this.#follow({ status: "waiting" }, (waiting) => (this.#waiting = waiting));
    });
  }

  /** @param {{status?: "waiting"}} filter @param {(sessions: Summary[]) => void} take */
  async #follow(filter, take) {
    try {
      for await (const sessions of await patiently(() => this.#client.watchSessions(filter), this.#signal)) {
        if (this.#signal.aborted) return;
        take(/** @type {Summary[]} */ (sessions));
        const byId = new Map([...(this.#waiting ?? []), ...this.#newest].map((session) => [session.sessionId, session]));
        this.sessions = [...byId.values()].sort((a, b) => waits(b) - waits(a) || b.updatedAt - a.updatedAt);
        queueMicrotask(this.#onChange); // so that a fault in drawing does not end this loop
      }
    } catch (error) {
      this.problem = `The list has stopped following the server, so reload the page. ${explain(error)}`;
      if (!this.#signal.aborted) this.#onChange();
    }
  }
}

/** @param {Summary} session */
const waits = ({ status }) => Number(status === "waiting");
