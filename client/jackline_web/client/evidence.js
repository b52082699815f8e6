// A bounded record of what happened on a client's links. It never holds arguments, results, states or tokens.

/**
 * One thing that happened on a link. `time` is in seconds, on the clock of `performance.now()`.
 * @typedef {{time: number, sessionId: string | null, kind: string, details: Record<string, any>}} Evidence
 */

const KEPT = 1000;
const STREAMS_MERGED = 32;

export class EvidenceLog {
  /** Oldest first. @type {Evidence[]} */
  records = [];

  /** @param {string | null} sessionId @param {string} kind @param {Evidence["details"]} details */
  note(sessionId, kind, details) {
    const record = { time: performance.now() / 1000, sessionId, kind, details };
    if (kind === "updates") this.#merge(record);
    if (this.records.push(record) > KEPT) this.records.shift();
  }

  /** Keep a stream of updates as one range, so that it does not push everything else out. @param {Evidence} updates */
  #merge({ sessionId, details }) {
    for (let back = 1; back <= STREAMS_MERGED; back++) {
      const earlier = this.records.at(-back);
      if (earlier?.kind !== "updates") return;
      const sameStream = earlier.sessionId === sessionId && earlier.details.subscriptionId === details.subscriptionId;
      if (sameStream && earlier.details.last + 1 === details.first) {
        details.first = earlier.details.first;
        this.records.splice(-back, 1);
        return;
      }
    }
  }
}
