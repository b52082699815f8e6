// The sidebar: the sessions in groups, a search among them, and the state of the link.

import { addressOf } from "./address.js";
import { MOST_LISTED } from "./directory.js";
import { brand, button, h, patch, setText } from "./dom.js";
import { age, listedStatus, nameOf } from "./format.js";
import { buttonWithIcon, icon, iconButton } from "./icons.js";
import { rightsOf } from "./rights.js";

/** @import {Directory} from "./directory.js" */
/** @import {Client, Summary} from "./types.js" */

const PAGE = 100;
const DAY_MS = 86_400_000;

export class SessionList {
  #search = h("input", { type: "search", placeholder: "Search", "aria-label": "Search sessions" });
  #list = h("nav", { "aria-label": "Sessions" });
  #more = button("Show more", () => this.#draw(this.#limit + PAGE), "link");
  #note = h("p", { class: "note", role: "status" });
  #link = h("span");
  /** @type {string | null} */
  #selected = null;
  #limit = PAGE;
  #client;
  #directory;
  #new;

  /**
   * @param {Client} client @param {Directory} directory
   * @param {{create: (() => void) | null, signOut: () => void, notify: HTMLElement}} actions
   * @param {AbortSignal} signal
   */
  constructor(client, directory, { create, signOut, notify }, signal) {
    this.#client = client;
    this.#directory = directory;
    this.#new = create && buttonWithIcon("plus", "New session", create, "new");
    const search = !client.access?.sessionId && h("label", { class: "search" }, icon("search"), this.#search);
    const sessions = h("div", { class: "sessions" }, this.#list, this.#more, this.#note);
    const footer = h("footer", {}, this.#link, notify, iconButton("signOut", "Sign out", signOut));
    this.element = h("aside", {}, brand(), this.#new, search, sessions, footer);
    this.#search.addEventListener("input", () => this.#draw(PAGE));
    this.#search.addEventListener("keydown", ({ key, isComposing }) => key === "Enter" && !isComposing && this.#list.querySelector("a")?.click());
    client.connection.listen(() => this.#draw());
    const ageing = setInterval(() => this.#draw(), 60_000);
    signal.addEventListener("abort", () => clearInterval(ageing));
  }

  /** @param {string | null} selected */
  show(selected) {
    this.#selected = selected;
    this.#draw();
  }

  #draw(limit = this.#limit) {
    this.#limit = limit;
    const live = this.#client.connection.value.status === "connected";
    this.element.classList.toggle("stale", !live);
    if (this.#new) this.#new.disabled = !live;
    this.#link.className = `status ${live ? "done" : "failed"}`;
    setText(this.#link, live ? `Connected as ${rightsOf(this.#client.access).role}` : "Reconnecting…");

    const { sessions, problem } = this.#directory;
    const words = this.#search.value.toLowerCase().split(/\s+/).filter(Boolean);
    const found = (sessions ?? []).filter((session) => matches(session, words));
    const shown = found.slice(0, limit);
    const alike = namesInCommon(found);
    const rows = shown.flatMap((session, index) => {
      const row = this.#row(session, alike.has(nameOf(session)));
      return index && groupOf(shown[index - 1]) === groupOf(session) ? [row] : [h("h2", {}, groupOf(session)), row];
    });
    const focused = this.#list.querySelector(":focus")?.getAttribute("href");
    patch(this.#list, rows);
    if (focused) [...this.#list.querySelectorAll("a")].find((row) => row.getAttribute("href") === focused)?.focus({ preventScroll: true });
    this.#more.hidden = found.length <= limit;
    setText(this.#note, problem || (this.#more.hidden && sessions ? lastWords(sessions.length, found.length) : ""));
  }

  /** @param {Summary} session @param {boolean} needsId */
  #row(session, needsId) {
    const { sessionId, updatedAt } = session;
    const status = listedStatus(session);
    const facts = [status && h("span", { class: `status ${status.look}` }, status.words), needsId && h("code", {}, sessionId.slice(0, 8))];
    return h(
      "a",
      { href: addressOf(sessionId), title: nameOf(session), "aria-current": String(sessionId === this.#selected) },
      h("b", {}, nameOf(session)),
      h("time", {}, age(updatedAt)),
      facts.some(Boolean) && h("span", { class: "about" }, facts),
    );
  }
}

/** @param {Summary} session @param {string[]} words in lower case */
function matches(session, words) {
  const { sessionId, labels, owner } = session;
  const text = [nameOf(session), sessionId, listedStatus(session)?.words, owner !== "local" && owner, ...Object.values(labels)].filter(Boolean).join(" ").toLowerCase();
  return words.every((word) => text.includes(word));
}

/** @param {Summary[]} sessions */
function namesInCommon(sessions) {
  const [seen, again] = [new Set(), new Set()];
  for (const name of sessions.map(nameOf)) (seen.has(name) ? again : seen).add(name);
  return again;
}

/** @param {Summary} session */
function groupOf({ status, updatedAt }) {
  if (status === "waiting") return "Needs attention";
  const days = Math.ceil((new Date().setHours(0, 0, 0, 0) - updatedAt) / DAY_MS);
  return days <= 0 ? "Today" : days === 1 ? "Yesterday" : days <= 7 ? "Past week" : "Older";
}

/** @param {number} all @param {number} found */
function lastWords(all, found) {
  if (all >= MOST_LISTED) return `${found ? "" : "Nothing matches. "}Only the newest ${MOST_LISTED.toLocaleString("en")} sessions are here, with all that wait.`;
  if (!all) return "No sessions yet";
  return found ? "" : "Nothing matches.";
}
