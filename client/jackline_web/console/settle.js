// Settling an unknown outcome, however long the link is down.

import { OutcomeUnknown } from "../client/jackline.js";

const PAUSE_MS = 1000;

/** The receipt's status, or "unknown" if this client can never ask. @param {() => Promise<{status: string}>} resolve */
export async function settle(resolve) {
  for (;;) {
    try {
      return (await resolve()).status;
    } catch (error) {
      if (!(error instanceof OutcomeUnknown)) return "unknown";
      await new Promise((wake) => setTimeout(wake, PAUSE_MS));
    }
  }
}
