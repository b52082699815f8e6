// The signed-in console: the list of sessions, beside the page that the address names.

import { addressOf, readAddress } from "./address.js";
import { Directory } from "./directory.js";
import { h } from "./dom.js";
import { explain, nameOf } from "./format.js";
import { HeldSessions } from "./held.js";
import { buttonWithIcon } from "./icons.js";
import { Notifier } from "./notifier.js";
import { rightsOf } from "./rights.js";
import { SessionList } from "./session-list.js";
import { SessionPage } from "./session-page.js";
import { toast } from "./toast.js";

/** @import {Client} from "./types.js" */

export class App {
  /** @type {SessionPage | null} */
  #page = null;
  #creating = false;
  #client;
  #held;
  #directory;
  #list;
  #welcome;

  /** @param {Client} client @param {() => void} signOut @param {AbortSignal} signal */
  constructor(client, signOut, signal) {
    this.#client = client;
    this.#held = new HeldSessions(client, signal);
    const notifier = new Notifier();
    this.#directory = new Directory(client, signal, () => {
      this.#show();
      notifier.follow(this.#directory.sessions ?? []);
    });
    const create = rightsOf(client.access).manage ? () => this.#create() : null;
    this.#list = new SessionList(client, this.#directory, { create, signOut, notify: notifier.element }, signal);
    this.#welcome = welcome(create);
    this.element = h("div", { class: "app" }, this.#list.element, this.#welcome);
    addEventListener("hashchange", () => this.#route(), { signal });
    // A file that is dropped beside the composer would otherwise take the place of the page.
    for (const type of /** @type {const} */ (["dragover", "drop"])) {
      addEventListener(type, (event) => event.dataTransfer?.types.includes("Files") && event.preventDefault(), { signal });
    }
    signal.addEventListener("abort", () => this.#page?.close());
    this.#route(client.access?.sessionId);
  }

  /** @param {string | null} [only] the one session that the token is for */
  #route(only) {
    if (only && readAddress().id !== only) history.replaceState(null, "", addressOf(only));
    const { id, view } = readAddress();
    if (id !== (this.#page?.id ?? null)) {
      this.#page?.close();
      this.#page = id ? new SessionPage(this.#client, this.#held, id) : null;
      this.element.lastElementChild?.replaceWith(this.#page?.element ?? this.#welcome);
    }
    this.#page?.choose(view);
    this.element.classList.toggle("in-session", !!this.#page);
    this.#show();
  }

  #show() {
    const sessions = this.#directory.sessions ?? [];
    const open = sessions.find(({ sessionId }) => sessionId === this.#page?.id);
    if (open) this.#page?.describe(open);
    this.#list.show(this.#page?.id ?? null);
    const waiting = sessions.filter(({ status }) => status === "waiting").length;
    document.title = `${waiting ? `(${waiting}) ` : ""}${open ? `${nameOf(open)} · ` : ""}Jackline`;
  }

  async #create() {
    if (this.#creating) return;
    this.#creating = true;
    try {
      const session = await this.#client.createSession();
      session.close();
      location.hash = addressOf(session.id);
    } catch (error) {
      toast(`No session was made. ${explain(error)}`);
    }
    this.#creating = false;
  }
}

/** @param {(() => void) | null} create */
function welcome(create) {
  const words = create ? "Sessions live on the server. Start a run, leave, and come back from anywhere." : "Choose one from the list to follow it.";
  const logo = h("img", { src: "icon.svg", alt: "" });
  const start = create && buttonWithIcon("plus", "Start a session", create, "primary");
  return h("main", {}, h("div", { class: "empty welcome" }, logo, h("h1", {}, create ? "What shall we work on?" : "Choose a session"), h("p", {}, words), start));
}
