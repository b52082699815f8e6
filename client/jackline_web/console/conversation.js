// The conversation view of a session: its journal, what is under way, and the composer.

import { Controls } from "./controls.js";
import { h, setText } from "./dom.js";
import { Journal } from "./journal.js";
import { Scroller } from "./scroller.js";

/** @import {State} from "./types.js" */
/** @import {ViewContext} from "./session-page.js" */

export class Conversation {
  #empty = h("div", { class: "empty" }, h("h2", {}, "Nothing here yet"), h("p", {}, "A run goes on after you close this page."));
  #activity = h("div", { class: "activity" });
  #controls;
  #scroller;
  /** @type {Journal} */
  #journal;

  /** @param {ViewContext} context */
  constructor(context) {
    const scroller = (this.#scroller = new Scroller(() => this.#journal.loadOlder(), context.signal));
    this.#journal = new Journal(context, (change) => scroller.keepingPlace(change));
    this.#controls = new Controls(context, () => scroller.toEnd());
    scroller.content.append(this.#empty, this.#journal.element, this.#activity, ...this.#controls.rows);
    this.element = h("div", { class: "view" }, scroller.element, this.#controls.footer);
  }

  focus() {
    this.#controls.focus();
  }

  /** @param {State} state @param {boolean} stale */
  show(state, stale) {
    this.#empty.hidden = state.entries.some(({ type }) => type !== "config");
    this.#journal.show(state, this.#scroller.following);
    this.#controls.show(state, stale);
    setText(this.#activity, stale ? "" : activity(state));
  }
}

/** @param {State} state */
function activity({ status, run, partial, tools }) {
  if (run?.retry) return `Trying again, after attempt ${run.retry.attempt}. ${run.retry.error}`;
  if (status !== "running" || partial?.text || tools.length) return "";
  if (partial?.thinking) return `Thinking: …${partial.thinking.slice(-200)}`;
  if (run?.kind === "undo") return "Undoing…";
  return run?.kind === "compact" ? "Summarising the context…" : "Working…";
}
