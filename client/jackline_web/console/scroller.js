// A scrolling column that stays at its end until the reader scrolls up.

import { button, h } from "./dom.js";

const NEAR_END = 40;
const NEAR_START = 400;

/** Calls back once, when the element first comes into view. @param {Element} element @param {() => unknown} action */
export function whenSeen(element, action) {
  const observer = new IntersectionObserver((sightings) => {
    if (!sightings.some(({ isIntersecting }) => isIntersecting)) return;
    observer.disconnect();
    action();
  });
  observer.observe(element);
}

export class Scroller {
  content = h("div", { class: "column rows" });
  #port = h("div", { class: "scroller", tabindex: "0", role: "region", "aria-label": "Conversation" }, this.content);
  #jump = button("↓ Latest", () => this.toEnd(), "jump");
  element = h("div", { class: "scroll-frame" }, this.#port, this.#jump);
  following = true;
  #top = 0;

  /** @param {() => void} onNearStart @param {AbortSignal} signal */
  constructor(onNearStart, signal) {
    const port = this.#port;
    this.#jump.hidden = true;
    port.addEventListener("scroll", () => {
      const movedUp = port.scrollTop < this.#top;
      this.#top = port.scrollTop;
      this.following = port.scrollHeight - port.scrollTop - port.clientHeight < NEAR_END || (this.following && !movedUp);
      this.#show();
      if (movedUp && port.scrollTop < NEAR_START) onNearStart();
    });
    // A row that the reader unfolds must not slide away.
    port.addEventListener("click", ({ target }) => {
      if (target instanceof Element && target.closest("summary, .gallery button") && port.scrollTop > 0) this.following = false;
    });
    const sizes = new ResizeObserver(() => {
      if (this.following || port.scrollHeight - port.scrollTop - port.clientHeight < NEAR_END) this.toEnd();
      else this.#show();
    });
    sizes.observe(port);
    sizes.observe(this.content);
    signal.addEventListener("abort", () => sizes.disconnect());
  }

  toEnd() {
    this.following = true;
    this.#show();
    this.#port.scrollTop = this.#port.scrollHeight;
    this.#top = this.#port.scrollTop;
  }

  /** Away from the end, the browser holds the reader's place while rows above it change their size. */
  #show() {
    this.#jump.hidden = this.following;
    this.#port.style.overflowAnchor = this.following ? "none" : "auto";
  }

  /** @param {() => void} change adds rows above the reader */
  keepingPlace(change) {
    const fromEnd = this.#port.scrollHeight - this.#port.scrollTop;
    change();
    this.#port.scrollTop = this.#port.scrollHeight - fromEnd;
  }
}
