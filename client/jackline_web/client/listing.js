// The list of sessions: read in pages, or followed as it changes.

import { refuseOthers } from "./arguments.js";
import { isPassing } from "./calls.js";
import { requireToolService, SESSIONS } from "./channel.js";
import { FatalError } from "./errors.js";
import { Backoff } from "./waiting.js";
import { Source, Watch } from "./watch.js";

/**
 * @import {Handles} from "./handles.js"
 * @import {Labels, SessionInfo} from "./values.js"
 */

/**
 * @typedef {object} SessionFilter
 * @property {number} [limit]
 * @property {Labels} [labels] Only the sessions that have all of these.
 * @property {"idle" | "running" | "waiting" | "failed"} [status]
 */

const PAGE = 1000;

/** @param {Handles} handles @param {SessionFilter} filter */
export function checkFilter({ context }, { limit: _, labels, status, ...others }) {
  refuseOthers(others, "limit, labels or status");
  if (labels || status) requireToolService(context, "a filtered list of sessions");
}

/** @param {Handles} handles @param {SessionFilter} filter @returns {Promise<SessionInfo[]>} */
export async function readAll({ calls, control }, { limit = Infinity, labels, status }) {
  const found = [];
  for (let cursor; cursor !== null && found.length < limit; ) {
    /** @type {object} */
    const query = { cursor, limit: Math.min(PAGE, limit - found.length), labels, status };
    const page = await calls.read(control, { serviceId: SESSIONS, member: "list", args: [query] });
    found.push(...page.sessions);
    cursor = page.cursor ?? null;
  }
  return found;
}

/**
 * Each step is one call, which the server answers once the list differs from the version `after`.
 * @param {Handles} handles @param {SessionFilter} filter @returns {Promise<Watch<SessionInfo[]>>}
 */
export async function watchList({ calls, control }, { limit = PAGE, labels, status }) {
  const query = { limit, labels: labels && { ...labels }, status };
  /** @param {string} [after] */
  const call = (after) => ({ serviceId: SESSIONS, member: "watch", args: [{ ...query, after }] });
  let { sessions, version } = await calls.read(control, call());
  const [source, aborter, backoff] = [new Source(sessions), new AbortController(), new Backoff()];
  const { signal } = aborter;

  async function step() {
    try {
      const page = await calls.call(control, call(source.stale ? undefined : version), { change: false, signal });
      source.set(page.version === version ? source.value : page.sessions);
      version = page.version;
      backoff.working();
    } catch (error) {
      source.set(source.value, true);
      if (!isPassing(error)) throw error;
      await control.bell.until(() => control.state.ended, backoff.next(), signal);
    }
  }

  async function follow() {
    for (;;) await step();
  }

  follow().catch((error) => {
    const wasClosed = signal.aborted || (error instanceof FatalError && error.code === "closed");
    source.end(wasClosed ? null : error);
  });
  return new Watch(source, () => aborter.abort());
}
