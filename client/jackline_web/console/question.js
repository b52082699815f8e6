// What a run waits for: an approval, a reply or a verdict.

import { isGuest } from "../client/access.js";
import { OutcomeUnknown } from "../client/jackline.js";
import { argumentsBlock, previewBlock, visible } from "./code.js";
import { button, fill, h } from "./dom.js";
import { showAll } from "./entries.js";
import { explain } from "./format.js";
import { settle } from "./settle.js";

/** @import {Entry} from "./types.js" */
/** @import {ViewContext} from "./session-page.js" */

/** @type {Record<string, {title: string, field?: string, choices: Record<string, string>}>} */
const KINDS = {
  approval: {
    title: "Approval needed",
    field: "Reason, if you deny",
    choices: { allow: "Allow", allow_session: "Allow for this session", deny: "Deny" },
  },
  question: { title: "The model asks", field: "Your reply", choices: { reply: "Reply" } },
  verdict: {
    title: "Did this take effect?",
    choices: { done: "It happened", not_done: "It did not happen", go_on: "Go on without knowing" },
  },
};

export class QuestionCard {
  #detail = h("div");
  #controls = h("fieldset", { class: "choices" });
  #status = h("p", { class: "outcome", role: "status" });
  #field = h("input", { type: "text" });
  #whole = false;
  #answering = false;
  #stale = false;
  #session;

  /** @param {Entry} question @param {ViewContext} context */
  constructor(question, { client, session, shelf }) {
    const { title, field, choices } = KINDS[question.kind] ?? { title: "A question", choices: {} };
    this.#session = session;
    this.id = /** @type {string} */ (question.questionId);
    this.element = h("section", { class: "question", "aria-label": title }, h("h2", {}, title), this.#detail);
    const other = !shelf ? "An operator" : isGuest(client.access) && question.kind !== "question" ? "The session's owner" : null;
    this.element.append(other ? h("p", { class: "note" }, `${other} must answer this.`) : this.#controls, this.#status);

    const buttons = Object.entries(choices).map(([decision, label], index) =>
      button(label, () => this.#answer(decision), index === 0 && question.kind !== "verdict" ? "primary" : ""),
    );
    fill(this.#controls, buttons, field && this.#field);
    this.#field.placeholder = this.#field.ariaLabel = field ?? "";
    const saved = shelf?.get("reply");
    if (saved?.id === this.id) this.#field.value = saved.text;
    this.#field.addEventListener("input", () => shelf?.set("reply", { id: this.id, text: this.#field.value }));
    if (question.kind === "question") {
      this.#controls.prepend(this.#field);
      this.#field.addEventListener("keydown", (event) => event.key === "Enter" && !event.isComposing && this.#answer("reply"));
    }
    this.#show(question);
  }

  /** @param {boolean} stale */
  setStale(stale) {
    this.#stale = stale;
    this.#enable();
  }

  #enable() {
    this.#controls.disabled = this.#stale || this.#answering || !this.#whole;
  }

  /** Nobody can decide until the whole question is on the page. @param {Entry} question */
  #show(question) {
    this.#whole = !question.clipped;
    this.#enable();
    if (question.clipped) {
      const load = async () => this.#show(await this.#session.entry(question.id));
      fill(this.#detail, h("p", {}, "Loading the whole request…"));
      load().catch(() => fill(this.#detail, showAll(load)));
      return;
    }
    fill(
      this.#detail,
      ...String(question.text).split("\n").map((line) => h("p", {}, visible(line))),
      question.kind !== "question" && previewBlock(question),
      question.preview && h("details", { class: "aside" }, h("summary", {}, "All arguments"), argumentsBlock(question.arguments ?? {})),
    );
  }

  /** @param {string} decision */
  async #answer(decision) {
    const text = ["reply", "deny"].includes(decision) ? this.#field.value.trim() : "";
    if (decision === "reply" && !text) return this.#field.focus();
    this.#answering = true;
    this.#enable();
    this.#status.textContent = "";
    try {
      await this.#session.answer(this.id, decision, text || undefined);
      return;
    } catch (error) {
      if (error instanceof OutcomeUnknown) {
        this.#status.textContent = "Outcome unknown. Your answer may have arrived; the server will be asked.";
        if ((await settle(() => error.resolve())) === "committed") return;
      }
      // The first answer wins, so a second one can do no harm.
      this.#status.textContent = error instanceof OutcomeUnknown ? "The question is still open. Answer it again." : explain(error);
    }
    this.#answering = false;
    this.#enable();
  }
}
