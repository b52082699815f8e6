// What this browser keeps for one session or server, across reloads and tabs.

export class Shelf {
  #prefix;

  /** @param {...string} scope */
  constructor(...scope) {
    this.#prefix = `jackline.console ${JSON.stringify(scope)} `;
  }

  /** @param {string} name @returns {any} null if there is nothing */
  get(name) {
    try {
      return JSON.parse(localStorage.getItem(this.#prefix + name) ?? "null");
    } catch {
      return null;
    }
  }

  /** False if the browser would not store it. @param {string} name @param {unknown} value null removes it */
  set(name, value) {
    try {
      if (value === null) localStorage.removeItem(this.#prefix + name);
      else localStorage.setItem(this.#prefix + name, JSON.stringify(value));
      return true;
    } catch {
      return false;
    }
  }

  /** The values whose names begin with `start`. @param {string} start */
  all(start) {
    return this.#names(start).map((name) => this.get(name)).filter(Boolean);
  }

  clear() {
    for (const name of this.#names("")) this.set(name, null);
  }

  /** @param {string} start */
  #names(start) {
    return Object.keys(localStorage).filter((key) => key.startsWith(this.#prefix + start)).map((key) => key.slice(this.#prefix.length));
  }

  /** @param {(name: string) => void} listener is told what another tab changed @param {AbortSignal} signal */
  watch(listener, signal) {
    addEventListener("storage", ({ key }) => key?.startsWith(this.#prefix) && listener(key.slice(this.#prefix.length)), { signal });
  }
}
