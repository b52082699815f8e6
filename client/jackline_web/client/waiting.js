// Waiting for a condition, and waiting before another try. Times are in milliseconds.

const [FIRST_DELAY, GROWTH, LONGEST_DELAY, STABLE_PERIOD] = [50, 1.6, 5000, 5000];
const LONGEST_TIMER = 2 ** 31 - 1; // a longer one fires at once

/** @param {() => void} action @param {number} delay */
export const after = (action, delay) => setTimeout(action, Math.min(delay, LONGEST_TIMER));

export class Bell {
  /** @type {Set<() => void>} */
  #waiters = new Set();

  ring() {
    for (const wake of this.#waiters) wake();
  }

  /**
   * Look at the condition after each ring. False if the deadline comes first.
   * @param {() => unknown} condition @param {number} [deadline] @param {AbortSignal} [signal]
   */
  async until(condition, deadline = Infinity, signal) {
    for (;;) {
      signal?.throwIfAborted();
      if (condition()) return true;
      if (performance.now() >= deadline) return false;
      await new Promise((resolve) => {
        const wake = () => {
          clearTimeout(timer);
          signal?.removeEventListener("abort", wake);
          this.#waiters.delete(wake);
          resolve(undefined);
        };
        const timer = deadline === Infinity ? undefined : after(wake, deadline - performance.now());
        signal?.addEventListener("abort", wake);
        this.#waiters.add(wake);
      });
    }
  }
}

/** Rejects if `signal` aborts first. @param {number} delay @param {AbortSignal} [signal] */
export const pause = (delay, signal) => new Bell().until(() => false, performance.now() + delay, signal);

/** Jittered delays that grow, and start again once a stable period has passed without one. */
export class Backoff {
  #delay = FIRST_DELAY;
  #workingSince = Infinity;

  working() {
    this.#workingSince = Math.min(this.#workingSince, performance.now());
  }

  /** The time of the next try. */
  next() {
    const now = performance.now();
    const delay = now - this.#workingSince >= STABLE_PERIOD ? FIRST_DELAY : this.#delay;
    this.#workingSince = Infinity;
    this.#delay = Math.min(delay * GROWTH, LONGEST_DELAY);
    return now + (delay * (1 + Math.random())) / 2;
  }
}
