// The answer under way. The server's state has only the end of a long one, so its beginning is kept here.

import { pause } from "../client/waiting.js";
import { h } from "./dom.js";
import { Prose } from "./prose.js";

/** @import {Formatter} from "./formatter.js" */
/** @import {Session, State} from "./types.js" */

const DRAFT_MS = 500;
const BEFORE_A_MODEL_CALL = new Set(["user", "assistant", "failed_attempt", "tool_result"]);

export class Answer {
  element = h("div", { class: "partial", "aria-busy": "true" });
  /** @type {string | null} */
  draftId = null;
  text = "";
  #codePoints = 0;
  /** @type {State["partial"]} */
  #partial = null;
  #reading = false;
  #ending = new AbortController();
  #session;
  #signal;

  /** @param {Session} session @param {Formatter} formatter @param {AbortSignal} signal */
  constructor(session, formatter, signal) {
    this.#session = session;
    this.#signal = signal;
    this.prose = new Prose(formatter);
  }

  /** @param {State} state */
  show({ partial, entries }) {
    if (!partial?.text || partial === this.#partial) return;
    if (!this.draftId) this.element.append(this.prose.element);
    this.draftId = partial.draftId;
    this.#partial = partial;
    if (this.#join(partial.text, partial.offset) || this.#reading) return;
    const after = entries.filter(({ type }) => BEFORE_A_MODEL_CALL.has(type)).at(-1)?.id ?? 0;
    this.#reading = true;
    this.#readDrafts(after, partial.runId).finally(() => (this.#reading = false));
  }

  close() {
    this.#ending.abort();
  }

  /** False if there is a gap before this text. @param {string} text @param {number} offset in code points */
  #join(text, offset) {
    if (offset > this.#codePoints) return false;
    const added = [...text].slice(this.#codePoints - offset);
    this.#codePoints += added.length;
    this.prose.grow((this.text += added.join("")));
    return true;
  }

  /** Fills a gap, as after a late start, from the drafts that are stored about once a second. @param {number} after @param {string} runId */
  async #readDrafts(after, runId) {
    const signal = AbortSignal.any([this.#signal, this.#ending.signal]);
    for (let offset = 0; this.#partial && !signal.aborted; ) {
      const page = await this.#session.history({ after, runId, whole: true, limit: 1000 }).catch(() => null);
      if (signal.aborted) return;
      const text = page?.entries.map((entry) => (entry.type === "draft" && entry.draftId === this.draftId ? entry.text : "")).join("") ?? "";
      this.#join(text, offset);
      offset += [...text].length;
      after = page?.entries.at(-1)?.id ?? after;
      if (this.#join(this.#partial.text, this.#partial.offset)) return;
      if (!page?.more) await pause(DRAFT_MS, signal).catch(() => {});
    }
  }
}
