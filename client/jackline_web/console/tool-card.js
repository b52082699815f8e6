// One tool call: its question, answer, start and result, in one folding row.

import { argumentsBlock, codeBlock, previewBlock, visible } from "./code.js";
import { fill, h, setText } from "./dom.js";
import { showAll } from "./entries.js";
import { duration } from "./format.js";

/** @import {Entry, Session} from "./types.js" */

export const CALL_TYPES = new Set(["question", "answer", "tool_start", "tool_result"]);

/** @type {Record<string, string>} */
const DECISIONS = {
  allow: "Allowed",
  allow_session: "Allowed for this session",
  allow_prefix: "Allowed by prefix for this session",
  deny: "Denied",
  done: "Judged done",
  not_done: "Judged not done",
  go_on: "Went on without knowing",
};

export class ToolCard {
  #summary = h("summary");
  #body = h("div");
  #output = h("pre", { class: "output", hidden: "" });
  #fold = h("details", {}, this.#summary, this.#body);
  element = h("div", { class: "tool" }, this.#fold, this.#output);
  /** @type {Map<string, Entry>} the latest entry of each type */
  #parts = new Map();
  #session;

  /** @param {Session} session */
  constructor(session) {
    this.#session = session;
    this.#fold.addEventListener("toggle", () => this.#drawBody());
  }

  get ended() {
    return this.#parts.has("tool_result");
  }

  /** Entries may come in any order, since history is read backwards. @param {Entry} entry */
  add(entry) {
    if (entry.id >= (this.#parts.get(entry.type)?.id ?? 0)) this.#parts.set(entry.type, entry);
    if (entry.diff || entry.tool === "ask_human") this.#fold.open = true;
    if (this.ended) this.showOutput("");
    // The question's own card shows it while it is open.
    this.element.hidden = this.#parts.get("question")?.kind === "question" && !this.#parts.has("answer") && !this.ended;
    this.#drawSummary();
    this.#drawBody();
  }

  /** @param {string} text the end of what a running tool has printed */
  showOutput(text) {
    this.#output.hidden = !text;
    setText(this.#output, visible(text.trimEnd().split("\n").slice(-12).join("\n")));
  }

  get #call() {
    return this.#parts.get("tool_start") ?? this.#parts.get("question");
  }

  #drawSummary() {
    const values = this.#call?.arguments ?? {};
    const subject = values.command ?? values.pattern ?? values.path ?? values.question ?? "";
    const [look, words] = this.#outcome();
    fill(
      this.#summary,
      h("b", {}, visible((this.#call ?? this.#parts.get("tool_result"))?.tool ?? "tool")),
      h("code", {}, visible(String(subject).slice(0, 300))),
      h("span", { class: `status ${look}` }, words),
    );
  }

  /** @returns {[string, string]} */
  #outcome() {
    const [question, answer, result] = ["question", "answer", "tool_result"].map((type) => this.#parts.get(type));
    if (!result) return question && question.id > (answer?.id ?? 0) ? ["waiting", "Waiting"] : ["running", "Running"];
    if (result.effectUnknown) return ["waiting", "Effect unknown"];
    if (result.isError) return ["failed", answer?.decision === "deny" ? "Denied" : "Failed"];
    return ["done", result.latencyMs ? duration(result.latencyMs) : "Done"];
  }

  #drawBody() {
    if (!this.#fold.open) return;
    const [call, result] = [this.#call, this.#parts.get("tool_result")];
    const decision = DECISIONS[this.#parts.get("answer")?.decision];
    const clipped = [call, result].flatMap((entry) => (entry?.clipped ? [entry.id] : []));
    const loadWhole = () => Promise.all(clipped.map(async (id) => this.add(await this.#session.entry(id))));
    fill(
      this.#body,
      result?.diff ? codeBlock(result.diff, true) : call && (call.preview ? previewBlock(call) : argumentsBlock(call.arguments ?? {})),
      result?.text && !result.diff && codeBlock(result.text),
      (decision || result?.diff) && h("p", {}, [decision, result?.diff && result.text].filter(Boolean).join(" · ")),
      clipped.length > 0 && showAll(loadWhole),
    );
  }
}
