// Running a program's own tools for sessions on the server.
//
// The invariant: a function starts once for each claim that the server grants, and nothing but the server's word or the
// end of serving aborts its signal. Claiming, renewing and reporting are all safe to repeat, so each is asked again
// until it is answered, through any outage. This client takes no new claim on a call for which it still owes a report.

import { isGuest } from "./access.js";
import { randomHex } from "./calls.js";
import { requireToolService, TOOL_CALLS, TOOLS } from "./channel.js";
import { FatalError, JacklineError } from "./errors.js";
import { logFailure, reportRun, reportVerification } from "./tool.js";
import { pause } from "./waiting.js";

/**
 * @import {Channel} from "./channel.js"
 * @import {Job, Tool} from "./tool.js"
 */

const LINGER = 2000; // how long a session's link is kept for its next call
const RENEW_AFTER = 20; // most calls are over by then
const ALSO_PASSING = ["outcome_unknown", "limit_exceeded"];

/** What all the tool servers of one client share. */
export class Workload {
  /** @type {Set<ToolServer>} */
  servers = new Set();
  /** The calls for which a report is owed. @type {Set<{sessionId: string, key: string}>} */
  owed = new Set();

  /** @param {number} freePlaces How many more functions may run at once. */
  constructor(freePlaces) {
    this.freePlaces = freePlaces;
  }

  /** @param {string} id */
  keysOwedTo(id) {
    return [...this.owed].filter(({ sessionId }) => sessionId === id).map(({ key }) => key);
  }
}

export class ToolServer {
  /** One for each task, since Node warns of a signal with many listeners. @type {Set<AbortController>} */
  #aborters = new Set();
  #stopped = false;
  #handles;
  #workload;
  #control;
  #tools;
  #only;

  /**
   * @param {import("./handles.js").Handles} handles @param {Map<string, Tool>} tools
   * @param {string} [only] The one session that it serves.
   */
  constructor(handles, tools, only) {
    requireToolService(handles.context, "a client's tools");
    const { access } = handles.context;
    if (access?.role === "viewer" || isGuest(access)) throw new JacklineError("a viewer's or a guest's token cannot serve tools");
    this.#handles = handles;
    this.#workload = handles.context.workload;
    this.#control = handles.control;
    this.#tools = tools;
    this.#only = only;
  }

  /** Resolves after `stop`. Rejects if the client has given up on the server, or the server refuses. */
  async serve() {
    const [control, workload, { signal }] = [this.#control, this.#workload, this.#newAborter()];
    const hasPlace = () => control.usable() && workload.freePlaces;
    workload.servers.add(this);
    try {
      for (;;) {
        await control.bell.until(hasPlace, Infinity, signal); // news that it could not act on would be kept from others
        const { sessionId } = await this.#ask(control, "next", { tools: this.#names, sessionId: this.#only }, signal);
        while (!workload.freePlaces) await control.bell.until(hasPlace, Infinity, signal);
        this.#serveOne(sessionId);
      }
    } catch (error) {
      if (!this.#stopped) throw error;
    }
  }

  stop() {
    this.#stopped = true;
    this.#workload.servers.delete(this);
    for (const aborter of this.#aborters) aborter.abort();
  }

  get #names() {
    return [...this.#tools.keys()];
  }

  #newAborter() {
    const aborter = new AbortController();
    if (this.#stopped) aborter.abort();
    this.#aborters.add(aborter);
    return aborter;
  }

  /** @param {string} sessionId */
  async #serveOne(sessionId) {
    const [session, aborter] = [this.#handles.hold(sessionId), this.#newAborter()];
    try {
      await this.#claimAndReport(session.channel, sessionId, aborter.signal);
      await pause(LINGER, aborter.signal);
    } catch (error) {
      // A JacklineError says that the session is gone, or no longer this client's to use.
      if (!this.#stopped && !(error instanceof JacklineError)) logFailure("serving a call", error);
      if (error instanceof JacklineError) session.channel.note("tool_abandoned", { reason: error.message });
    } finally {
      this.#aborters.delete(aborter);
      session.close();
    }
  }

  /** @param {Channel} channel @param {string} sessionId @param {AbortSignal} signal */
  async #claimAndReport(channel, sessionId, signal) {
    const [workload, claimId, debt] = [this.#workload, randomHex(8), { sessionId, key: "" }];
    try {
      let report;
      workload.freePlaces--;
      try {
        const claim = { claimId, tools: this.#names, busy: workload.keysOwedTo(sessionId) };
        /** @type {Job | null} */
        const job = await this.#ask(channel, "claim", claim, signal);
        // An earlier claim on the same call may have been answered after `busy` was made. This one then goes silent.
        if (!job || workload.keysOwedTo(sessionId).includes(job.key)) return;
        workload.owed.add(Object.assign(debt, { key: job.key }));
        channel.note("tool_call", { tool: job.tool, task: job.task, key: job.key });
        report = await this.#do(job, channel, sessionId, claimId);
      } finally {
        workload.freePlaces++;
        this.#control.bell.ring();
      }
      while ((await this.#ask(channel, "finish", { claimId, ...report }, signal)) === "pending") {
        await pause(RENEW_AFTER, signal);
      }
    } finally {
      workload.owed.delete(debt);
    }
  }

  /** @param {Job} job @param {Channel} channel @param {string} sessionId @param {string} claimId */
  async #do(job, channel, sessionId, claimId) {
    const tool = /** @type {Tool} */ (this.#tools.get(job.tool));
    const context = { sessionId, idempotencyKey: job.key };
    const [running, verifying, renewing] = [this.#newAborter(), this.#newAborter(), this.#newAborter()];
    this.#keepClaim(channel, claimId, running, renewing.signal);
    try {
      running.signal.throwIfAborted();
      const report = job.task === "run" ? await reportRun(tool, job, { ...context, signal: running.signal }) : {};
      return { ...report, verification: await reportVerification(tool, job, context, verifying) };
    } finally {
      renewing.abort();
      for (const aborter of [running, verifying, renewing]) this.#aborters.delete(aborter);
    }
  }

  /** @param {Channel} channel @param {string} claimId @param {AbortController} running @param {AbortSignal} signal */
  async #keepClaim(channel, claimId, running, signal) {
    try {
      do await pause(RENEW_AFTER, signal);
      while ((await this.#ask(channel, "renew", claimId, signal)) !== "stop");
      running.abort();
    } catch (error) {
      // After any other end, such as that of the token, cutting the function short would help nobody.
      if (error instanceof FatalError && error.code === "session_removed") running.abort();
    }
  }

  /** @param {Channel} channel @param {string} member @param {unknown} argument @param {AbortSignal} signal */
  #ask(channel, member, argument, signal) {
    const call = { serviceId: channel.sessionId === null ? TOOLS : TOOL_CALLS, member, args: [argument] };
    return this.#handles.calls.readPatiently(channel, call, signal, ALSO_PASSING);
  }
}
