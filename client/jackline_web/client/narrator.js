// Turns a run's entries and live states into events, with no text lost or repeated. No I/O.
//
// Each event's cursor is the narrator's state just after it, so a narrator made from that cursor goes on alike. That
// holds for the Python client's narrator too, which must be changed together with this one.

import { formatCursor } from "./cursor.js";
import { checksum, countPoints, splitAt } from "./text.js";

/** @import {Entry, Happening, RunEvent, RunResult, Transcript} from "./values.js" */

/** The types of entries whose events must not be made from a clipped copy. */
export const NEEDED_WHOLE = ["tool_start", "tool_result", "answer", "notice", "assistant", "question"];
const OVERLAP = 256;
const UNKNOWN = "\ufffd"; // stands for text that was told before the cursor

export class Narrator {
  /** Those that are still to be handed out. @type {RunEvent<any>[]} */
  events = [];
  ended = false;
  /** The stored drafts that are still to be read follow this entry. */
  draftsAfter = 0;
  #start;
  #at;
  #told;
  #draftedLength = 0;
  #thought = "";
  /** By call. @type {Map<string, string>} */
  #outputs = new Map();

  /** @param {import("./cursor.js").Cursor} start */
  constructor(start) {
    this.#start = start;
    this.#at = { ...start };
    this.#told = UNKNOWN.repeat(start.textLength);
  }

  /** Take the run's next entry. @param {Entry} entry @param {Transcript} state No older than the entry. */
  entry(entry, state) {
    this.#settleText(entry);
    this.#at.entryId = entry.id;
    if (entry.type === "tool_start") this.#outputs.set(entry.callId, "");
    const happening = happeningOf(entry, state);
    if (happening) this.#say(happening);
  }

  /** @param {RunResult<any>} result */
  finish(result) {
    this.#at.finished = true;
    this.#say({ type: "finished", result });
  }

