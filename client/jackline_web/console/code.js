// Commands, output and diffs, shown exactly.

import { button, h } from "./dom.js";

// Controls, invisible characters and direction marks could make a command read as another one. A joiner between two
// emoji is not hidden: it shows as one picture.
const HIDDEN = /((?![\n\t]|\r\n|(?<=\p{Extended_Pictographic}[\ufe0f\p{Emoji_Modifier}]?)\u200d\p{Extended_Pictographic})[\p{Cc}\p{Cf}\p{Zl}\p{Zp}])/gu;
const COPIED_MS = 2000;

/** @param {string} text */
export function visible(text) {
  return text.replace(HIDDEN, (character) => `⟨U+${character.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0")}⟩`);
}

/**
 * Reads as `visible` does, but copies as the text itself: the style sheet draws each hidden character's name.
 * @param {string} text @returns {import("./trees.js").Tree[]}
 */
export function exactly(text) {
  return text.split(HIDDEN).map((part, index) => (index % 2 ? ["bdi", { "data-name": visible(part) }, part] : part)).filter(Boolean);
}

/** @param {string} text */
function exactNodes(text) {
  return exactly(text).map((part) => (typeof part === "string" ? part : h("bdi", part[1], part[2])));
}

/** Frames a block of code, with a button that copies it. @param {HTMLElement} pre */
export function copyable(pre, language = "", text = () => pre.textContent?.replace(/\n$/, "") ?? "") {
  const copy = button("Copy", async () => {
    try {
      await navigator.clipboard.writeText(text());
      copy.textContent = "Copied";
    } catch {
      getSelection()?.selectAllChildren(pre);
      copy.textContent = "Selected: copy it by hand";
    }
    setTimeout(() => (copy.textContent = "Copy"), COPIED_MS);
  }, "copy");
  pre.tabIndex = 0; // so that the arrow keys scroll it
  return h("div", { class: "code" }, h("div", { class: "code-bar" }, h("span", { "data-language": language }), copy), pre);
}

/** @param {string} text */
export function codeBlock(text, isDiff = false, copied = text) {
  return copyable(block(text, isDiff, exactNodes), "", () => copied);
}

/** @param {string} text @param {boolean} isDiff @param {(text: string) => string | (Node | string)[]} spell */
function block(text, isDiff, spell = visible) {
  const shown = text.replace(/\r?\n$/, "");
  if (!isDiff) return h("pre", {}, spell(shown));
  let inHunk = !/^@@/m.test(shown);
  const lines = shown.split("\n").map((line) => {
    inHunk ||= line.startsWith("@@");
    const look = !inHunk || line.startsWith("@@") ? "place" : { "+": "added", "-": "removed" }[line.charAt(0)];
    return h("span", { class: look ?? "" }, spell(`${line}\n`));
  });
  return h("pre", { class: "diff" }, h("div", {}, lines));
}

/** @param {Record<string, unknown>} values */
export function argumentsText(values) {
  const lines = Object.entries(values).map(([name, value]) => `${name}: ${typeof value === "string" ? value : JSON.stringify(value)}`);
  return lines.join("\n") || "No arguments";
}

/** @param {Record<string, unknown>} values */
export function argumentsBlock(values) {
  return block(argumentsText(values), false);
}

/** @param {import("./types.js").Entry} question */
export function previewsDiff({ tool, preview }) {
  return tool !== "bash" && preview.startsWith("--- ");
}

/** What a question is about. Its lines wrap, so that none of it is out of sight. @param {import("./types.js").Entry} question */
export function previewBlock(question) {
  return question.preview ? block(question.preview, previewsDiff(question)) : argumentsBlock(question.arguments ?? {});
}
