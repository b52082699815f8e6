// Markdown within a paragraph: code, emphasis and links.

import { h } from "./dom.js";

const SAFE_SCHEMES = new Set(["http:", "https:", "mailto:"]);
const MAX_DEPTH = 4;

// Every span has a greatest length, so that unclosed marks cannot make the cost grow with the square of the text.
const SPAN = new RegExp(
  [
    /\\(?<escaped>[!-/:-@[-`{-~])/,
    /(?<!`)(?<ticks>`{1,3})(?<code>[^`].{0,500}?)\k<ticks>(?!`)/,
    /(?<image>!?)\[(?<label>[^[\]\n]{0,300})\]\((?<address>(?:[^\s()]|\([^\s()]{0,100}\)){1,2000})\)/,
    /(?<bare>https?:\/\/[^\s<>]{0,2000}[^\s<>.,:;!?'")\]*])/,
    /\*\*(?<strong>\S.{0,500}?)(?<=\S)\*\*(?!\*)/,
    /~~(?<struck>\S.{0,500}?)~~/,
    /(?<![\w*])(?<mark>[*_])(?<stressed>[^\s*_].{0,300}?)(?<=\S)\k<mark>(?![\w*])/,
  ]
    .map((pattern) => pattern.source)
    .join("|"),
  "g",
);

/** @param {string} text @returns {(Node | string)[]} */
export function inline(text, depth = 0) {
  if (depth > MAX_DEPTH) return [text];
  const nodes = [];
  let at = 0;
  for (const match of text.matchAll(SPAN)) {
    nodes.push(text.slice(at, match.index), span(match.groups ?? {}, depth + 1) ?? match[0]);
    at = match.index + match[0].length;
  }
  return [...nodes, text.slice(at)];
}

/** @param {Record<string, string | undefined>} parts @param {number} depth */
function span({ escaped, code, image, label, address, bare, strong, struck, stressed }, depth) {
  if (code) return h("code", {}, code);
  if (address) return link(address, image ? [`Image: ${label || address}`] : inline(label || address, MAX_DEPTH));
  if (bare) return link(bare, [bare]);
  if (strong) return h("strong", {}, inline(strong, depth));
  if (struck) return h("del", {}, inline(struck, depth));
  if (stressed) return h("em", {}, inline(stressed, depth));
  return escaped;
}

/** Null unless the address is absolute and of a safe scheme. @param {string} address @param {(Node | string)[]} label */
function link(address, label) {
  if (!URL.canParse(address)) return null;
  const { protocol, href } = new URL(address);
  return SAFE_SCHEMES.has(protocol) ? h("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, label) : null;
}
