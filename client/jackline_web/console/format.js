// Numbers, times and failures in words.

import { ConnectError, ConnectionLost, OutcomeUnknown } from "../client/jackline.js";
import { leftTo } from "./rights.js";

/** @import {Client, State, Summary} from "./types.js" */

const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

/** By stop reason. Any other bad end is "Failed". @type {Record<string, string>} */
const BAD_ENDS = { length: "Cut short", max_turns: "Out of turns", budget: "Out of budget", timeout: "Timed out", interrupted: "Interrupted", blocked: "Blocked" };

/** By code, where the server's own words are meant for a programmer. @type {Record<string, string>} */
const FAILURES = {
  unauthorized: "The token is wrong, has expired or was revoked.",
  wrong_server: "Another server now answers at this address. Sign in again.",
  closed: "The session was closed.",
  session_not_found: "There is no such session. It may have been removed, or belong to someone else.",
  session_removed: "It was removed.",
  run_ended: "The run had ended.",
  question_closed: "The question was no longer open.",
  input_not_found: "The model already has it, or it was withdrawn before.",
  server_draining: "The server is stopping. Try again when it is back.",
  store_unavailable: "The server cannot reach its store. Try again soon.",
  internal_error: "The server failed. Its log says why.",
};

/**
 * A failure in whole sentences.
 * @param {any} error an error, or the state of a link that has closed
 * @param {string} [consequence] comes first, unless the outcome is unknown
 */
export function explain(error, consequence = "") {
  if (error instanceof OutcomeUnknown) return "The server cannot tell whether this took effect. Look before you try again.";
  return `${consequence} ${cause(error)}`.trim();
}

/** @param {any} error */
function cause(error) {
  if (error instanceof ConnectError) return "The server cannot be reached. Check that it is running, and that it allows this address.";
  if (error instanceof ConnectionLost) return "The link to the server broke.";
  return Object.hasOwn(FAILURES, error?.code) ? FAILURES[error.code] : sentence(String(error?.message ?? error?.reason ?? error));
}

/** The first word gets a capital, unless it is a name such as `max_cost`. @param {string} clause */
export function sentence(clause) {
  return clause.replace(/^[a-z](?=[a-z']*[ ,:])/, (letter) => letter.toUpperCase()).replace(/(?<![.?!])$/, ".");
}

/** @param {Summary} session */
export function nameOf({ name }) {
  return name || "New session";
}

/** @param {State} state */
export function modelName({ scripted, settings }) {
  return scripted ? "Scripted model" : (settings.model ?? "No model is set");
}

/** Null for a session that is idle after a run that went well. @param {Summary} session */
export function listedStatus({ status, failed, stopReason }) {
  if (status !== "idle") return { look: status, words: status === "running" ? "Running" : "Waiting" };
  if (failed) return { look: "failed", words: BAD_ENDS[stopReason ?? ""] ?? "Failed" };
  return stopReason === "aborted" ? { look: "idle", words: "Stopped" } : null;
}

/** As `listedStatus`, with whom the run waits for. @param {State} state @param {Summary} summary @param {Client["access"]} access */
export function liveStatus({ status, questions: [question] }, summary, access) {
  if (status !== "waiting") return status === "idle" && summary.status !== "idle" ? null : listedStatus({ ...summary, status });
  return { look: status, words: `Waiting for ${question ? (leftTo(access, question.kind) ?? "you") : "a tool's client"}` };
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
