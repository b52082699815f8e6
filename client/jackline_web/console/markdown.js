// The common part of Markdown, as DOM nodes. HTML stays text, and an image is only a link.

import { codeBlock } from "./code.js";
import { h } from "./dom.js";
import { inline } from "./markdown-inline.js";

const MAX_DEPTH = 8;
const MAX_COLUMNS = 40;
const FENCE = /^( {0,3})(`{3,}(?=[^`]*$)|~{3,}) *([\w+-]*)/;
const HEADING = /^ {0,3}(#{1,6}) +(.*)/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( {0,3})(?:[-*+]|(\d{1,9})[.)]) /;
const HEADING_TAGS = /** @type {const} */ (["h2", "h3", "h4"]); // h1 is the session's name

/** @typedef {(lines: string[], at: number, depth: number) => [HTMLElement, number] | null} Reader gives a block and the line after it */

/** @param {string} text */
export function markdown(text) {
  return blocks(text.split(/\r?\n/), 0);
}

/** @param {string[]} lines @param {number} depth @returns {HTMLElement[]} */
function blocks(lines, depth) {
  if (depth > MAX_DEPTH) return [h("p", {}, lines.join("\n"))];
  const nodes = [];
  for (let at = 0; at < lines.length; ) {
    if (!lines[at]?.trim()) {
      at += 1;
      continue;
    }
    let block = null;
    for (const read of [fence, oneLine, quote, list, table]) block ??= read(lines, at, depth);
    block ??= paragraph(lines, at);
    nodes.push(block[0]);
    at = block[1];
  }
  return nodes;
}

/** The first line from `at` on that fails the test. @param {string[]} lines @param {number} at @param {(line: string, at: number) => boolean} test */
function skip(lines, at, test) {
  while (at < lines.length && test(lines[at] ?? "", at)) at += 1;
  return at;
}

/** @type {Reader} */
function fence(lines, at) {
  const [, indent = "", marks, language] = FENCE.exec(lines[at] ?? "") ?? [];
  if (!marks) return null;
  const end = skip(lines, at + 1, (line) => !(line.trim().startsWith(marks) && /^[`~]+$/.test(line.trim())));
  const code = lines.slice(at + 1, end).map((line) => dedent(line, indent.length));
  return [codeBlock(code.join("\n"), language === "diff"), end + 1];
}

/** @type {Reader} */
function oneLine(lines, at) {
  if (RULE.test(lines[at] ?? "")) return [h("hr"), at + 1];
  const [, marks, text = ""] = HEADING.exec(lines[at] ?? "") ?? [];
  return marks ? [h(HEADING_TAGS[marks.length - 1] ?? "h4", {}, inline(text)), at + 1] : null;
}

/** @type {Reader} */
function quote(lines, at, depth) {
  const end = skip(lines, at, (line) => QUOTE.test(line));
  const inner = lines.slice(at, end).map((line) => line.replace(QUOTE, ""));
  return end > at ? [h("blockquote", {}, blocks(inner, depth + 1)), end] : null;
}

/** @type {Reader} */
function list(lines, at, depth) {
  const first = ITEM.exec(lines[at] ?? "");
  if (!first) return null;
  const element = first[2] ? h("ol", { start: first[2] }) : h("ul");
  for (let item; (item = ITEM.exec(lines[at] ?? "")) && !item[2] === !first[2]; ) {
    const [marker, indent = ""] = item;
    const end = skip(lines, at + 1, (line) => !line.trim() || line.startsWith(`${indent}  `));
    const inner = lines.slice(at, end).map((line, row) => (row ? dedent(line, marker.length) : line.slice(marker.length)));
    element.append(h("li", {}, blocks(inner, depth + 1)));
    at = end;
  }
  return [element, at];
}

/** @type {Reader} */
function table(lines, at) {
  if (!startsTable(lines, at)) return null;
  const end = skip(lines, at + 2, (line) => line.includes("|"));
  /** @param {string} line @param {"th" | "td"} tag */
  const row = (line, tag) => h("tr", {}, cells(line).map((cell) => h(tag, {}, inline(cell))));
  const body = lines.slice(at + 2, end).map((line) => row(line, "td"));
  return [h("div", { class: "table" }, h("table", {}, row(lines[at] ?? "", "th"), body)), end];
}

/** @param {string[]} lines @param {number} at @returns {[HTMLElement, number]} */
function paragraph(lines, at) {
  const starts = [FENCE, HEADING, RULE, QUOTE, ITEM];
  const end = skip(lines, at + 1, (line, row) => !!line.trim() && !starts.some((start) => start.test(line)) && !startsTable(lines, row));
  return [h("p", {}, inline(lines.slice(at, end).join("\n"))), end];
}

/** @param {string[]} lines @param {number} at */
function startsTable(lines, at) {
  const under = lines[at + 1] ?? "";
  if (!lines[at]?.includes("|") || !under.includes("|")) return false;
  const rules = cells(under);
  return rules.length <= MAX_COLUMNS && rules.every((cell) => /^:?-+:?$/.test(cell));
}

/** @param {string} line */
function cells(line) {
  const parts = line.trim().replace(/^\||(?<!\\)\|$/g, "").split(/(?<!\\)\|/);
  return parts.map((cell) => cell.trim().replaceAll("\\|", "|"));
}

/** @param {string} line @param {number} most */
function dedent(line, most) {
  return line.slice(Math.min(most, line.length - line.trimStart().length));
}
