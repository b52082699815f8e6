// How each journal entry reads, apart from those of tool calls.

import { changesRow } from "./changes.js";
import { button, h } from "./dom.js";
import { explain } from "./format.js";
import { gallery } from "./images.js";
import { Prose } from "./prose.js";
import { mayBeUnheard, unheardRow } from "./unheard.js";

/** @import {Answer} from "./answer.js" */
/** @import {Formatter} from "./formatter.js" */
/** @import {ViewContext} from "./session-page.js" */
/** @import {Entry} from "./types.js" */
/** @typedef {ViewContext & {formatter: Formatter, inputs: Entry[]}} RowContext `inputs` are the entries of the messages on the page */

const LONG = 4000; // characters

/** @type {Record<string, string>} */
const ENDINGS = {
  aborted: "Stopped.",
  length: "The answer reached its length limit.",
  max_turns: "The run reached its limit of turns.",
  budget: "The run used up its budget.",
  loop: "The run was going in circles.",
  blocked: "The run was blocked.",
  timeout: "The run timed out.",
  interrupted: "The run was interrupted.",
  error: "The run failed.",
};
// The server's own sentence for these says the same, and names the limit.
const LIMITS = new Set(["length", "max_turns", "budget", "loop"]);

/** The error that a row shows. @type {WeakMap<Element, string>} */
const attemptErrors = new WeakMap();
/** @type {WeakMap<Element, string>} */
const runErrors = new WeakMap();

/** Null for an entry with nothing to show. @param {Entry} entry @param {RowContext} context @returns {HTMLElement | null} */
export function entryRow(entry, context) {
  if (entry.type === "assistant") return answerRow(entry, context, false);
  const { session, inputs } = context;
  const row = content(entry, context);
  if (mayBeUnheard(entry)) return unheardRow(entry, session, inputs, ending(entry, row, context));
  // A short message is shortened only for its images, which load by themselves.
  if (row && entry.clipped && !(entry.images?.length && entry.text.length < 500)) {
    row.append(showAll(async () => row.replaceWith(content(await session.entry(entry.id), context) ?? row)));
  }
  return ending(entry, row, context);
}

/** A run's end is followed by what the run changed. @param {Entry} entry @param {HTMLElement | null} row @param {RowContext} context */
function ending({ type, runId, error }, row, context) {
  const whole = type === "run_end" && runId ? h("div", { class: "ending" }, row, changesRow(runId, context)) : row;
  if (whole && error) (type === "run_end" ? runErrors : attemptErrors).set(whole, error);
  return whole;
}

/** Remove the row of a failed attempt if the next row ends the run with the same error. @param {Element | null} row */
export function dropIfRepeated(row) {
  const [error, next] = [row && attemptErrors.get(row), row?.nextElementSibling];
  if (error && next && runErrors.get(next)?.includes(error)) row?.remove();
}

/**
 * @param {Entry} entry @param {RowContext} context @param {boolean} whole whether to read the rest of a shortened entry at once
 * @param {Answer} [streamed] the answer as it was shown under way, which becomes the row
 */
export function answerRow(entry, { session, formatter }, whole, streamed) {
  if (!entry.text && !thinkingOf(entry)) return null;
  const row = streamed?.element ?? h("div");
  row.className = "assistant";
  row.removeAttribute("aria-busy");
  let prose = streamed?.prose ?? new Prose(formatter);
  if (!streamed) row.append(prose.element);
  const thinking = thinkingOf(entry) && folded("Thinking", async () => thinkingOf(entry.clipped ? await session.entry(entry.id) : entry), formatter);
  if (thinking) row.prepend(thinking);
  /** @param {string} text */
  const end = (text) => {
    if (streamed && !text.startsWith(streamed.text)) prose.element.replaceWith((prose = new Prose(formatter)).element);
    prose.end(text);
  };
  if (!entry.clipped || !entry.text) {
    end(entry.text);
    return row;
  }
  if (!streamed) prose.grow(entry.text);
  const load = async () => {
    end((await session.entry(entry.id)).text);
    more.remove();
  };
  const more = showAll(load);
  // An entry is also shortened for its calls alone, and then its text may be whole.
  if (whole || entry.text.length < LONG) load().catch(() => row.append(more));
  else row.append(more);
  return row;
}

/** @param {Entry} entry @returns {string} */
function thinkingOf({ thinking = [] }) {
  return thinking.map((/** @type {{text?: string}} */ part) => part.text ?? "").join("\n\n").trim();
}

/** @param {() => Promise<unknown>} load */
export function showAll(load) {
  const more = button("Shortened. Show all", () => load().catch((error) => (more.textContent = `${explain(error)} Try again`)), "link");
  return more;
}

/** @param {string} title @param {() => Promise<string>} read @param {Formatter} formatter */
function folded(title, read, formatter) {
  const [summary, fold] = [h("summary", {}, title), h("details", { class: "aside" })];
  fold.addEventListener("toggle", async () => {
    if (!fold.open || fold.querySelector(".prose")) return;
    fold.replaceChildren(summary, await read().then((text) => new Prose(formatter).end(text).element, (error) => note(explain(error))));
  });
  fold.append(summary);
  return fold;
}

/** A run's typed result. @param {unknown} output @param {Formatter} formatter */
function result(output, formatter) {
  const json = new Prose(formatter).end(`\`\`\`json\n${JSON.stringify(output, null, 2)}\n\`\`\``);
  return h("section", { class: "result" }, h("h2", {}, "Result"), json.element);
}

/** @param {string} text */
function note(text, look = "") {
  return h("div", { class: `note ${look}` }, text);
}

/** @param {Entry} entry @param {RowContext} context */
function content(entry, { session, formatter }) {
  switch (entry.type) {
    case "user":
      return h("div", { class: "user", title: new Date(entry.time).toLocaleString() }, entry.text && h("p", {}, entry.text), gallery(entry, session));
    case "run_start":
      return entry.undoes ? note("An undo takes back an earlier run's changes to files.") : null;
    case "failed_attempt":
      return note(`A model call gave no answer. ${entry.error}`);
    case "compaction":
      return h("div", {}, folded(`Context summarised, from ${entry.tokensBefore} tokens to ${entry.tokensAfter}`, async () => entry.text, formatter));
    case "notice":
      return entry.kind === "undone" ? null : note(entry.text); // that one is for the model; the undo's changes follow
    case "rewind":
      return note(entry.text);
    case "dropped":
      return note(`A steering message never reached the model (${entry.reason}).`);
    case "fork":
      return note("Forked here from another session.");
    case "run_end":
      if (entry.stopReason === "complete") return (entry.output ?? null) === null ? null : result(entry.output, formatter);
      if (entry.error && LIMITS.has(entry.stopReason)) return note(entry.error, "bad");
      return note(`${ENDINGS[entry.stopReason] ?? "The run ended."} ${entry.error ?? ""}`, entry.stopReason === "aborted" ? "" : "bad");
    default:
      return null;
  }
}
