// A text in Markdown, which may grow. What the server has yet to format, as in an outage, is shown as plain text.

import { h } from "./dom.js";
import { MAX_CHARACTERS } from "./formatter.js";
import { draw } from "./trees.js";

/** @import {Formatted, Formatter} from "./formatter.js" */
/** @import {Tree} from "./trees.js" */

const PIECE = 8000; // characters, which are soon drawn
const LEAST_PAUSE_MS = 30;

export class Prose {
  #formatted = h("div", { class: "blocks" });
  #plain = h("div", { class: "unformatted" });
  element = h("div", { class: "prose" }, this.#formatted, this.#plain);
  #text = "";
  #ended = false;
  #working = false;
  #late = false;
  /** How much of the text is formatted. */
  #length = 0;
  /** The blocks that will not change, and the groups of lines of the next that will not. @type {Tree[]} */
  #settled = [];
  /** @type {Tree[]} */
  #groups = [];
  #rest = "";
  #formatter;

  /** @param {Formatter} formatter */
  constructor(formatter) {
    this.#formatter = formatter;
  }

  /** @param {string} text begins with the text so far */
  grow(text) {
    this.#text = text;
    this.#drawPlain();
    if (!this.#working) this.#work();
  }

  /** @param {string} text the whole of it, which need not begin with the text so far */
  end(text) {
    this.#ended = true;
    this.grow(text);
    return this;
  }

  async #work() {
    this.#working = true;
    const fitsOneCall = () => this.#ended && this.#text.length <= MAX_CHARACTERS;
    // Only a whole text has all its link definitions, and the colours of a string that spans many lines.
    while (this.#length < this.#text.length && !(fitsOneCall() && (!this.#length || this.#text.length - this.#length < PIECE))) {
      const piece = this.#text.slice(this.#length, this.#length + PIECE).replace(/[\ud800-\udbff]$/, "");
      const began = performance.now();
      const result = await this.#format(this.#rest + piece);
      if (!result) return this.#giveUp();
      this.#add(result, piece.length);
      // A long list or table is sent again each time, so it is sent less often.
      await new Promise((wake) => setTimeout(wake, Math.max(LEAST_PAUSE_MS, Math.min(performance.now() - began, this.#rest.length / 50))));
    }
    if (!fitsOneCall()) return void (this.#working = false);
    const result = await this.#format(this.#text);
    if (!result) return this.#giveUp();
    [this.#settled, this.#groups] = [[], []];
    this.#add(result, this.#text.length - this.#length);
  }

  /** @param {string} text */
  async #format(text) {
    const result = await this.#formatter.format(text, () => this.#giveUp());
    this.#late = false;
    return result;
  }

  /** Shows the rest as plain text, until a result comes. */
  #giveUp() {
    this.#late = true;
    this.#drawPlain();
  }

  /** @param {Formatted} result @param {number} length how much more of the text it covers */
  #add({ blocks, settled, groups, rest }, length) {
    if (this.#groups.length) /** @type {any[]} */ (blocks[0]).splice(2, 0, ...this.#groups);
    draw(this.#formatted, [...this.#settled, ...blocks]);
    const kept = groups + (settled ? 0 : this.#groups.length);
    this.#groups = kept ? /** @type {any[]} */ (blocks[settled]).slice(2, 2 + kept) : [];
    this.#settled.push(...blocks.slice(0, settled));
    this.#rest = rest;
    this.#length += length;
    this.#drawPlain();
  }

  #drawPlain() {
    const text = this.#late || (this.#ended && !this.#length) ? this.#text.slice(this.#length) : "";
    draw(this.#plain, text ? [text] : []);
    this.#plain.classList.toggle("late", this.#late);
  }
}
