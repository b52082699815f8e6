// The box in which a person writes. Its draft is stored at every keystroke.

import { button, h, setText } from "./dom.js";

/** @import {Shelf} from "./shelf.js" */
/** @import {State} from "./types.js" */

const NO_ROOM = "This browser has no room to keep the message. Shorten it, or clear this site's data.";

export class Composer {
  #box = h("textarea", { rows: "1", "aria-label": "Message" });
  #hint = h("span", { class: "hint" });
  #send = button("Send", () => this.#submit(true), "primary");
  #queue = button("Queue", () => this.#submit(false));
  #stop = button("Stop", () => this.#run && this.#actions.abort(this.#run.runId));
  element = h("div", { class: "composer" }, this.#box, h("div", { class: "actions" }, this.#hint, this.#stop, this.#queue, this.#send));
  /** @type {State["run"]} */
  #run = null;
  #stale = true;
  #kept = true;
  #shelf;
  #actions;

  /**
   * @param {Shelf} shelf
   * @param {{send: (text: string, runId: string | null) => boolean, abort: (runId: string) => unknown}} actions
   * @param {AbortSignal} signal
   */
  constructor(shelf, actions, signal) {
    this.#shelf = shelf;
    this.#actions = actions;
    const load = () => {
      this.#box.value = shelf.get("draft") ?? "";
      this.#draw();
    };
    load();
    shelf.watch((name) => name === "draft" && load(), signal);
    this.#box.addEventListener("input", () => this.#save());
    this.#box.addEventListener("keydown", (event) => {
      if (event.isComposing) return;
      if (event.key === "Escape" && !this.#stale) this.#stop.click();
      // A phone's keyboard has no Shift+Enter, so there Enter makes a new line.
      if (event.key === "Enter" && !event.shiftKey && !matchMedia("(pointer: coarse)").matches) {
        event.preventDefault();
        this.#submit(!event.altKey);
      }
    });
  }

  focus() {
    this.#box.focus();
  }

  /** @param {string} text */
  insert(text) {
    this.#box.value = [text, this.#box.value].filter(Boolean).join("\n\n");
    this.#save();
    this.focus();
  }

  /** @param {State["run"]} run @param {boolean} stale */
  show(run, stale) {
    if (run === this.#run && stale === this.#stale) return;
    this.#run = run;
    this.#stale = stale;
    this.#draw();
  }

  get #steerable() {
    return this.#run?.kind === "prompt" ? this.#run.runId : null;
  }

  /** @param {boolean} steer */
  #submit(steer) {
    if (this.#send.disabled) return;
    if (this.#actions.send(this.#box.value, steer ? this.#steerable : null)) this.#box.value = "";
    this.#save();
    if (this.#box.value) setText(this.#hint, NO_ROOM);
    this.focus();
  }

  #save() {
    this.#kept = this.#shelf.set("draft", this.#box.value || null);
    this.#draw();
  }

  #draw() {
    this.#box.placeholder = this.#steerable ? "Steer this run…" : "Write a message…";
    this.#send.disabled = this.#queue.disabled = this.#stale || !this.#box.value.trim();
    this.#stop.disabled = this.#stale;
    this.#stop.hidden = !this.#run;
    this.#queue.hidden = !this.#steerable;
    setText(this.#send, this.#steerable ? "Steer" : "Send");
    const keys = this.#steerable ? "Enter steers · Alt+Enter queues · Esc stops" : "Enter sends · Shift+Enter for a new line";
    setText(this.#hint, !this.#kept ? NO_ROOM : this.#stale ? "Your draft is kept." : keys);
    this.#hint.classList.toggle("keys", this.#kept && !this.#stale);
  }
}
