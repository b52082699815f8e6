// The conversation view of a session: its journal, what is under way, and the composer.

import { OutcomeUnknown } from "../client/jackline.js";
import { Composer } from "./composer.js";
import { button, fill, h, patch, setText } from "./dom.js";
import { explain, usageLine } from "./format.js";
import { Journal } from "./journal.js";
import { markdown } from "./markdown.js";
import { Outgoing } from "./outgoing.js";
import { QuestionCard } from "./question.js";
import { Scroller } from "./scroller.js";
import { settle } from "./settle.js";

/** @import {State} from "./types.js" */
/** @import {ViewContext} from "./session-page.js" */

export class Conversation {
  #empty = h("div", { class: "empty" }, h("h2", {}, "Nothing here yet"), h("p", {}, "A run goes on after you close this page."));
  #partial = h("div", { class: "prose partial" });
  #activity = h("div", { class: "activity" });
  #questions = h("div", { class: "rows", "aria-live": "polite" });
  #queue = h("div", { class: "rows" });
  #problem = h("p", { class: "outcome", role: "alert" });
  #model = h("span");
  #usage = h("span", { class: "usage" });
  /** @type {QuestionCard | null} */
  #question = null;
  /** @type {State | null} */
  #shown = null;
  /** @type {Composer | null} */
  #composer = null;
  #context;
  #scroller;
  /** @type {Journal} */
  #journal;

  /** @param {ViewContext} context */
  constructor(context) {
    const { client, session, shelf, signal } = (this.#context = context);
    const scroller = (this.#scroller = new Scroller(() => this.#journal.loadOlder(), signal));
    this.#journal = new Journal(session, (change) => scroller.keepingPlace(change));
    scroller.content.append(this.#empty, this.#journal.element, this.#partial, this.#activity, this.#questions, this.#queue);
    if (shelf) {
      const outgoing = new Outgoing(client, session, shelf, (text) => this.#composer?.insert(text), signal);
      /** @param {string} text @param {string | null} runId */
      const send = (text, runId) => {
        scroller.toEnd();
        return outgoing.send(text, runId);
      };
      this.#composer = new Composer(shelf, { send, abort: (runId) => this.#change("The stop", session.abort(runId)) }, signal);
      scroller.content.append(outgoing.element);
    }
    const input = this.#composer?.element ?? h("p", { class: "read-only" }, "Read-only: this token can watch, but not act.");
    const facts = h("div", { class: "facts" }, this.#model, this.#usage);
    this.element = h("div", { class: "view" }, scroller.element, h("footer", { class: "column" }, this.#problem, input, facts));
  }

  focus() {
    this.#composer?.focus();
  }

  /** @param {State} state @param {boolean} stale */
  show(state, stale) {
    const { partial, queue, questions } = state;
    this.#empty.hidden = state.entries.some(({ type }) => type !== "config");
    this.#journal.show(state, this.#scroller.following);
    if (partial !== this.#shown?.partial) patch(this.#partial, markdown((partial?.offset ? "…" : "") + (partial?.text ?? "")));
    if (queue !== this.#shown?.queue) fill(this.#queue, queue.map((input) => this.#queued(input)));
    if (questions[0]?.questionId !== this.#question?.id) {
      this.#question = questions[0] ? new QuestionCard(questions[0], this.#context) : null;
      fill(this.#questions, this.#question?.element);
    }
    this.#question?.setStale(stale);
    this.#composer?.show(state.run, stale);
    setText(this.#activity, stale ? "" : activity(state));
    setText(this.#model, state.scripted ? "A script plays the model" : (state.settings.model ?? "No model is set"));
    setText(this.#usage, usageLine(state));
    this.#shown = state;
  }

  /** @param {State["queue"][number]} input */
  #queued({ inputId, kind, text }) {
    const { session, shelf } = this.#context;
    const withdraw = () => this.#change("The withdrawal", session.call("jackline.agent", "withdraw", [inputId], { change: true }));
    const words = kind === "steer" ? "Stored. It reaches the model at its next turn." : "Stored. It waits for this run to end.";
    const outcome = h("div", { class: "outcome" }, words, shelf && button("Withdraw", withdraw, "link"));
    return h("div", { class: "pending queued" }, h("p", {}, text || "Summarise the context"), outcome);
  }

  /** @param {string} subject @param {Promise<unknown>} call */
  async #change(subject, call) {
    setText(this.#problem, "");
    try {
      await call;
    } catch (error) {
      if (!(error instanceof OutcomeUnknown)) return setText(this.#problem, `${subject} failed. ${explain(error)}`);
      setText(this.#problem, `Outcome unknown. ${subject} may have arrived.`);
      const status = await settle(() => error.resolve());
      if (status === "committed") setText(this.#problem, "");
      if (status === "not_committed") setText(this.#problem, `${subject} never reached the server. Try again.`);
    }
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
