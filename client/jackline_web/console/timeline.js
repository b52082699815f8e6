// A session's trace: a bar for what each model call cost, and a row for each step.

import { codeBlock, visible } from "./code.js";
import { h, setText } from "./dom.js";
import { showAll } from "./entries.js";
import { duration, explain, usageLine } from "./format.js";
import { CONSOLE } from "./formatter.js";

/** @import {Session, State} from "./types.js" */
/** @import {ViewContext} from "./session-page.js" */
/** @typedef {Record<string, any>} Step `_console/timeline.py` in the server makes it from the trace */

const HELD = 300;
const RETRY_MS = 2000;

export class Timeline {
  #title = h("h2");
  #totals = h("p", { class: "note usage" });
  #problem = h("p", { class: "note", role: "status" }, "Loading…");
  #chart = h("div", { class: "chart", role: "group", "aria-label": "Model calls" });
  #legend = h("p", { class: "note" });
  #list = h("div", { class: "steps" });
  element = h("div", { class: "view timeline" }, h("div", { class: "column" }, this.#title, this.#totals, this.#chart, this.#legend, this.#problem, this.#list));
  /** @type {Step[]} */
  #steps = [];
  /** The steps up to this number will not change. */
  #complete = 0;
  /** @type {Map<number, {shown: string, row: HTMLElement, details: HTMLDetailsElement}>} */
  #rows = new Map();
  /** @type {Map<number, HTMLElement>} Kept between drawings: a new bar would lose the focus, and a click under way. */
  #bars = new Map();
  #read = -1;
  #wanted = 0;
  #loading = false;
  #context;

  /** @param {ViewContext} context */
  constructor(context) {
    this.#context = context;
  }

  /** @param {State} state @param {boolean} stale */
  show(state, stale) {
    setText(this.#totals, usageLine(state) + (state.scripted ? " · scripted" : ""));
    this.#wanted = state.entries.at(-1)?.id ?? 0;
    if (!stale && !this.#loading && this.#read < this.#wanted) this.#load();
  }

  async #load() {
    const { session, signal } = this.#context;
    this.#loading = true;
    try {
      while (this.#read < this.#wanted && !signal.aborted) {
        const [wanted, after] = [this.#wanted, this.#complete];
        const { steps, complete } = await session.call(CONSOLE, "steps", [after], { change: false });
        this.#steps = [...this.#steps.filter(({ number }) => number <= after), ...steps].slice(-HELD);
        [this.#read, this.#complete] = [wanted, complete];
        this.#draw();
      }
      this.#loading = false;
    } catch (error) {
      setText(this.#problem, explain(error));
      setTimeout(() => this.#load(), RETRY_MS);
    }
  }

  #draw() {
    const [held, count] = [this.#steps, this.#steps.at(-1)?.number ?? 0];
    const part = `The newest ${held.length} of ${count} steps. The command jackline trace lists them all.`;
    setText(this.#problem, count === 0 ? "No steps yet." : count > held.length ? part : "");
    this.#drawChart(held.filter((step) => step.isModelCall));
    for (const [number, { row }] of this.#rows) {
      if (number > count - held.length) break;
      row.remove();
      this.#rows.delete(number);
    }
    for (const step of held) {
      const old = this.#rows.get(step.number);
      const shown = JSON.stringify(step);
      if (old?.shown === shown) continue;
      const details = stepDetails(step, this.#context.session);
      details.open = old?.details.open ?? false;
      const row = h("div", {}, said(step), details, ending(step));
      const focused = old?.row.contains(document.activeElement);
      if (old) old.row.replaceWith(row);
      else this.#list.append(row);
      if (focused) details.querySelector("summary")?.focus({ preventScroll: true });
      this.#rows.set(step.number, { shown, row, details });
    }
  }

  /** Where a price is unknown, or all is free, tokens stand in for dollars. @param {Step[]} calls */
  #drawChart(calls) {
    const priced = calls.some(({ usage }) => usage?.cost) && calls.every(({ usage }) => usage?.cost !== null);
    const size = (/** @type {Step} */ { usage }) => (!usage ? 0 : priced ? (usage.cost ?? 0) : usage.input + usage.output);
    const most = Math.max(0, ...calls.map(size));
    for (const [number, bar] of this.#bars) {
      if (number >= (calls[0]?.number ?? Infinity)) break;
      bar.remove();
      this.#bars.delete(number);
    }
    for (const step of calls) {
      const bar = this.#bars.get(step.number) ?? this.#addBar(step);
      bar.style.height = `${(100 * size(step)) / (most || 1)}%`;
    }
    this.#chart.hidden = this.#legend.hidden = !calls.length;
    setText(this.#title, priced ? "Cost per turn" : "Tokens per turn");
    setText(this.#legend, `Tallest: ${priced ? dollars(most) : `${most.toLocaleString("en")} tokens`}. Red is a failed attempt, amber a compaction.`);
  }

  /** @param {Step} step */
  #addBar(step) {
    const label = `Turn ${step.turn}, step ${step.number}: ${spending(step)}`;
    const kind = step.kind === "failed_attempt" ? "wasted" : step.kind === "compaction" ? "summary" : "";
    const bar = h("button", { type: "button", class: kind, title: label, "aria-label": label });
    bar.addEventListener("click", () => {
      const details = this.#rows.get(step.number)?.details;
      details?.toggleAttribute("open", true);
      details?.querySelector("summary")?.focus();
    });
    this.#bars.set(step.number, bar);
    return this.#chart.appendChild(bar);
  }
}

/** @param {Step} step */
function said({ prompt, steers }) {
  const steered = steers.map((/** @type {string} */ text) => h("p", { class: "asked steer" }, h("span", { class: "badge" }, "Steer"), text));
  return [prompt && h("p", { class: "asked" }, prompt), ...steered];
}

/** @param {Step} step */
function ending({ stopReason, error }) {
  if (stopReason === "complete") return h("p", { class: "note" }, "Run ended: complete");
  return stopReason && h("p", { class: "note bad" }, `Run ended: ${[stopReason, error].filter(Boolean).join(": ")}`);
}

/** @param {Step} step @param {Session} session */
function stepDetails(step, session) {
  const facts = [step.kind !== "undo" && `Turn ${step.turn}`, new Date(step.time).toLocaleString(), step.isModelCall && spending(step)];
  const failed = step.isError || step.kind === "failed_attempt";
  const error = step.kind === "failed_attempt" && !step.stopReason && step.error; // else the run's end shows it
  const flags = [!["ok", "denied"].includes(step.outcome) && step.outcome, ...step.events].filter(Boolean); // an event says who denied
  const blocks = (/** @type {Step} */ { text, input, output }) => [text, input, output, error].filter(Boolean).map((each) => codeBlock(each));
  /** @type {HTMLElement} */
  const texts = h("div", {}, blocks(step), step.isShortened && showAll(async () => texts.replaceChildren(...blocks(await whole(step, session)))));
  const summary = h(
    "summary",
    {},
    h("span", { class: "note" }, String(step.number)),
    h("b", {}, visible(step.name)),
    h("code", {}, visible((step.input || error || step.text).slice(0, 300))),
    h("span", { class: "note" }, duration(step.ms)),
    flags.length > 0 && h("span", { class: "flags" }, flags.map((flag) => h("span", { class: "badge" }, flag))),
  );
  const notes = [facts.filter(Boolean).join(" · "), step.notices].map((text) => text && h("p", { class: "note" }, text));
  return h("details", { class: failed ? "step failed" : "step" }, summary, notes, texts);
}

/** The texts of a step, unshortened. @param {Step} step @param {Session} session */
async function whole(step, session) {
  const [answer, result] = await Promise.all([step.entry, step.resultEntry].map((id) => id && session.entry(id)));
  const call = answer.toolCalls?.find((/** @type {{id: string}} */ { id }) => id === step.callId);
  return { text: step.text && answer.text, input: call && (call.malformed ?? JSON.stringify(call.arguments)), output: result?.text };
}

/** @param {Step} step */
function spending({ usage }) {
  if (!usage) return "no usage reported";
  const [input, cached, output] = [usage.input, usage.cacheRead, usage.output].map((count) => count.toLocaleString("en"));
  return `${input} in (${cached} cached), ${output} out, ${usage.cost === null ? "cost unknown" : dollars(usage.cost)}`;
}

/** @param {number} cost */
function dollars(cost) {
  return `$${cost.toFixed(cost > 0 && cost < 0.1 ? 4 : 2)}`;
}
