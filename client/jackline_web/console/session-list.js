// The sidebar. The server has no feed of statuses, so the list is polled while the page can be seen.

import { isGuest } from "../client/access.js";
import { OutcomeUnknown } from "../client/jackline.js";
import { brand, button, h, patch, setText } from "./dom.js";
import { STATUS, age, explain } from "./format.js";
import { settle } from "./settle.js";

/** @import {Client, Summary} from "./types.js" */

const POLL_MS = 1500;
const PAGE = 100;
const MOST = 1000;

export class SessionList {
  #list = h("nav", { "aria-label": "Sessions" });
  #more = button("Show more", () => this.#showMore(), "link");
  #new = button("New session", () => this.#create(), "new");
  #link = h("span");
  #problem = h("p", { class: "outcome", role: "alert" });
  /** @type {Summary[]} */
  #sessions = [];
  /** @type {string | null} */
  #selected = null;
  #limit = PAGE;
  #polling = false;
  #pollProblem = "";
  #client;
  #onList;

  /**
   * @param {Client} client
   * @param {{onList: (sessions: Summary[]) => void, signOut: () => void}} actions
   * @param {AbortSignal} signal
   */
  constructor(client, { onList, signOut }, signal) {
    this.#client = client;
    this.#onList = onList;
    this.#more.hidden = true;
    this.#new.hidden = client.access?.role === "viewer" || !!client.access?.sessionId;
    const footer = h("footer", {}, this.#link, button("Sign out", signOut, "link"));
    this.element = h("aside", {}, brand(), this.#new, this.#problem, h("div", { class: "sessions" }, this.#list, this.#more), footer);
    const timer = setInterval(() => document.hidden || this.#poll(), POLL_MS);
    signal.addEventListener("abort", () => clearInterval(timer));
    client.connection.listen(() => this.#draw());
    this.#poll();
  }

  /** @param {string | null} id */
  select(id) {
    this.#selected = id;
    this.#draw();
  }

  #showMore() {
    this.#limit += PAGE;
    this.#poll();
  }

  async #poll() {
    if (this.#polling) return;
    this.#polling = true;
    try {
      const page = await this.#client.call("jackline.sessions", "list", [{ limit: this.#limit }], { change: false });
      this.#sessions = page.sessions;
      this.#more.hidden = page.cursor === null || this.#limit >= MOST;
      if (this.#problem.textContent === this.#pollProblem) setText(this.#problem, "");
      this.#draw();
      this.#onList(this.#sessions);
    } catch (error) {
      this.#pollProblem = explain(error);
      if (this.#client.connection.value.status === "connected") setText(this.#problem, this.#pollProblem);
    } finally {
      this.#polling = false;
    }
  }

  async #create() {
    this.#new.disabled = true;
    setText(this.#problem, "");
    try {
      const { sessionId } = await this.#client.call("jackline.sessions", "create", [{}], { change: true });
      location.hash = String(new URLSearchParams({ session: sessionId }));
    } catch (error) {
      setText(this.#problem, error instanceof OutcomeUnknown ? "Outcome unknown. If the session was made, it will be listed." : explain(error));
      if (error instanceof OutcomeUnknown) settle(() => error.resolve()).then(() => setText(this.#problem, ""));
    }
    this.#new.disabled = false;
    this.#poll();
  }

  #draw() {
    const { access } = this.#client;
    const live = this.#client.connection.value.status === "connected";
    this.element.classList.toggle("stale", !live);
    this.#link.className = `status ${live ? "done" : "failed"}`;
    setText(this.#link, live ? `Connected as ${isGuest(access) ? "guest" : access?.role}` : "Reconnecting…");
    const focused = this.#list.querySelector(":focus")?.getAttribute("href");
    patch(this.#list, this.#sessions.length ? this.#sessions.map((session) => this.#row(session)) : [h("p", { class: "note" }, "No sessions yet")]);
    if (focused) [...this.#list.querySelectorAll("a")].find((row) => row.getAttribute("href") === focused)?.focus({ preventScroll: true });
  }

  /** @param {Summary} session */
  #row({ sessionId, name, status, updatedAt }) {
    return h(
      "a",
      { href: `#${new URLSearchParams({ session: sessionId })}`, "aria-current": String(sessionId === this.#selected) },
      h("b", {}, name || "New session"),
      h("span", { class: `status ${status}` }, STATUS[status] ?? status),
      h("time", {}, age(updatedAt)),
    );
  }
}
