// Following a run through the transcript and the history, as events.

import { TRANSCRIPT } from "./channel.js";
import { Narrator, NEEDED_WHOLE } from "./narrator.js";

/** @import {Entry, Page, RunResult, Transcript} from "./values.js" */

const DRAFT_INTERVAL = 1000; // the server stores drafts no more often

export class RunEvents {
  /** The version of the last state that was told in full. */
  #version = 0;
  /** Every entry up to this id has been told. */
  #entryId;
  #draftsDue = -Infinity;
  #exists = false;
  #session;
  #start;
  #narrator;
  #ask;
  #signal;

  /**
   * @param {import("./handles.js").Attached} session @param {import("./cursor.js").Cursor} start
   * @param {() => Promise<RunResult<any>>} ask Says where the run stands. @param {AbortSignal} [signal]
   */
  constructor(session, start, ask, signal) {
    this.#session = session;
    this.#start = start;
    this.#entryId = start.entryId;
    this.#narrator = new Narrator(start);
    this.#ask = ask;
    this.#signal = signal;
  }

  async *all() {
    const narrator = this.#narrator;
    for (let finished = this.#start.finished; !finished; ) {
      finished = narrator.ended;
      if (finished) narrator.finish(await this.#ask());
      else await this.#advance();
      for (const event of narrator.events.splice(0)) {
        this.#signal?.throwIfAborted();
        yield event;
      }
    }
  }

  async #advance() {
    const { version, state } = await this.#session.transcriptAfter(this.#version, this.#signal);
    if (!this.#exists && !state.entries.some((entry) => this.#isOurs(entry))) await this.#ask();
    this.#exists = true;
    if (state.lastEntry > this.#entryId && !(await this.#catchUp(state))) return;
    if (state.lastEntry < this.#start.entryId) return void (this.#version = version); // older than the cursor
    if (state.partial && this.#narrator.missesText(state) && performance.now() >= this.#draftsDue) {
      await this.#readDrafts(state.partial.draftId);
      this.#draftsDue = performance.now() + DRAFT_INTERVAL;
    }
    this.#narrator.live(state);
    this.#version = version;
  }

  /** Tell entries up to the state's last, a page at a time. False if there are more. @param {Transcript} state */
  async #catchUp(state) {
    const startsHere = state.entries.some((entry) => this.#isOurs(entry) && entry.type === "run_start");
    const hasGap = state.before !== null && state.before > this.#entryId + 1 && !startsHere;
    const page = hasGap ? await this.#history({ after: this.#entryId }) : { entries: state.entries, more: false };
    const due = page.entries.filter(({ id }) => id <= state.lastEntry);
    for (const entry of due) {
      if (entry.id <= this.#entryId || !this.#isOurs(entry)) continue;
      const isCut = entry.clipped && NEEDED_WHOLE.includes(entry.type);
      this.#narrator.entry(isCut ? await this.#read("entry", entry.id) : entry, state);
      this.#entryId = entry.id;
    }
    if (page.more && due.length === page.entries.length) return false;
    this.#entryId = state.lastEntry;
    return true;
  }

  /** The state holds only the end of a long answer. Its start is in the journal. @param {string} draftId */
  async #readDrafts(draftId) {
    for (let more = true; more; ) {
      const page = await this.#history({ after: this.#narrator.draftsAfter, whole: true });
      more = this.#narrator.drafts(draftId, page.entries) && page.more;
    }
  }

  /** @param {object} query @returns {Promise<Page>} */
  #history(query) {
    return this.#read("history", { runId: this.#start.runId, ...query });
  }

  /** @param {string} member @param {unknown} argument */
  #read(member, argument) {
    return this.#session.readPatiently({ serviceId: TRANSCRIPT, member, args: [argument] }, this.#signal);
  }

  /** @param {Entry} entry */
  #isOurs(entry) {
    return entry.runId === this.#start.runId;
  }
}