  /** Whether the partial answer has lost, from its front, text that was never told. @param {Transcript} state */
  missesText({ partial }) {
    if (!partial || !this.#isOurs(partial)) return false;
    return partial.offset > (partial.draftId === this.#at.draftId ? this.#at.textLength : 0);
  }

  /** Take what is under way, once every entry up to this state has been taken. @param {Transcript} state */
  live({ partial, run, tools }) {
    if (partial && this.#isOurs(partial)) {
      this.#begin(partial.draftId);
      this.#think(partial.thinking ?? "");
      this.#tell(partial.draftId, partial.text, partial.offset ?? 0);
    }
    if (!run || !this.#isOurs(run)) return;
    for (const { callId, tool, output } of tools) {
      const text = newPart(this.#outputs.get(callId) ?? (this.#start.entryId ? output : ""), output);
      if (text) this.#say({ type: "toolOutput", callId, tool, text });
    }
    this.#outputs = new Map(tools.map(({ callId, output }) => [callId, output]));
  }

  /**
   * Take the stored pieces of the answer under way. False once they have come to an end.
   * @param {string} draftId @param {Entry[]} entries
   */
  drafts(draftId, entries) {
    for (const entry of entries) {
      if (entry.draftId === draftId) {
        if (entry.type !== "draft") return false;
        this.#tell(draftId, entry.text, this.#draftedLength);
        this.#draftedLength += countPoints(entry.text);
      }
      this.draftsAfter = entry.id;
    }
    return true;
  }

  /** Tell what an entry does to the text, which is safe to do twice. @param {Entry} entry */
  #settleText(entry) {
    const { type, id } = entry;
    if (["run_start", "assistant", "failed_attempt"].includes(type)) [this.draftsAfter, this.#draftedLength] = [id, 0];
    if (type === "assistant") this.#complete(entry);
    if (type === "failed_attempt") this.#recall(entry.text);
    if (["failed_attempt", "compaction", "run_end"].includes(type)) this.#withdraw();
    if (type === "run_end") this.ended = true;
  }

  /** @param {Happening<any>} happening */
  #say(happening) {
    this.events.push({ ...happening, cursor: formatCursor(this.#at) });
  }

  /** Take the start of the answer, in case it was told before the cursor and is to be withdrawn. @param {string} text */
  #recall(text) {
    const { draftId, textLength, textChecksum } = this.#start;
    const [earlier, since] = splitAt(this.#told, textLength);
    if (this.#at.draftId !== draftId || !earlier.endsWith(UNKNOWN)) return;
    const [known] = splitAt(text, textLength);
    const missing = textLength - countPoints(known);
    if (missing || checksum(known) === textChecksum) this.#told = known + UNKNOWN.repeat(missing) + since;
  }

  /**
   * Take a stretch of an answer. One that would leave a gap is left for the finished entry to fill.
   * @param {string} draftId @param {string} stretch @param {number} offset
   */
  #tell(draftId, stretch, offset) {
    this.#begin(draftId);
    const at = this.#at;
    const text = offset <= at.textLength && splitAt(stretch, at.textLength - offset)[1];
    if (!text) return;
    this.#told += text;
    at.textLength += countPoints(text);
    at.textChecksum = checksum(text, at.textChecksum);
    this.#say({ type: "text", text });
  }

  /** @param {{runId: string}} part */
  #isOurs({ runId }) {
    return runId === this.#at.runId && !this.ended;
  }

  /** @param {string} draftId */
  #begin(draftId) {
    if (draftId === this.#at.draftId) return;
    this.#withdraw();
    this.#at.draftId = draftId;
  }

  /** @param {string} thought */
  #think(thought) {
    const text = newPart(this.#thought || splitAt(thought, this.#at.thoughtLength)[0], thought);
    if (!text) return;
    this.#thought = thought;
    this.#at.thoughtLength += countPoints(text);
    this.#say({ type: "thinking", text });
  }

  /** @param {Entry} answer */
  #complete({ draftId, text, thinking = [] }) {
    this.#begin(draftId);
    const thought = thinking.map((/** @type {{text: string}} */ block) => block.text).join("");
    if (thought.includes(this.#thought.slice(-OVERLAP))) this.#think(thought);
    this.#recall(text);
    if (!text.startsWith(this.#told)) this.#withdraw();
    this.#tell(draftId, text, 0);
    this.#forget();
  }

  #withdraw() {
    const text = this.#told;
    this.#forget();
    if (text) this.#say({ type: "textWithdrawn", text });
  }

  #forget() {
    this.#told = this.#thought = "";
    Object.assign(this.#at, { draftId: "", textLength: 0, textChecksum: 0, thoughtLength: 0 });
  }
}

/** An entry's event, apart from those of its text. @param {Entry} entry @param {Transcript} state @returns {Happening | undefined} */
function happeningOf(entry, state) {
  const { callId, tool, questionId, kind, text = "" } = entry;
  switch (entry.type) {
    case "tool_start":
      return { type: "toolStarted", callId, tool, arguments: entry.arguments };
    case "tool_result": {
      const { images = [], isError = false, effectUnknown = false, diff = null, outputFile = null } = entry;
      return { type: "toolFinished", callId, tool, text, images, isError, effectUnknown, diff, outputFile };
    }
    case "question": {
      const open = state.questions.some((question) => question.questionId === questionId);
      const preview = entry.preview ?? null;
      return { type: "question", questionId, kind, callId, tool, arguments: entry.arguments, text, preview, open };
    }
    case "answer":
      return { type: "answered", questionId, decision: entry.decision, text, by: entry.by ?? null };
    case "notice":
      return { type: "notice", kind, text };
    case "failed_attempt":
      return { type: "notice", kind: "failed_attempt", text: entry.error };
    case "compaction":
      return { type: "notice", kind: "compaction", text: "The older history was summarised." };
  }
}

/** What is new in `tail`, the end of a growing text whose end was `seen` before. @param {string} seen @param {string} tail */
function newPart(seen, tail) {
  if (tail.startsWith(seen)) return tail.slice(seen.length);
  const overlap = seen.slice(-OVERLAP);
  const at = tail.lastIndexOf(overlap);
  return at < 0 ? tail : tail.slice(at + overlap.length);
}
