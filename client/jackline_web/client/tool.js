// A function as a tool: declaring it, and turning whatever it does into a report for the server.

import { refuseOthers } from "./arguments.js";
import { isMap } from "./cbor.js";
import { describe, ToolError } from "./errors.js";
import { wellFormed } from "./text.js";
import { after } from "./waiting.js";

/**
 * @typedef {object} ToolContext
 * @property {string} sessionId
 * @property {string} idempotencyKey The same each time this call is tried, across restarts.
 * @property {AbortSignal} signal Aborts when the run is aborted, the time is up, or the client stops serving.
 */

/**
 * What was read (`source`), what it said (`answer`), and whether the call took effect (null: cannot tell).
 * @typedef {{source: string, answer: string, confirmed: boolean | null}} Verification
 */

/**
 * @template [Arguments=any]
 * @typedef {object} Tool
 * @property {string} name
 * @property {string} description Tells the model when to use it.
 * @property {import("./values.js").JsonSchema} [schema] That of its arguments, which the server checks. Default: none.
 * @property {"read" | "write" | "execute"} [risk] Only read needs no approval. Default: execute.
 * @property {boolean} [repeatable] It is safe to run again after a crash.
 * @property {(args: Arguments, context: ToolContext) => unknown} run
 * @property {(args: Arguments, context: ToolContext) => Verification | Promise<Verification>} [verify]
 */

/** @typedef {{task: "run" | "verify", tool: string, key: string, arguments: Record<string, any>}} Job */

const MAX_RESULT_BYTES = 8 * 1024 * 1024;
const MAX_NOTE = 2000; // characters of an error, or of a verification's source or answer
const VERIFY_TIMEOUT = 30_000;
const NO_ARGUMENTS = { type: "object", properties: {}, additionalProperties: false };

/**
 * Check a tool's definition, and return it for `connect`, `serve` and the setting `tools`.
 * @template [Arguments=any] @param {Tool<Arguments>} definition @returns {Tool<Arguments>}
 */
export function tool(definition) {
  if (!isMap(definition)) throw new TypeError("a tool is an object: write tool({name, description, schema, run})");
  const { name, description, schema, risk, repeatable, run, verify, ...others } = definition;
  refuseOthers(others, "name, description, schema, risk, repeatable, run or verify");
  /** @param {unknown} holds @param {string} need */
  const check = (holds, need) => {
    if (!holds) throw new TypeError(`the tool ${name} needs ${need}`);
  };
  if (typeof name !== "string" || !name) throw new TypeError("a tool needs a name");
  check(typeof description === "string" && description, "a description: it tells the model when to use it");
  check(schema === undefined || isMap(schema), "a JSON Schema as its schema");
  check([undefined, "read", "write", "execute"].includes(risk), "a risk of read, write or execute");
  check([undefined, true, false].includes(repeatable), "true or false as repeatable");
  check(typeof run === "function", "a function as run");
  check(verify === undefined || typeof verify === "function", "a function as verify");
  return definition;
}

/** @param {readonly Tool[]} tools */
export function byName(tools) {
  if (!Array.isArray(tools)) throw new TypeError("tools is an array: put a single one in brackets");
  /** @type {Map<string, Tool>} */
  const named = new Map();
  for (const each of tools.map(tool)) {
    if ((named.get(each.name) ?? each) !== each) throw new TypeError(`two tools have the name ${each.name}`);
    named.set(each.name, each);
  }
  return named;
}

/** Returns the settings with each tool as its declaration. @param {import("./values.js").Settings} [settings] */
export function wireSettings(settings) {
  if (!settings?.tools) return settings;
  if (!Array.isArray(settings.tools)) throw new TypeError("tools is an array: put a single one in brackets");
  const tools = settings.tools.map((each) => {
    if (typeof each === "string") return each;
    const { name, description, schema = NO_ARGUMENTS, risk, repeatable, verify } = tool(each);
    return { name, description, parameters: schema, risk, repeatable, verifies: verify !== undefined };
  });
  return { ...settings, tools };
}

/**
 * Returns the report on a run of the function, whatever it does. A function cannot be made to stop, so this waits for
 * it even after `signal` aborts. A result that it then returns is still the truth.
 * @param {Tool} tool @param {Job} job @param {ToolContext} context
 */
export async function reportRun(tool, job, context) {
  let value;
  try {
    value = await tool.run(structuredClone(job.arguments), context); // `verify` must get them unchanged
  } catch (error) {
    if (error instanceof ToolError) return { text: note(error.message), isError: true };
    if (context.signal.aborted) return { stopped: true };
    logFailure(`the tool ${tool.name}`, error);
    const text = note(`${tool.name} failed with ${kindOf(error)}: ${describe(error)}`);
    return { text, isError: true, effectUnknown: true };
  }
  try {
    return { text: textOf(value) };
  } catch (error) {
    logFailure(`sending the result of ${tool.name}`, error);
    return { text: note(`${tool.name} ran, but its result cannot be sent: ${describe(error)}`), isError: true };
  }
}

/**
 * Returns what the tool's `verify` finds, if it has one.
 * @param {Tool} tool @param {Job} job @param {Omit<ToolContext, "signal">} context @param {AbortController} aborter
 * @returns {Promise<Verification | undefined>}
 */
export async function reportVerification(tool, job, context, aborter) {
  const { signal } = aborter;
  if (!tool.verify || signal.aborted) return;
  const timer = after(() => aborter.abort(), VERIFY_TIMEOUT);
  const aborted = new Promise((_, reject) => signal.addEventListener("abort", () => reject(signal.reason)));
  try {
    const verifying = (async () => tool.verify?.(job.arguments, { ...context, signal }))();
    const { source, answer, confirmed } = await Promise.race([verifying, aborted]);
    if (![true, false, null].includes(confirmed)) throw new TypeError("confirmed must be true, false or null");
    return { source: note(source), answer: note(answer), confirmed };
  } catch (error) {
    if (!signal.aborted) logFailure(`verifying the tool ${tool.name}`, error);
    const answer = signal.aborted ? `It gave no answer in ${VERIFY_TIMEOUT / 1000} s.` : `It failed with ${kindOf(error)}.`;
    return { source: note(`the verification of ${tool.name}`), answer: note(answer), confirmed: null };
  } finally {
    clearTimeout(timer);
  }
}

/** @param {unknown} value */
function textOf(value) {
  const text = typeof value === "string" ? value : value === undefined || value === null ? "Done." : JSON.stringify(value);
  if (text === undefined) throw new TypeError("it is neither text nor JSON");
  const { length } = new TextEncoder().encode(text);
  if (length > MAX_RESULT_BYTES) throw new RangeError(`it has ${length} bytes, and the limit is ${MAX_RESULT_BYTES}`);
  return wellFormed(text);
}

/** @param {unknown} text */
const note = (text) => wellFormed(String(text).slice(0, MAX_NOTE));

/** @param {unknown} error */
const kindOf = (error) => (error instanceof Error ? error.name : typeof error);

/** Logs where it failed, without the error's text, which may quote arguments. @param {string} what @param {unknown} error */
export function logFailure(what, error) {
  const stack = error instanceof Error ? String(error.stack).replace(error.message, "") : "";
  const frames = stack.split("\n").filter((line) => /:\d+:\d+\)?$/.test(line));
  console.error([`jackline: ${what} failed with ${kindOf(error)}`, ...frames].join("\n"));
}
