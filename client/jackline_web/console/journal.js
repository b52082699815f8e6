// The rows of a session's stored entries: always one unbroken stretch that ends at the newest, and then the answer under way.

import { Answer } from "./answer.js";
import { button, h } from "./dom.js";
import { answerRow, dropIfRepeated, entryRow } from "./entries.js";
import { explain } from "./format.js";
import { Formatter } from "./formatter.js";
import { CALL_TYPES, ToolCard } from "./tool-card.js";

/** @import {ViewContext} from "./session-page.js" */
/** @import {Entry, State} from "./types.js" */

const PAGE = 100;
const MAX_ROWS_WHILE_FOLLOWING = 1000;
const OLDER = "Show older messages";

export class Journal {
  #rows = h("div", { class: "rows", role: "log", "aria-label": "Transcript" });
  #older = button(OLDER, () => this.loadOlder(), "link older");
  element = h("div", { class: "rows" }, this.#older, this.#rows);
  /** @type {Map<string, ToolCard>} */
  #cards = new Map();
  /** What the latest answer asked of tools. A call that fails its checks has no other entry with its arguments. @type {Map<string, any>} */
  #requests = new Map();
  /** @type {number | null} */
  #before = null;
  #last = 0;
  #loading = false;
  #context;
  #answer;
  #keepingPlace;

  /** @param {ViewContext} context @param {(change: () => void) => void} keepingPlace makes a change above the reader */
  constructor(context, keepingPlace) {
    this.#context = { ...context, formatter: new Formatter(context.session, context.signal), inputs: /** @type {Entry[]} */ ([]) };
    this.#answer = this.#newAnswer();
    this.#keepingPlace = keepingPlace;
    this.#setBefore(null);
  }

  /** @param {State} state @param {boolean} following whether the reader is at the end, so that old rows can go */
  show(state, following) {
    // After a long outage, the state's entries may no longer meet those on the page.
    const gap = state.before !== null && state.before > this.#last;
    if (gap || (following && this.#rows.childElementCount > MAX_ROWS_WHILE_FOLLOWING)) {
      this.#rows.replaceChildren(this.#answer.element);
      this.#cards.clear();
      this.#context.inputs = [];
      this.#last = 0;
      this.#setBefore(state.before);
    }
    const lastAnswer = state.entries.filter(({ type, text }) => type === "assistant" && text).at(-1);
    for (const entry of state.entries) {
      if (entry.id <= this.#last) continue;
      this.#last = entry.id;
      this.#append(entry, entry === lastAnswer);
    }
    if (this.#answer.draftId && this.#answer.draftId !== state.partial?.draftId) {
      this.#answer.close();
      this.#answer.element.remove();
      this.#answer = this.#newAnswer();
    }
    this.#answer.show(state);
    const needsClient = state.status === "waiting" && !state.questions.length;
    for (const { callId, output } of state.tools) this.#cards.get(`${state.run?.runId} ${callId}`)?.showProgress(output, needsClient);
  }

  async loadOlder() {
    const before = this.#before;
    if (before === null || this.#loading) return;
    this.#loading = true;
    this.#older.textContent = "Loading…";
    try {
      const { entries, more } = await this.#context.session.history({ before, limit: PAGE });
      this.#older.textContent = OLDER;
      if (before !== this.#before) return;
      this.#keepingPlace(() => {
        for (const entry of [...entries].reverse()) {
          for (const [key, request] of requests(entry)) this.#cards.get(key)?.describe(request);
          const row = this.#row(entry, false);
          if (row) this.#rows.prepend(row);
          dropIfRepeated(row);
        }
        this.#setBefore(more ? (entries[0]?.id ?? null) : null);
      });
    } catch (error) {
      this.#older.textContent = `${explain(error)} Try again`;
    } finally {
      this.#loading = false;
    }
  }

  #newAnswer() {
    const { session, formatter, signal } = this.#context;
    const answer = new Answer(session, formatter, signal);
    this.#rows.append(answer.element);
    return answer;
  }

  /** @param {Entry} entry @param {boolean} isLastAnswer */
  #append(entry, isLastAnswer) {
    const answer = this.#answer;
    if (entry.type === "assistant") this.#requests = new Map(requests(entry));
    if (entry.type === "assistant" && entry.text && entry.draftId === answer.draftId) {
      // The row stays where it is, and with it the reader's place and selection.
      answer.close();
      answerRow(entry, this.#context, true, answer);
      this.#answer = this.#newAnswer();
    } else {
      const row = entry.type === "assistant" ? answerRow(entry, this.#context, isLastAnswer) : this.#row(entry, true);
      if (row) answer.element.before(row);
      dropIfRepeated(row?.previousElementSibling ?? null);
    }
  }

  /** @param {number | null} before */
  #setBefore(before) {
    this.#before = before;
    this.#older.hidden = before === null;
  }

  /** The row to add, if the entry needs a new one. @param {Entry} entry @param {boolean} isNewest */
  #row(entry, isNewest) {
    if (entry.type === "user" || entry.type === "queued") this.#context.inputs.push(entry);
    if (!CALL_TYPES.has(entry.type)) return entryRow(entry, this.#context);
    const key = `${entry.runId} ${entry.callId}`;
    const known = this.#cards.get(key);
    // A model may use a call's id again after a compaction. A result is always the last entry of its call.
    const card = known && (isNewest ? !known.ended : entry.type !== "tool_result") ? known : new ToolCard(this.#context.session, isNewest ? this.#requests.get(key) : null);
    this.#cards.set(key, card);
    card.add(entry);
    return card === known ? null : card.element;
  }
}

/** An answer's calls, by the keys of their cards. @param {Entry} entry @returns {[string, any][]} */
function requests({ type, runId, toolCalls }) {
  return type === "assistant" ? toolCalls.map((/** @type {any} */ call) => [`${runId} ${call.id}`, call]) : [];
}
