// Numbers, times and failures in words.

/** @import {State} from "./types.js" */

const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

/** @type {Record<string, string>} */
export const STATUS = { idle: "Idle", running: "Running", waiting: "Waiting for you" };

/** @param {unknown} error */
export function explain(error) {
  return error instanceof Error ? error.message : String(error);
}

/** @param {number} ms */
export function duration(ms) {
  return ms < 1000 ? `${Math.round(ms)} ms` : `${(ms / 1000).toFixed(1)} s`;
}

/** @param {number} time */
export function age(time) {
  const minutes = Math.floor((Date.now() - time) / 60_000);
  if (minutes < 1) return "now";
  if (minutes < 60) return `${minutes} min`;
  if (minutes < 24 * 60) return `${Math.floor(minutes / 60)} h`;
  return new Date(time).toLocaleDateString(undefined, { month: "short", day: "numeric" });
}

/** Failed attempts are paid for too, so they count. @param {State} state */
export function usageLine({ usage, failedUsage, context }) {
  const both = [usage, failedUsage];
  const input = both.reduce((sum, part) => sum + part.input, 0); // cached tokens are part of it
  const cost = usage.cost === null || failedUsage.cost === null ? null : usage.cost + failedUsage.cost;
  const window = context.window ? ` of ${COMPACT.format(context.window)}` : "";
  return [
    `Context ${context.estimated ? "~" : ""}${COMPACT.format(context.tokens)}${window}`,
    `${COMPACT.format(input)} in, ${COMPACT.format(usage.output + failedUsage.output)} out`,
    cost === null ? "cost unknown" : `$${cost.toFixed(cost > 0 && cost < 0.1 ? 4 : 2)}`,
  ].join(" · ");
}
