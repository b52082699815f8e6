// The rows of a session's stored entries: always one unbroken stretch that ends at the newest.

import { button, h } from "./dom.js";
import { entryRow } from "./entries.js";
import { explain } from "./format.js";
import { CALL_TYPES, ToolCard } from "./tool-card.js";

/** @import {Entry, Session, State} from "./types.js" */

const PAGE = 100;
const MAX_ROWS_WHILE_FOLLOWING = 1000;
const OLDER = "Show older messages";

export class Journal {
  #rows = h("div", { class: "rows", role: "log", "aria-label": "Transcript" });
  #older = button(OLDER, () => this.loadOlder(), "link older");
  element = h("div", { class: "rows" }, this.#older, this.#rows);
  /** @type {Map<string, ToolCard>} */
  #cards = new Map();
  /** @type {number | null} */
  #before = null;
  #last = 0;
  #loading = false;
  #session;
  #keepingPlace;

  /** @param {Session} session @param {(change: () => void) => void} keepingPlace makes a change above the reader */
  constructor(session, keepingPlace) {
    this.#session = session;
    this.#keepingPlace = keepingPlace;
    this.#setBefore(null);
  }

  /** @param {State} state @param {boolean} following whether the reader is at the end, so that old rows can go */
  show(state, following) {
    // After a long outage, the state's entries may no longer meet those on the page.
    const gap = state.before !== null && state.before > this.#last;
    if (gap || (following && this.#rows.childElementCount > MAX_ROWS_WHILE_FOLLOWING)) {
      this.#rows.replaceChildren();
      this.#cards.clear();
      this.#last = 0;
      this.#setBefore(state.before);
    }
    for (const entry of state.entries) {
      if (entry.id <= this.#last) continue;
      this.#last = entry.id;
      const row = this.#row(entry, true);
      if (row) this.#rows.append(row);
    }
    for (const { callId, output } of state.tools) this.#cards.get(`${state.run?.runId} ${callId}`)?.showOutput(output);
  }

  async loadOlder() {
    const before = this.#before;
    if (before === null || this.#loading) return;
    this.#loading = true;
    this.#older.textContent = "Loading…";
    try {
      const { entries, more } = await this.#session.history({ before, limit: PAGE });
      this.#older.textContent = OLDER;
      if (before !== this.#before) return;
      this.#keepingPlace(() => {
        for (const entry of [...entries].reverse()) {
          const row = this.#row(entry, false);
          if (row) this.#rows.prepend(row);
        }
        this.#setBefore(more ? (entries[0]?.id ?? null) : null);
      });
    } catch (error) {
      this.#older.textContent = `${explain(error)} Try again`;
    } finally {
      this.#loading = false;
    }
  }

  /** @param {number | null} before */
  #setBefore(before) {
    this.#before = before;
    this.#older.hidden = before === null;
  }

  /** The row to add, if the entry needs a new one. @param {Entry} entry @param {boolean} isNewest */
  #row(entry, isNewest) {
    if (!CALL_TYPES.has(entry.type)) return entryRow(entry, this.#session);
    const key = `${entry.runId} ${entry.callId}`;
    const known = this.#cards.get(key);
    // A model may use a call's id again after a compaction. A result is always the last entry of its call.
    const card = known && (isNewest ? !known.ended : entry.type !== "tool_result") ? known : new ToolCard(this.#session);
    this.#cards.set(key, card);
    card.add(entry);
    return card === known ? null : card.element;
  }
}
