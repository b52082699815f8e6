// Has the server turn Markdown into trees. One call is under way at a time, with the texts of all who wait.

import { pause } from "../client/waiting.js";

/** @import {Session} from "./types.js" */
/** @import {Tree} from "./trees.js" */
/** @typedef {{blocks: Tree[], settled: number, groups: number, rest: string}} Formatted `_console/markup.py` in the server explains it */
/** @typedef {{text: string, resolve: (result: Formatted | null) => void}} Request */

export const CONSOLE = "jackline._console";
export const MAX_CHARACTERS = 400_000;
const MAX_TEXTS = 32;
const LATE_MS = 1000;
const LONGEST_PAUSE_MS = 8000;

export class Formatter {
  /** @type {Request[]} */
  #waiting = [];
  #working = false;
  #session;
  #signal;

  /** @param {Session} session @param {AbortSignal} signal */
  constructor(session, signal) {
    this.#session = session;
    this.#signal = signal;
  }

  /**
   * Outlasts any outage. The result is null for a text that costs too much.
   * @param {string} text @param {() => void} onLate @returns {Promise<Formatted | null>}
   */
  async format(text, onLate) {
    if (text.length > MAX_CHARACTERS) return null;
    const timer = setTimeout(onLate, LATE_MS);
    const result = await new Promise((resolve) => {
      this.#waiting.push({ text, resolve });
      if (!this.#working) this.#work().catch((error) => this.#signal.aborted || reportError(error));
    });
    clearTimeout(timer);
    return result;
  }

  async #work() {
    this.#working = true;
    await null; // the other rows of this frame join the call
    for (let delay = LATE_MS; this.#waiting.length && !this.#signal.aborted; ) {
      const batch = this.#takeNewest();
      try {
        const results = JSON.parse(await this.#session.call(CONSOLE, "markdown", [batch.map(({ text }) => text)], { change: false }));
        batch.forEach(({ resolve }, index) => resolve(results[index]));
        delay = LATE_MS;
      } catch {
        this.#waiting.unshift(...batch);
        await pause(delay, this.#signal);
        delay = Math.min(2 * delay, LONGEST_PAUSE_MS);
      }
    }
    this.#working = false;
  }

  #takeNewest() {
    let size = 0;
    const fitting = this.#waiting.slice(-MAX_TEXTS).reverse().filter(({ text }) => (size += text.length) <= MAX_CHARACTERS);
    return this.#waiting.splice(-fitting.length);
  }
}
