// The system's notifications, for a run that waits or ends while its page is out of sight.

import { addressOf, readAddress } from "./address.js";
import { nameOf } from "./format.js";
import { iconButton } from "./icons.js";
import { Shelf } from "./shelf.js";
import { toast } from "./toast.js";

/** @import {Summary} from "./types.js" */

export class Notifier {
  element = iconButton("bell", "Notify me when a run waits or ends", () => this.#toggle());
  #shelf = new Shelf("preferences");
  /** @type {Map<string, string> | null} */
  #statuses = null;

  constructor() {
    // A phone's browser notifies only from a service worker.
    this.element.hidden = !isSecureContext || !("Notification" in window) || matchMedia("(pointer: coarse)").matches;
    this.#draw();
  }

  get #on() {
    return !this.element.hidden && Notification.permission === "granted" && !!this.#shelf.get("notify");
  }

  /** @param {Summary[]} sessions */
  follow(sessions) {
    const before = this.#statuses;
    this.#statuses = new Map(sessions.map(({ sessionId, status }) => [sessionId, status]));
    if (!before || !this.#on) return;
    const inSight = document.hasFocus() ? readAddress().id : null;
    for (const session of sessions) {
      const body = session.sessionId !== inSight && news(before.get(session.sessionId) ?? "idle", session);
      if (!body) continue;
      // Tabs share a tag, so that several open ones make one notification.
      const notification = new Notification(nameOf(session), { body, tag: `${session.sessionId} ${body} ${session.updatedAt}` });
      notification.addEventListener("click", () => {
        window.focus();
        location.hash = addressOf(session.sessionId);
      });
    }
  }

  async #toggle() {
    const wanted = !this.#on;
    if (wanted && (await Notification.requestPermission()) !== "granted") toast("This browser blocks notifications from this site. Allow them in its settings.");
    this.#shelf.set("notify", wanted || null);
    this.#draw();
  }

  #draw() {
    this.element.setAttribute("aria-pressed", String(this.#on));
  }
}

/** @param {string} was @param {Summary} session */
function news(was, { status, failed, stopReason }) {
  if (status === was || status === "running") return null;
  if (status === "waiting") return "The run is waiting.";
  if (failed) return "The run ended before it was done.";
  return stopReason === "aborted" ? "The run was stopped." : "The run is done.";
}
