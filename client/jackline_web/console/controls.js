// All with which a person acts on a session: the open question, the inputs that wait, and the composer.

import { OutcomeUnknown } from "../client/jackline.js";
import { Composer } from "./composer.js";
import { button, fill, h, setText } from "./dom.js";
import { explain, usageLine } from "./format.js";
import { Outgoing } from "./outgoing.js";
import { QuestionCard } from "./question.js";
import { settle } from "./settle.js";

/** @import {State} from "./types.js" */
/** @import {ViewContext} from "./session-page.js" */

export class Controls {
  #questions = h("div", { class: "rows", "aria-live": "polite" });
  #queue = h("div", { class: "rows" });
  /** What follows the transcript, and scrolls with it. @type {HTMLElement[]} */
  rows = [this.#questions, this.#queue];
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

  /** @param {ViewContext} context @param {() => void} toEnd scrolls to the end of the transcript */
  constructor(context, toEnd) {
    const { client, session, shelf, signal } = (this.#context = context);
    if (shelf) {
      const outgoing = new Outgoing(client, session, shelf, (text) => this.#composer?.insert(text), signal);
      /** @param {string} text @param {string | null} runId */
      const send = (text, runId) => {
        toEnd();
        return outgoing.send(text, runId);
      };
      this.#composer = new Composer(shelf, { send, abort: (runId) => this.#change("The stop", session.abort(runId)) }, signal);
      this.rows.push(outgoing.element);
    }
    const input = this.#composer?.element ?? h("p", { class: "read-only" }, "Read-only: this token can watch, but not act.");
    this.footer = h("footer", { class: "column" }, this.#problem, input, h("div", { class: "facts" }, this.#model, this.#usage));
  }

  focus() {
    this.#composer?.focus();
  }

  /** @param {State} state @param {boolean} stale */
  show(state, stale) {
    const { queue, questions } = state;
    if (queue !== this.#shown?.queue) fill(this.#queue, queue.map((input) => this.#queued(input)));
    if (questions[0]?.questionId !== this.#question?.id) {
      this.#question = questions[0] ? new QuestionCard(questions[0], this.#context) : null;
      fill(this.#questions, this.#question?.element);
    }
    this.#question?.setStale(stale);
    this.#composer?.show(state.run, stale);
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
