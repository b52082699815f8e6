// How each journal entry reads, apart from those of tool calls.

import { button, h } from "./dom.js";
import { explain } from "./format.js";
import { markdown } from "./markdown.js";
import { mayBeUnheard, unheardRow } from "./unheard.js";

/** @import {Entry, Session} from "./types.js" */

const IMAGE_TYPES = new Set(["image/png", "image/jpeg", "image/gif", "image/webp"]);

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

/** Null for an entry with nothing to show. @param {Entry} entry @param {Session} session @returns {HTMLElement | null} */
export function entryRow(entry, session) {
  const row = content(entry);
  if (mayBeUnheard(entry)) return unheardRow(entry, session, row);
  if (row && entry.clipped) {
    row.append(showAll(async () => row.replaceWith(content(await session.entry(entry.id)) ?? row)));
  }
  return row;
}

/** @param {() => Promise<unknown>} load */
export function showAll(load) {
  const more = button("Shortened. Show all", () => load().catch((error) => (more.textContent = `${explain(error)} Try again`)), "link");
  return more;
}

/** @param {string} title @param {string} text */
function folded(title, text) {
  return h("details", { class: "aside" }, h("summary", {}, title), h("div", { class: "prose" }, markdown(text)));
}

/** @param {string} text */
function note(text, look = "") {
  return h("div", { class: `note ${look}` }, text);
}

/** @param {{data: string, mimeType: string}} image */
function picture({ data, mimeType }) {
  if (!data || !IMAGE_TYPES.has(mimeType)) return note("Image");
  return h("img", { src: `data:${mimeType};base64,${data}`, alt: "Attached image" });
}

/** @param {Entry} entry */
function content(entry) {
  switch (entry.type) {
    case "user":
      return h("div", { class: "user", title: new Date(entry.time).toLocaleString() }, h("p", {}, entry.text), (entry.images ?? []).map(picture));
    case "assistant": {
      const thinking = (entry.thinking ?? []).map((/** @type {{text?: string}} */ part) => part.text ?? "").join("\n\n").trim();
      if (!thinking && !entry.text) return null;
      return h("div", { class: "assistant" }, thinking && folded("Thinking", thinking), h("div", { class: "prose" }, markdown(entry.text ?? "")));
    }
    case "failed_attempt":
      return note(`A model call gave no answer. ${entry.error}`);
    case "compaction":
      return h("div", {}, folded(`Context summarised, from ${entry.tokensBefore} tokens to ${entry.tokensAfter}`, entry.text));
    case "notice":
    case "rewind":
      return note(entry.text);
    case "dropped":
      return note(`A steering message never reached the model (${entry.reason}).`);
    case "fork":
      return note("Forked here from another session.");
    case "run_end":
      if (entry.stopReason === "complete") return null;
      if (entry.error && LIMITS.has(entry.stopReason)) return note(entry.error, "bad");
      return note(`${ENDINGS[entry.stopReason] ?? "The run ended."} ${entry.error ?? ""}`, entry.stopReason === "aborted" ? "" : "bad");
    default:
      return null;
  }
}
