// Messages between the composer and the server's journal. Each is stored, with its key, before it leaves, and keeps
// that key through every attempt, so that it can be neither lost nor stored twice.

import { identityOf } from "../client/access.js";
import { OutcomeUnknown } from "../client/jackline.js";
import { button, fill, h } from "./dom.js";
import { explain } from "./format.js";
import { settle } from "./settle.js";

/** @import {Client, Session} from "./types.js" */
/** @import {Shelf} from "./shelf.js" */

/**
 * `inDoubt` says that an earlier attempt may have arrived, whatever becomes of this one.
 * @typedef {{key: string, text: string, runId: string | null, principal: string, time: number, inDoubt?: boolean}} Message
 */

const SHELVED = "message ";

export class Outgoing {
  element = h("div", { class: "rows" });
  /** @type {Map<string, HTMLElement>} */
  #rows = new Map();
  #client;
  #session;
  #shelf;
  #edit;

  /**
   * @param {Client} client @param {Session} session @param {Shelf} shelf
   * @param {(text: string) => void} edit hands a text back to the composer
   * @param {AbortSignal} signal
   */
  constructor(client, session, shelf, edit, signal) {
    this.#client = client;
    this.#session = session;
    this.#shelf = shelf;
    this.#edit = edit;
    shelf.watch((name) => name.startsWith(SHELVED) && !shelf.get(name) && this.#drop(name.slice(SHELVED.length)), signal);
    for (const message of shelf.all(SHELVED).sort((a, b) => a.time - b.time)) {
      if (message.refused) this.#refused(message, message.refused);
      else this.#settle(message);
    }
  }

  /** False if the message could not be stored, and so was not sent. @param {string} text @param {string | null} runId the run to steer */
  send(text, runId) {
    // randomUUID is missing from pages that are not a secure context.
    const key = crypto.getRandomValues(new Uint32Array(4)).join("-");
    const message = { key, text, runId, principal: this.#principal, time: Date.now() };
    if (!this.#shelf.set(SHELVED + key, message)) return false;
    this.#attempt(message);
    return true;
  }

  get #principal() {
    return identityOf(this.#client.access);
  }

  /** @param {Message} message */
  async #attempt(message) {
    const { key, text, runId, inDoubt } = message;
    this.#shelf.set(SHELVED + key, { ...message, refused: undefined });
    this.#draw(message, "sending", "Sending…");
    try {
      await (runId ? this.#session.steer(runId, text, { key }) : this.#session.prompt(text, { key }));
      this.#drop(key);
    } catch (error) {
      if (inDoubt || error instanceof OutcomeUnknown) await this.#settle(message);
      else this.#refused(message, explain(error));
    }
  }

  /** @param {Message} message */
  async #settle(message) {
    this.#draw(message, "unknown", "Outcome unknown. This may have arrived; the server will be asked.");
    const request = this.#client.unknownRequests.find(({ key }) => key === message.key);
    const status = request && (await settle(() => this.#client.resolve(request)));
    if (status === "committed") return this.#drop(message.key);
    if (status === "not_committed" && !message.inDoubt) return this.#refused(message, "It never reached the server.");
    // Another tab sent it, or the server cannot tell. Keys belong to a principal, so only the same one can repeat it safely.
    this.#draw(message, "unknown", "Outcome unknown. This may have arrived.", [
      message.principal === this.#principal && button("Send unless it arrived", () => this.#attempt({ ...message, inDoubt: true }), "link"),
      button("Discard", () => this.#drop(message.key), "link"),
    ]);
  }

  /** @param {Message} message @param {string} reason */
  #refused(message, reason) {
    if (!this.#shelf.get(SHELVED + message.key)) return this.#drop(message.key); // another tab has dealt with it
    this.#shelf.set(SHELVED + message.key, { ...message, refused: reason });
    const edit = () => {
      this.#edit(message.text);
      this.#drop(message.key);
    };
    this.#draw(message, "refused", `Not sent. ${reason}`, [
      button("Send again", () => this.#attempt({ ...message, principal: this.#principal }), "link"),
      button("Edit", edit, "link"),
    ]);
  }

  /** @param {Message} message @param {string} look @param {string} words @param {(HTMLElement | false)[]} actions */
  #draw({ key, text }, look, words, actions = []) {
    const row = this.#rows.get(key) ?? this.element.appendChild(h("div"));
    this.#rows.set(key, row);
    row.className = `pending ${look}`;
    fill(row, h("p", {}, text), h("div", { class: "outcome", role: "status" }, words, actions));
  }

  /** @param {string} key */
  #drop(key) {
    this.#shelf.set(SHELVED + key, null);
    this.#rows.get(key)?.remove();
    this.#rows.delete(key);
  }
}
