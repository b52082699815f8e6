// Commands, output and diffs, shown exactly.

import { h } from "./dom.js";

// Controls, invisible characters and direction marks could make a command read as another one.
const HIDDEN = /(?![\n\t]|\r\n)[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu;

/** @param {string} text */
export function visible(text) {
  return text.replace(HIDDEN, (character) => `⟨U+${character.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0")}⟩`);
}

/** @param {string} text */
export function codeBlock(text, isDiff = false) {
  const shown = visible(text).replace(/\r?\n$/, "");
  if (!isDiff) return h("pre", {}, shown);
  let inHunk = !shown.includes("\n@@");
  const lines = shown.split("\n").map((line) => {
    inHunk ||= line.startsWith("@@");
    const look = !inHunk || line.startsWith("@@") ? "place" : { "+": "added", "-": "removed" }[line.charAt(0)];
    return h("span", { class: look ?? "" }, `${line}\n`);
  });
  return h("pre", { class: "diff" }, lines);
}

/** @param {Record<string, unknown>} values */
export function argumentsBlock(values) {
  const lines = Object.entries(values).map(([name, value]) => `${name}: ${typeof value === "string" ? value : JSON.stringify(value)}`);
  return codeBlock(lines.join("\n") || "No arguments");
}

/** What a question is about. @param {import("./types.js").Entry} question */
export function previewBlock({ tool, preview, arguments: values }) {
  return preview ? codeBlock(preview, tool !== "bash" && preview.startsWith("--- ")) : argumentsBlock(values ?? {});
}
