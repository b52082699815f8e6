// Reading from a server that may be restarting.

import { isPassing } from "../client/calls.js";
import { pause } from "../client/waiting.js";

const RETRY_MS = 1000;

/** Tries again after each failure that may pass. @template T @param {() => Promise<T>} read @param {AbortSignal} signal */
export async function patiently(read, signal) {
  for (;;) {
    try {
      return await read();
    } catch (error) {
      if (!isPassing(error)) throw error;
      await pause(RETRY_MS, signal);
    }
  }
}
