// One open session: its heading, the state of its link, and a view of it.

import { Conversation } from "./conversation.js";
import { fill, h, setText } from "./dom.js";
import { STATUS, explain } from "./format.js";
import { Shelf } from "./shelf.js";
import { Timeline } from "./timeline.js";

/** @import {Client, Session, State, Summary} from "./types.js" */
/** @typedef {{client: Client, session: Session, shelf: Shelf | null, signal: AbortSignal}} ViewContext a viewer has no shelf */
/** @typedef {{element: HTMLElement, show: (state: State, stale: boolean) => void, focus?: () => void}} View */

/** The ways to look at a session. With more than one, the heading shows a tab for each. @type {Record<string, new (context: ViewContext) => View>} */
const VIEWS = { Conversation, Timeline };

export class SessionPage {
  #title = h("h1");
  #status = h("span");
  #scripted = h("span", { class: "badge", hidden: "" }, "Scripted model");
  #banner = h("div", { class: "banner", role: "status" });
  #body = h("div", { class: "view" });
  #closing = new AbortController();

  /** @param {Client} client @param {string} id @param {string | null} viewName */
  constructor(client, id, viewName) {
    this.id = id;
    const View = new Map(Object.entries(VIEWS)).get(viewName ?? "") ?? Conversation;
    const tabs = Object.entries(VIEWS).map(([view, kind]) =>
      h("a", { href: `#${new URLSearchParams({ session: id, view })}`, "aria-current": String(kind === View) }, view),
    );
    const back = h("a", { class: "back", href: "#", "aria-label": "All sessions" }, "‹");
    const shownId = h("code", { class: "session-id", title: "The session's id, for --session" }, id);
    const header = h("header", {}, back, h("div", { class: "heading" }, this.#title, shownId), tabs.length > 1 && h("nav", { class: "tabs" }, tabs), this.#scripted, this.#status);
    this.element = h("main", {}, header, this.#banner, this.#body);
    this.#open(client, View).catch((error) => {
      fill(this.#body, h("div", { class: "empty" }, h("h2", {}, "This session cannot be opened"), h("p", {}, explain(error))));
    });
  }

  /** @param {Summary} summary */
  name({ name }) {
    setText(this.#title, name || "New session");
  }

  close() {
    this.#closing.abort();
  }

  /** @param {Client} client @param {new (context: ViewContext) => View} View */
  async #open(client, View) {
    const { signal } = this.#closing;
    const session = await client.session(this.id);
    if (signal.aborted) return session.close();
    signal.addEventListener("abort", () => session.close());
    const [summary, transcript] = await Promise.all([
      client.call("jackline.sessions", "get", [this.id], { change: false }),
      session.transcript(),
    ]);
    if (signal.aborted) return;
    this.name(summary);
    const shelf = client.access?.role === "viewer" ? null : new Shelf(client.serverId ?? "", this.id, summary.incarnation);
    const view = new View({ client, session, shelf, signal });
    this.#body.replaceWith(view.element);

    let due = false;
    const draw = () => {
      due = false;
      if (signal.aborted) return;
      this.#show(transcript.value, transcript.stale, session.connection.value);
      view.show(transcript.value, transcript.stale);
    };
    const drawSoon = () => {
      if (!due) requestAnimationFrame(draw);
      due = true;
    };
    transcript.listen(drawSoon);
    session.connection.listen(drawSoon);
    draw();
    if (matchMedia("(pointer: fine)").matches) view.focus?.();
  }

  /** @param {State} state @param {boolean} stale @param {Session["connection"]["value"]} link */
  #show(state, stale, link) {
    const lost = link.status === "closed" ? `Disconnected. ${link.reason ?? ""}` : "Connection lost. This view may be out of date. Reconnecting…";
    setText(this.#banner, stale ? lost : "");
    this.element.classList.toggle("stale", stale);
    this.#scripted.hidden = !state.scripted;
    this.#status.className = `status ${stale ? "" : state.status}`;
    setText(this.#status, stale ? "Stale" : (STATUS[state.status] ?? state.status));
  }
}
