// What a run waits for: an approval, a reply or a verdict. A reply is written in the composer.

import { argumentsBlock, previewBlock, visible } from "./code.js";
import { button, fill, h, setText } from "./dom.js";
import { explain, sentence } from "./format.js";
import { leftTo } from "./rights.js";

/** @import {Entry} from "./types.js" */
/** @import {ViewContext} from "./session-page.js" */

/** @type {Record<string, string>} */
const TITLES = { approval: "Approval needed", question: "The model asks", verdict: "Did this take effect?" };
// A tap that was meant for the question before must not answer this one, which has taken its place.
const UNREAD_MS = 800;
// The server ends a preview so when it is over a megabyte.
const CUT_PREVIEW = /\n\[\.\.\. (the rest of the diff is not shown \.\.\.|cut here: .*)\]\n?$/;
// Some of the commands that the server takes as a prefix: those short enough for a button, with nothing to quote.
const PLAIN_COMMAND = /^(?=.{1,60}$)[\w@%+:,./-]+( [\w@%+=:,./-]+)*$/;

export class QuestionCard {
  #detail = h("div", { class: "detail" });
  #controls = h("fieldset", { class: "decision", "aria-label": "Your decision" });
  #status = h("p", { class: "problem", role: "status" });
  #reason = h("input", { type: "text", placeholder: "Reason, if you deny", "aria-label": "Reason, if you deny" });
  /** The buttons work only while this is empty. */
  #obstacles = new Set(["unread", "incomplete"]);
  #held;
  #onAnswer;

  /** @param {Entry} question @param {ViewContext} context @param {() => void} onAnswer */
  constructor(question, { client, held, shelf }, onAnswer) {
    const title = TITLES[question.kind] ?? "A question";
    this.#held = held;
    this.#onAnswer = onAnswer;
    this.id = /** @type {string} */ (question.questionId);
    const other = leftTo(client.access, question.kind);
    const note = other ? sentence(`${other} must answer this`) : question.kind === "question" && "Reply in the message box.";
    const ending = note ? h("p", { class: "note" }, note) : this.#controls;
    this.element = h("section", { class: "question", "aria-label": title }, h("h2", {}, title), this.#detail, ending, this.#status);

    const saved = shelf?.get("reply");
    if (saved?.id === this.id) this.#reason.value = saved.text;
    this.#reason.addEventListener("input", () => shelf?.set("reply", { id: this.id, text: this.#reason.value }));
    this.#reason.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || event.isComposing) return;
      event.preventDefault(); // or the same key would make a new line in the composer
      this.#answer("deny");
    });
    this.#controls.disabled = true;
    this.#drawChoices(question);
    this.#load(question);
  }

  /** @param {boolean} stale */
  setStale(stale) {
    this.#obstruct("stale", stale);
  }

  /** @param {string} obstacle @param {boolean} holds */
  #obstruct(obstacle, holds) {
    if (holds) this.#obstacles.add(obstacle);
    else this.#obstacles.delete(obstacle);
    this.#controls.disabled = this.#obstacles.size > 0;
  }

  /** Nobody can decide until the whole question is on the page. @param {Entry} question @returns {Promise<void>} */
  async #load(question) {
    fill(this.#detail, h("p", {}, "Loading the whole request…"));
    try {
      fill(this.#detail, detail(question.clipped ? await this.#held.session.entry(question.id) : question));
    } catch (error) {
      return fill(this.#detail, h("p", {}, explain(error)), button("Try again", () => this.#load(question), "link"));
    }
    this.#obstruct("incomplete", false);
    setTimeout(() => this.#obstruct("unread", false), UNREAD_MS);
  }

  /** @param {Entry} question */
  #drawChoices(question) {
    /** @param {string} decision @param {string} label */
    const choice = (decision, label, look = "") => button(label, () => this.#answer(decision), look);
    if (question.kind === "verdict") {
      const choices = [choice("done", "It happened"), choice("not_done", "It did not happen: run it again"), choice("go_on", "Go on without knowing")];
      fill(this.#controls, h("div", { class: "choices" }, choices));
    } else if (question.kind === "approval") {
      const command = plainCommand(question);
      fill(
        this.#controls,
        h("div", { class: "choices" }, choice("allow", "Allow", "primary"), choice("deny", "Deny"), this.#reason),
        h(
          "div",
          { class: "standing" },
          command && choice("allow_prefix", `Allow commands that begin with “${command}” in this session`, "link"),
          choice("allow_session", `Allow ${everyCall(question)} in this session`, "link"),
        ),
      );
    }
  }

  /** @param {string} decision */
  async #answer(decision) {
    const text = (decision === "deny" && this.#reason.value.trim()) || undefined;
    this.#onAnswer();
    this.#obstruct("answered", true);
    setText(this.#status, "");
    try {
      await this.#held.during((session) => session.answer(this.id, decision, text));
    } catch (error) {
      const words = explain(error, "Your answer was not taken.");
      setText(this.#status, words);
      this.#held.warnIfAway(words);
      this.#obstruct("answered", false);
    }
  }
}

/** @param {Entry} question */
function detail(question) {
  const { kind, text, preview, arguments: values = {} } = question;
  if (kind === "question") return [h("p", {}, text)];
  const words = String(text).split("\n").map((line) => h("p", {}, visible(line)));
  if (preview && CUT_PREVIEW.test(preview.slice(-200))) {
    return [...words, h("p", { class: "note" }, "This is too large for a preview, so here is the whole call."), argumentsBlock(values)];
  }
  const saysAll = !preview || Object.values(values).every((value) => value === preview);
  return [...words, previewBlock(question), !saysAll && h("details", { class: "aside" }, h("summary", {}, "All arguments"), argumentsBlock(values))];
}

/** @param {Entry} question */
function plainCommand({ tool, arguments: values = {} }) {
  const isPlain = tool === "bash" && Object.keys(values).every((name) => ["command", "timeout", "network"].includes(name));
  return isPlain && PLAIN_COMMAND.test(values.command ?? "") && String(values.command);
}

/** What a session-wide approval lets run. @param {Entry} question */
function everyCall({ tool, sandbox }) {
  if (sandbox) return sandbox === "network" ? "every confined command, with the network," : "every confined command";
  return tool === "bash" ? "every command" : `every call of ${visible(tool)}`;
}
