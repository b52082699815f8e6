// A journal as steps, numbered as `jackline trace` numbers them. Only the newest are held.

/** @import {Entry, Usage} from "./types.js" */
/**
 * @typedef {object} Step
 * @property {number} number
 * @property {number} turn
 * @property {number} time
 * @property {string} kind the tool's name, or what else happened
 * @property {string} input
 * @property {string} output
 * @property {string} prompt what the user said since the last step
 * @property {boolean} isModelCall false for a turn's later tool calls, so that steps add up
 * @property {boolean} failed
 * @property {string} flag what a reader should notice about the result
 * @property {Usage | null} usage
 * @property {number} ms
 * @property {string} stop why the run ended, on its last step
 */

const HELD = 300;
const EXCERPT = 2000;

export class Steps {
  /** @type {Step[]} */
  held = [];
  count = 0;
  turns = 0;
  /** @type {Map<string, Step>} */
  #calls = new Map();
  #prompt = "";
  /** @type {{id?: string, before: number} | null} */
  #run = null;

  /** @param {Entry} entry */
  add(entry) {
    const modelCall = { isModelCall: true, usage: entry.usage ?? null, ms: entry.latencyMs };
    if (entry.type === "run_start") this.#run = { id: entry.runId, before: this.count };
    else if (entry.type === "user") this.#prompt = excerpt(entry.text);
    else if (entry.type === "failed_attempt") this.#step(entry, "failed attempt", { ...modelCall, input: excerpt(entry.error), failed: true });
    else if (entry.type === "compaction") {
      const input = `${entry.trigger}: about ${entry.tokensBefore} tokens became ${entry.tokensAfter}`;
      this.#step(entry, "compaction", { ...modelCall, input, output: excerpt(entry.text) });
    } else if (entry.type === "assistant") {
      this.#calls.clear();
      for (const [index, call] of entry.toolCalls.entries()) {
        const input = excerpt(call.malformed ?? JSON.stringify(call.arguments));
        this.#calls.set(call.id, this.#step(entry, call.name, { ...(index ? {} : modelCall), input, flag: "no result yet" }));
      }
      if (!entry.toolCalls.length) this.#step(entry, "answer", { ...modelCall, input: excerpt(entry.text) });
      this.turns += 1;
    } else if (entry.type === "tool_result") {
      const step = this.#calls.get(entry.callId);
      if (step) Object.assign(step, { output: excerpt(entry.text), failed: entry.isError, flag: flag(entry), ms: step.ms + entry.latencyMs });
    } else if (entry.type === "run_end" && this.#run && entry.runId === this.#run.id) {
      const last = (this.count > this.#run.before && this.held.at(-1)) || this.#step(entry, "end", {});
      last.stop = [entry.stopReason, excerpt(entry.error ?? "")].filter(Boolean).join(": ");
    }
  }

  /** @param {Entry} entry @param {string} kind @param {Partial<Step>} facts */
  #step(entry, kind, facts) {
    const blank = { input: "", output: "", isModelCall: false, failed: false, flag: "", usage: null, ms: 0, stop: "" };
    const step = { ...blank, number: ++this.count, turn: this.turns + 1, time: entry.time, kind, prompt: this.#prompt, ...facts };
    this.#prompt = "";
    if (this.held.push(step) > HELD) this.held.shift();
    return step;
  }
}

/** @param {Entry} result */
function flag({ effectUnknown, verification, isError }) {
  if (effectUnknown) return "effect unknown";
  if (verification) return verification.confirmed ? "verified" : "not confirmed";
  return isError ? "error" : "";
}

/** @param {string} text */
function excerpt(text) {
  return text.length > EXCERPT ? `${text.slice(0, EXCERPT)}…` : text;
}
