// A session's trace: a bar for what each model call cost, and a row for each step.

import { h, setText } from "./dom.js";
import { duration, explain, usageLine } from "./format.js";
import { Steps } from "./steps.js";

/** @import {State} from "./types.js" */
/** @import {Step} from "./steps.js" */
/** @import {ViewContext} from "./session-page.js" */

export class Timeline {
  #title = h("h2");
  #totals = h("p", { class: "note usage" });
  #problem = h("p", { class: "note", role: "status" }, "Loading…");
  #chart = h("div", { class: "chart", role: "group", "aria-label": "Model calls" });
  #legend = h("p", { class: "note" });
  #list = h("div", { class: "steps" });
  element = h("div", { class: "view timeline" }, h("div", { class: "column" }, this.#title, this.#totals, this.#chart, this.#legend, this.#problem, this.#list));
  #steps = new Steps();
  /** @type {Map<number, {shown: string, row: HTMLElement, details: HTMLDetailsElement}>} */
  #rows = new Map();
  /** @type {Map<number, HTMLElement>} Kept between drawings: a new bar would lose the focus, and a click under way. */
  #bars = new Map();
  #read = 0;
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
    if (!stale && !this.#loading && (this.#read < this.#wanted || !this.#read)) this.#load();
  }

  async #load() {
    const { session, signal } = this.#context;
    this.#loading = true;
    try {
      for (let going = true; going && !signal.aborted; ) {
        const { entries } = await session.history({ after: this.#read, limit: 1000, whole: true });
        for (const entry of entries) this.#steps.add(entry);
        this.#read = entries.at(-1)?.id ?? this.#read;
        going = entries.length > 0 && this.#read < this.#wanted;
      }
      this.#draw();
    } catch (error) {
      setText(this.#problem, explain(error));
    } finally {
      this.#loading = false;
    }
  }

  #draw() {
    const { held, count } = this.#steps;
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
      const details = stepDetails(step);
      details.open = old?.details.open ?? false;
      const ending = step.stop && h("p", { class: step.stop === "complete" ? "note" : "note bad" }, `Run ended: ${step.stop}`);
      const row = h("div", {}, step.prompt && h("p", { class: "asked" }, step.prompt), details, ending);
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
    const kind = step.kind === "failed attempt" ? "wasted" : step.kind === "compaction" ? "summary" : "";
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
function stepDetails(step) {
  const facts = [`Turn ${step.turn}`, new Date(step.time).toLocaleString(), step.isModelCall && spending(step)];
  return h(
    "details",
    { class: step.failed ? "step failed" : "step" },
    h(
      "summary",
      {},
      h("span", { class: "note" }, String(step.number)),
      h("b", {}, step.kind),
      h("code", {}, step.input),
      step.flag && h("span", { class: "badge" }, step.flag),
      h("span", { class: "note" }, duration(step.ms)),
    ),
    h("p", { class: "note" }, facts.filter(Boolean).join(" · ")),
    [step.input, step.output].map((text) => text && h("pre", {}, text)),
  );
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
