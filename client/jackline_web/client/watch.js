// A value that changes, as its reader and as its owner see it.

import { Bell } from "./waiting.js";

/** The owner's side. @template T */
export class Source {
  bell = new Bell();
  version = 0;
  stale = false;
  ended = false;
  /** @type {Error | null} */
  error = null;

  /** @param {T} value */
  constructor(value) {
    this.value = value;
  }

  /** @param {T} value */
  set(value, stale = false) {
    if (value === this.value && stale === this.stale) return;
    this.value = value;
    this.stale = stale;
    this.version++;
    this.bell.ring();
  }

  /** @param {Error | null} error */
  end(error) {
    if (this.ended) return;
    this.ended = true;
    this.error = error;
    this.bell.ring();
  }
}

/** @template T */
export class Watch {
  #source;
  #release;
  #closed = false;

  /** @param {Source<T>} source @param {() => void} [release] */
  constructor(source, release) {
    this.#source = source;
    this.#release = release;
  }

  /** The latest value. It never changes once you hold it, and its unchanged parts are those of the one before. */
  get value() {
    return this.#source.value;
  }

  /** Whether a subscription is cut off from the server, so that `value` is only the last that was seen. */
  get stale() {
    return this.#source.stale;
  }

  /** Why the server ended a subscription for good, or null. */
  get error() {
    return this.#source.error;
  }

  /**
   * Call `listener` soon with the value, and again when it or `stale` changes. Returns a function that stops this.
   * @param {(value: T) => void} listener
   */
  listen(listener) {
    let stopped = false;
    const follow = async () => {
      for await (const _ of this.#steps(() => stopped)) {
        // In a task of its own, so that a listener's error is reported and does not end the loop.
        queueMicrotask(() => stopped || this.#closed || listener(this.value));
      }
    };
    follow();
    return () => {
      stopped = true;
      this.#source.bell.ring();
    };
  }

  /** The current value, and then a step at each change. A slow loop skips to the latest. */
  async *[Symbol.asyncIterator]() {
    for await (const _ of this.#steps(() => false)) yield this.value;
    if (this.error && !this.#closed) throw this.error;
  }

  /** End its listeners and loops, and the subscription if it is one. */
  close() {
    this.#closed = true;
    this.#release?.();
    this.#source.bell.ring();
  }

  /** @param {() => boolean} stopped */
  async *#steps(stopped) {
    const source = this.#source;
    for (let seen = -1; ; ) {
      await source.bell.until(() => source.version > seen || source.ended || this.#closed || stopped());
      if (source.version === seen || this.#closed || stopped()) return;
      seen = source.version;
      yield;
    }
  }
}
