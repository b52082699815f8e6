// One open session: its heading, the state of its link, and a view of it.

import { addressOf } from "./address.js";
import { codeBlock } from "./code.js";
import { Conversation } from "./conversation.js";
import { fill, h, setText } from "./dom.js";
import { explain, liveStatus, nameOf } from "./format.js";
import { icon } from "./icons.js";
import { rightsOf } from "./rights.js";
import { sessionMenu } from "./session-menu.js";
import { Timeline } from "./timeline.js";

/** @import {Held, HeldSessions} from "./held.js" */
/** @import {Shelf} from "./shelf.js" */
/** @import {Client, Session, State, Summary} from "./types.js" */
/**
 * A view ends when `signal` aborts. A change that it makes in `held.during` goes on after that. A viewer has no shelf.
 * @typedef {{client: Client, session: Session, held: Held, shelf: Shelf | null, signal: AbortSignal}} ViewContext
 */
/** @typedef {{element: HTMLElement, show: (state: State, stale: boolean) => void, focus?: () => void}} View */

/** The ways to look at a session. With more than one, the heading shows a tab for each. @type {Record<string, new (context: ViewContext) => View>} */
const VIEWS = { Conversation, Timeline };

export class SessionPage {
  #title = h("h1", {}, "Opening…");
  #status = h("span", { hidden: "" });
  #tabs = h("nav", { class: "tabs", "aria-label": "Views" });
  #back = h("a", { class: "back round", href: "#", "aria-label": "All sessions" }, icon("back"));
  #header = h("header", {}, this.#back, h("div", { class: "heading" }, this.#title, this.#status), this.#tabs);
  #banner = h("div", { class: "banner", role: "status" });
  #body = h("div", { class: "view" });
  element = h("main", {}, this.#header, this.#banner, this.#body);
  #closing = new AbortController();
  #viewName = "";
  /** @type {{view: View, ending: AbortController} | null} */
  #mounted = null;
  /** @type {{held: Held, summary: Summary, transcript: Awaited<ReturnType<Session["transcript"]>>, link: Session["connection"]} | null} */
  #opened = null;
  #drawDue = false;
  #client;

  /** @param {Client} client @param {HeldSessions} sessions @param {string} id */
  constructor(client, sessions, id) {
    this.id = id;
    this.#client = client;
    this.element.classList.toggle("watching", !rightsOf(client.access).write);
    const { signal } = this.#closing;
    const stopListening = client.connection.listen(({ status }) => {
      setText(this.#banner, status === "connected" ? "" : "Connection lost. This session opens when the link is back.");
    });
    signal.addEventListener("abort", stopListening);
    this.#open(sessions)
      .catch((error) => signal.aborted || this.#fail("This session cannot be opened", error))
      .finally(stopListening);
  }

  /** @param {Summary} summary */
  describe(summary) {
    setText(this.#title, nameOf(summary));
    this.#title.title = nameOf(summary);
    if (this.#opened) this.#opened.summary = summary;
    this.#drawSoon();
  }

  /** @param {string | null} wanted the name of a view */
  choose(wanted) {
    const name = wanted && Object.hasOwn(VIEWS, wanted) ? wanted : "Conversation";
    if (name === this.#viewName) return;
    this.#viewName = name;
    if (!this.#tabs.childElementCount) fill(this.#tabs, Object.keys(VIEWS).map((view) => h("a", { href: addressOf(this.id, view) }, view)));
    for (const tab of this.#tabs.children) tab.setAttribute("aria-current", String(tab.textContent === name));
    this.#mount();
  }

  close() {
    this.#mounted?.ending.abort();
    this.#closing.abort();
  }

  /** @param {HeldSessions} sessions */
  async #open(sessions) {
    const { signal } = this.#closing;
    const { held, summary } = await sessions.open(this.id, signal);
    const [transcript, link] = [await held.session.transcript(), held.session.connection];
    if (signal.aborted) return transcript.close();
    const opened = (this.#opened = { held, summary, transcript, link });
    for (const watch of [transcript, link]) {
      watch.listen(() => this.#drawSoon());
      signal.addEventListener("abort", () => watch.close());
    }
    this.describe(summary);
    this.#header.append(...sessionMenu(this.#client, held, () => ({ summary: opened.summary, state: transcript.value })));
    this.#mount();
  }

  #mount() {
    if (!this.#opened) return;
    const { held } = this.#opened;
    this.#mounted?.ending.abort();
    const ending = new AbortController();
    const view = new VIEWS[this.#viewName]({ client: this.#client, session: held.session, held, shelf: held.shelf, signal: ending.signal });
    this.#mounted = { view, ending };
    fill(this.#body, view.element);
    this.#draw();
    if (!document.activeElement?.matches("input")) view.focus?.();
  }

  /** @param {string} title @param {unknown} error */
  #fail(title, error) {
    const { outgoing, shelf } = this.#opened?.held ?? {};
    const typed = [...(outgoing?.texts ?? []), shelf?.get("draft")].filter(Boolean).join("\n\n");
    this.close();
    this.#opened = null;
    setText(this.#banner, "");
    setText(this.#title, "No session");
    fill(this.#header, this.#back, h("div", { class: "heading" }, this.#title));
    fill(this.#body, h("div", { class: "empty" }, h("h2", {}, title), h("p", {}, explain(error)), typed && h("div", { class: "typed" }, h("p", {}, "You had typed:"), codeBlock(typed))));
  }

  #drawSoon() {
    if (!this.#drawDue) requestAnimationFrame(() => this.#draw());
    this.#drawDue = true;
  }

  #draw() {
    this.#drawDue = false;
    if (!this.#opened || this.#closing.signal.aborted) return;
    const { summary, transcript, link } = this.#opened;
    if (link.value.code === "session_removed") return this.#fail("This session is gone", link.value);
    const { value: state, stale } = transcript;
    const lost = link.value.status === "closed" ? explain(link.value, "Disconnected.") : "Connection lost. This view may be out of date. Reconnecting…";
    setText(this.#banner, stale ? lost : "");
    this.element.classList.toggle("stale", stale);
    const status = stale ? null : liveStatus(state, summary, this.#client.access);
    this.#status.hidden = !status;
    this.#status.className = `status ${status?.look}`;
    setText(this.#status, status?.words ?? "");
    this.#mounted?.view.show(state, stale);
  }
}
