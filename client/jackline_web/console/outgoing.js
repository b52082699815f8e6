// Messages between the composer and the server's journal. Each is stored, with its key, before it leaves, and keeps
// that key through every attempt, so that it can be neither lost nor stored twice. They outlive the view that sent them.

import { identityOf } from "../client/access.js";
import { randomHex } from "../client/calls.js";
import { FatalError, OutcomeUnknown, ServerError } from "../client/jackline.js";
import { thumbnail } from "./attachments.js";
import { button, fill, h } from "./dom.js";
import { explain } from "./format.js";
import { settle } from "./settle.js";

/** @import {Held} from "./held.js" */
/** @import {Client, Draft, Session} from "./types.js" */
/** @import {Shelf} from "./shelf.js" */

/** @typedef {{runId?: string | null, questionId?: string}} Aim the run to steer, or the question to reply to */
/** @typedef {Draft & Aim & {key: string, principal: string, time: number, inDoubt?: boolean}} Message `inDoubt` says that an earlier attempt may have arrived */

/** The event that asks the composer to take a message back. */
export const EDIT = "edit-message";

const SHELVED = "message ";
const TOO_LATE = ["run_ended", "question_closed"];
const UNKNOWN = "Outcome unknown. This may have arrived.";

export class Outgoing {
  element = h("div", { class: "rows" });
  /** @type {Map<string, HTMLElement>} */
  #rows = new Map();
  #client;
  #held;
  #shelf;

  /** @param {Client} client @param {Held} held @param {Shelf} shelf @param {AbortSignal} signal */
  constructor(client, held, shelf, signal) {
    this.#client = client;
    this.#held = held;
    this.#shelf = shelf;
    shelf.watch((name) => name.startsWith(SHELVED) && !shelf.get(name) && this.#drop(name.slice(SHELVED.length)), signal);
    for (const message of this.#shelved) {
      if (message.refused) this.#refused(message, message.refused);
      else this.#settle(message);
    }
  }

  /** False if the message could not be stored, and so was not sent. @param {Draft} draft @param {Aim} aim */
  send(draft, aim = {}) {
    const message = { ...draft, ...aim, key: randomHex(16), principal: this.#principal, time: Date.now() };
    if (!this.#shelf.set(SHELVED + message.key, message)) return false;
    this.#attempt(message);
    return true;
  }

  /** The texts of the messages that are not known to be stored, oldest first. @returns {string[]} */
  get texts() {
    return this.#shelved.map(({ text }) => text);
  }

  get #shelved() {
    return this.#shelf.all(SHELVED).sort((a, b) => a.time - b.time);
  }

  get #principal() {
    return identityOf(this.#client.access);
  }

  /** @param {Message} message @param {boolean} again whether a person asked for it, so that it goes even if its aim is gone */
  async #attempt(message, again = false) {
    this.#shelf.set(SHELVED + message.key, { ...message, refused: undefined });
    this.#draw(message, "sending", "Sending…");
    const stopListening = this.#held.session.connection.listen(({ status }) => {
      if (status === "reconnecting") this.#draw(message, "unknown", "Outcome unknown. Once the link is back, this is sent unless it has arrived.");
    });
    await this.#held.during(async (session) => {
      try {
        await deliver(session, message).finally(stopListening);
        this.#drop(message.key);
      } catch (error) {
        // The server refuses a key only if nothing was stored under it.
        const tooLate = error instanceof ServerError && TOO_LATE.includes(error.code);
        if (tooLate && again) return this.#attempt({ ...message, runId: null, questionId: undefined });
        if (error instanceof FatalError && error.code === "closed") return; // signed out: it stays on the shelf
        const inDoubt = !tooLate && (message.inDoubt || error instanceof OutcomeUnknown);
        if (inDoubt) this.#unknown(message);
        else this.#refused(message, explain(error));
        this.#held.warnIfAway(inDoubt ? "A message may not have arrived." : `A message was not sent. ${explain(error)}`);
      }
    });
  }

  /** Finds out what became of a message that an earlier page sent. @param {Message} message */
  async #settle(message) {
    this.#draw(message, "unknown", `${UNKNOWN} The server will be asked.`);
    const request = this.#client.unknownRequests.find(({ key }) => key === message.key);
    const status = request && (await settle(() => this.#client.resolve(request)));
    if (status === "committed") this.#drop(message.key);
    else if (status === "not_committed" && !message.inDoubt) this.#refused(message, "It never reached the server.");
    else this.#unknown(message);
  }

  /** Keys belong to a principal, so only the same one can repeat a message safely. @param {Message} message */
  #unknown(message) {
    this.#draw(message, "unknown", UNKNOWN, [
      message.principal === this.#principal && button("Send unless it arrived", () => this.#attempt({ ...message, inDoubt: true }, true), "link"),
      button("Discard", () => this.#drop(message.key), "link"),
    ]);
  }

  /** @param {Message} message @param {string} reason */
  #refused(message, reason) {
    if (!this.#shelf.get(SHELVED + message.key)) return this.#drop(message.key); // another tab has dealt with it
    this.#shelf.set(SHELVED + message.key, { ...message, refused: reason });
    const edit = () => {
      this.#drop(message.key); // first, to leave room for it as a draft
      this.element.dispatchEvent(new CustomEvent(EDIT, { bubbles: true, detail: message }));
    };
    this.#draw(message, "refused", `Not sent. ${reason}`, [
      button("Send again", () => this.#attempt({ ...message, principal: this.#principal }, true), "link"),
      button("Edit", edit, "link"),
    ]);
  }

  /** @param {Message} message @param {string} look @param {string} words @param {(HTMLElement | false)[]} actions */
  #draw({ key, text, images = [] }, look, words, actions = []) {
    const row = this.#rows.get(key) ?? this.element.appendChild(h("div"));
    this.#rows.set(key, row);
    row.className = `pending ${look}`;
    fill(row, images.map(thumbnail), h("p", {}, text), h("div", { class: "outcome", role: "status" }, words, actions));
  }

  /** @param {string} key */
  #drop(key) {
    this.#shelf.set(SHELVED + key, null);
    this.#rows.get(key)?.remove();
    this.#rows.delete(key);
  }
}

/** @param {Session} session @param {Message} message @returns {Promise<unknown>} */
function deliver(session, { key, text, images, runId, questionId }) {
  if (questionId) return session.answer(questionId, "reply", text, { key });
  return runId ? session.steer(runId, text, { key, images }) : session.prompt(text, { key, images });
}
