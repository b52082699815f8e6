// One run of the agent: following it, waiting for it, and stopping it.

import { refuseOthers } from "./arguments.js";
import { AGENT, requireToolService } from "./channel.js";
import { parseCursor } from "./cursor.js";
import { ServerError } from "./errors.js";
import { RunEvents } from "./run-events.js";
import { wellFormed } from "./text.js";

/**
 * @import {ChangeOptions} from "./calls.js"
 * @import {FileChange, Image, RunEvent, RunResult, Transcript} from "./values.js"
 */

/**
 * A run belongs to the server. It goes on whatever happens to this object, its link or its program.
 * @template [Output=unknown]
 */
export class Run {
  #session;
  #context;

  /** @param {import("./handles.js").Attached} session @param {string} runId @param {import("./channel.js").Context} context */
  constructor(session, runId, context) {
    this.#session = session;
    this.#context = context;
    /** The same as `id`. As the one own field, it lets a run stand for the server's answer `{runId}`. @readonly */
    this.runId = runId;
  }

  get id() {
    return this.runId;
  }

  /**
   * The run's events from its start, ending with `finished`. It waits through any outage.
   * With an event's `cursor` as `after`, they go on from that event, in any process.
   * @param {{after?: string | null, signal?: AbortSignal}} options @returns {AsyncGenerator<RunEvent<Output>, void>}
   */
  events({ after, signal, ...others } = {}) {
    refuseOthers(others, "after or signal");
    return new RunEvents(this.#session, parseCursor(after, this.id), () => this.#askPatiently(signal), signal).all();
  }

  /**
   * Wait, through any outage, until the run ends. Aborting `signal` ends the wait, and not the run.
   * @param {{signal?: AbortSignal}} options
   */
  async wait({ signal } = {}) {
    for (let seen = 0, askedAt; ; ) {
      const { version, state } = await this.#session.transcriptAfter(seen, signal);
      seen = version;
      if (state.lastEntry === askedAt || isUnfinished(this.id, state)) continue;
      askedAt = state.lastEntry;
      const result = await this.#askPatiently(signal);
      if (result.status === "ended") return result;
    }
  }

  /** Where the run stands now. @returns {Promise<RunResult<Output>>} */
  async status() {
    return resultOf(await this.#session.read({ serviceId: AGENT, member: "run", args: [this.id] }));
  }

  /** Stop the run, or drop it from the queue. `wait` tells how it ended. @param {ChangeOptions} [options] */
  async abort(options) {
    await this.#session.call({ serviceId: AGENT, member: "abort", args: [this.id] }, options);
  }

  /**
   * Add words for the model's next turn; `run_ended` if it is too late. Returns the id for `withdraw`.
   * @param {string} text @param {ChangeOptions & {images?: Image[]}} options @returns {Promise<string>}
   */
  async steer(text, { images, key, signal } = {}) {
    const args = [{ runId: this.id, text: wellFormed(text), images }];
    return (await this.#session.call({ serviceId: AGENT, member: "steer", args }, { key, signal })).inputId;
  }

  /**
   * The files that the run has changed so far, by path. `no_checkpoint` if that is not known.
   * @param {{diffs?: boolean}} options @returns {Promise<FileChange[]>}
   */
  async changes({ diffs = true, ...others } = {}) {
    refuseOthers(others, "diffs");
    requireToolService(this.#context, "changes and undo");
    for (const found = []; ; ) {
      const args = [{ runId: this.id, start: found.length, diffs }];
      const { changes, more } = await this.#session.read({ serviceId: AGENT, member: "changes", args });
      found.push(...changes);
      if (!more || !changes.length) return found;
    }
  }

  /**
   * Take back the run's changes to files. `undo_conflict` if one has changed since: then none is.
   * Resolves once they are restored, with the undo, which is a run that can be undone in turn.
   * @param {ChangeOptions} [options] @returns {Promise<Run>}
   */
  async undo(options) {
    requireToolService(this.#context, "changes and undo");
    const { runId } = await this.#session.call({ serviceId: AGENT, member: "undo", args: [{ runId: this.id }] }, options);
    const undo = new Run(this.#session, runId, this.#context);
    const { stopReason, error } = await undo.wait({ signal: options?.signal });
    if (stopReason !== "complete") throw new ServerError("undo_failed", error ?? `the undo ended as ${stopReason}`);
    return undo;
  }

  /** @param {AbortSignal} [signal] @returns {Promise<RunResult<Output>>} */
  async #askPatiently(signal) {
    return resultOf(await this.#session.readPatiently({ serviceId: AGENT, member: "run", args: [this.id] }, signal));
  }
}

/** An older server has no `output`. @param {any} answer */
const resultOf = (answer) => ({ ...answer, text: answer.text ?? "", output: answer.output ?? null });

/** @param {string} id @param {Transcript} state */
const isUnfinished = (id, { run, queue }) =>
  run?.runId === id || queue.some(({ runId, kind }) => runId === id && kind !== "steer");
