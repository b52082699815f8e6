// One tool call: its question, answer, start and result, in one folding row.

import { argumentsText, codeBlock, previewsDiff, visible } from "./code.js";
import { fill, h, setText } from "./dom.js";
import { showAll } from "./entries.js";
import { duration } from "./format.js";
import { gallery } from "./images.js";

/** @import {Entry, Session} from "./types.js" */
/** @typedef {{arguments: Record<string, any>, malformed?: string}} Request the call as the model made it */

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
  #needsClient = false;
  #request;
  #session;

  /** @param {Session} session @param {Request | null | undefined} request */
  constructor(session, request) {
    this.#session = session;
    this.#request = request;
    this.#fold.addEventListener("toggle", () => this.#drawBody());
  }

  get ended() {
    return this.#parts.has("tool_result");
  }

  /** @param {Request} request */
  describe(request) {
    this.#request ??= request;
    this.#drawSummary();
  }

  /** Entries may come in any order, since history is read backwards. @param {Entry} entry */
  add(entry) {
    if (entry.type === "tool_result" && !this.ended) this.element.append(gallery(entry, this.#session) ?? "");
    if (entry.id >= (this.#parts.get(entry.type)?.id ?? 0)) this.#parts.set(entry.type, entry);
    if (entry.diff || entry.tool === "ask_human") this.#fold.open = true;
    if (this.ended) this.showProgress("", false);
    // The question's own card shows it while it is open.
    this.element.hidden = this.#parts.get("question")?.kind === "question" && !this.#parts.has("answer") && !this.ended;
    this.#drawSummary();
    this.#drawBody();
  }

  /** @param {string} text the end of what a running tool has printed @param {boolean} needsClient */
  showProgress(text, needsClient) {
    if (needsClient !== this.#needsClient) {
      this.#needsClient = needsClient;
      this.#drawSummary();
    }
    this.#output.hidden = !text;
    setText(this.#output, visible(text.trimEnd().split("\n").slice(-12).join("\n")));
  }

  get #call() {
    return this.#parts.get("tool_start") ?? this.#parts.get("question");
  }

  #drawSummary() {
    const values = (this.#call ?? this.#request)?.arguments ?? {};
    const subject = values.command ?? values.pattern ?? values.path ?? "";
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
    if (!result && this.#needsClient) return ["waiting", "Waiting for a client"];
    if (!result) return question && question.id > (answer?.id ?? 0) ? ["waiting", "Waiting"] : ["running", "Running"];
    if (result.effectUnknown) return ["waiting", "Effect unknown"];
    if (result.isError) return ["failed", answer?.decision === "deny" ? "Denied" : "Failed"];
    return ["done", result.latencyMs ? duration(result.latencyMs) : "Done"];
  }

  #input() {
    const [call, request] = [this.#call, this.#request];
    if (call?.preview) return codeBlock(call.preview, previewsDiff(call));
    if (call?.tool === "bash" && Object.keys(call.arguments).join() === "command") return codeBlock(String(call.arguments.command));
    const values = (call ?? request)?.arguments;
    return values && codeBlock(request?.malformed ?? argumentsText(values));
  }

  #drawBody() {
    if (!this.#fold.open) return;
    const [call, result] = [this.#call, this.#parts.get("tool_result")];
    const decision = DECISIONS[this.#parts.get("answer")?.decision];
    const clipped = [call, result].flatMap((entry) => (entry?.clipped ? [entry.id] : []));
    const loadWhole = () => Promise.all(clipped.map(async (id) => this.add(await this.#session.entry(id))));
    const isTalk = call?.kind === "question";
    fill(
      this.#body,
      isTalk ? h("p", { class: "said" }, call.text) : result?.diff ? codeBlock(result.diff, true) : this.#input(),
      result?.text && !result.diff && (isTalk ? h("p", { class: "said" }, result.text) : codeBlock(result.text)),
      (decision || result?.diff) && h("p", {}, [decision, result?.diff && result.text].filter(Boolean).join(" · ")),
      clipped.length > 0 && showAll(loadWhole),
    );
  }
}
