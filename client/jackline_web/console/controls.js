// All with which a person acts on a session: the open question, the inputs that wait, and the composer.

import { Composer, NO_ROOM } from "./composer.js";
import { button, fill, h, setText } from "./dom.js";
import { explain, modelName, usageLine } from "./format.js";
import { EDIT } from "./outgoing.js";
import { QuestionCard } from "./question.js";
import { rightsOf } from "./rights.js";
import { showSettings } from "./settings.js";
import { SEND_AGAIN } from "./unheard.js";

/** @import {Aim} from "./outgoing.js" */
/** @import {Draft, Session, State} from "./types.js" */
/** @import {ViewContext} from "./session-page.js" */

const QUEUED_CHARACTERS = 200; // the most that the server shows of an input that waits

export class Controls {
  #questions = h("div", { class: "rows", "aria-live": "polite" });
  #queue = h("div", { class: "rows" });
  /** What follows the transcript, and scrolls with it. @type {HTMLElement[]} */
  rows = [this.#questions, this.#queue];
  #problem = h("p", { class: "problem", role: "alert" });
  #usage = h("span", { class: "usage" });
  /** @type {QuestionCard | null} */
  #question = null;
  /** @type {State | null} */
  #shown = null;
  /** @type {Composer | null} */
  #composer = null;
  #model;
  #context;

  /** @param {ViewContext} context @param {() => void} toEnd scrolls to the end of the transcript */
  constructor(context, toEnd) {
    const { client, held, shelf, signal } = (this.#context = context);
    const configure = () => this.#shown && showSettings(client, held, this.#shown.settings);
    this.#model = rightsOf(client.access).decide ? button("", configure, "model quiet") : h("span", { class: "model" });
    const { outgoing } = held;
    if (shelf && outgoing) {
      /** @param {Draft} draft @param {Aim} [aim] */
      const send = (draft, aim) => {
        toEnd();
        return outgoing.send(draft, aim);
      };
      /** @param {string} runId */
      const abort = (runId) => this.#change("The run was not stopped.", (session) => session.abort(runId));
      const composer = (this.#composer = new Composer(shelf, this.#model, { send, abort }, signal));
      this.rows.push(outgoing.element);
      /** @param {Event} event @returns {Draft} */
      const draftOf = (event) => /** @type {CustomEvent} */ (event).detail;
      addEventListener(EDIT, (event) => composer.insert(draftOf(event)), { signal });
      /** @param {Event} event */
      const sendAgain = (event) => {
        const taken = send(draftOf(event));
        if (!taken) event.preventDefault();
        setText(this.#problem, taken ? "" : NO_ROOM);
        this.focus();
      };
      addEventListener(SEND_AGAIN, sendAgain, { signal });
    }
    const input = this.#composer?.element ?? h("div", { class: "read-only" }, h("p", {}, "You can watch this session, but not act in it."), this.#model);
    this.footer = h("footer", { class: "column" }, this.#problem, input, h("div", { class: "facts" }, this.#usage));
  }

  focus() {
    this.#composer?.focus();
  }

  /** @param {State} state @param {boolean} stale */
  show(state, stale) {
    const { queue, questions } = state;
    if (queue !== this.#shown?.queue) fill(this.#queue, queue.map((input) => this.#queued(input)));
    if (questions[0]?.questionId !== this.#question?.id) {
      if (this.#questions.contains(document.activeElement)) this.focus();
      this.#question = questions[0] ? new QuestionCard(questions[0], this.#context, () => this.focus()) : null;
      fill(this.#questions, this.#question?.element);
    }
    this.#question?.setStale(stale);
    this.#composer?.show(state, stale);
    setText(this.#model, modelName(state));
    setText(this.#usage, usageLine(state));
    this.#shown = state;
  }

  /** @param {State["queue"][number]} input */
  #queued({ inputId, kind, text }) {
    const withdraw = () => {
      this.focus();
      this.#change("The message was not withdrawn.", (session) => session.withdraw(inputId));
    };
    const words = kind === "steer" ? "Stored. It reaches the model at its next turn." : "Stored. It waits for this run to end.";
    const outcome = h("div", { class: "outcome" }, words, this.#composer && button("Withdraw", withdraw, "link"));
    const start = [...text].length < QUEUED_CHARACTERS ? text : `${text}…`;
    return h("div", { class: "pending queued" }, h("p", {}, start || (kind === "compact" ? "Summarise the context" : "An image")), outcome);
  }

  /** @param {string} failure @param {(session: Session) => Promise<unknown>} change */
  async #change(failure, change) {
    const { held } = this.#context;
    setText(this.#problem, "");
    try {
      await held.during(change);
    } catch (error) {
      const words = explain(error, failure);
      setText(this.#problem, words);
      held.warnIfAway(words);
    }
  }
}
