// What the console reads of the server's values. docs/services.md describes them.

/** @typedef {Awaited<ReturnType<typeof import("../client/jackline.js").connect>>} Client */
/** @typedef {Awaited<ReturnType<Client["session"]>>} Session */
/** @typedef {{sessionId: string, incarnation: string, name: string | null, updatedAt: number, status: string, failed: boolean,
 *   stopReason: string | null, labels: Record<string, string>, owner: string}} Summary */
/** @typedef {import("../client/jackline.js").Image} Image */
/** @typedef {{text: string, images?: Image[]}} Draft */
/** @typedef {{type: string, id: number, time: number, runId?: string, clipped?: boolean, [field: string]: any}} Entry */
/** @typedef {{input: number, output: number, cacheRead: number, cacheWrite: number, cost: number | null}} Usage */

/**
 * @typedef {object} State
 * @property {string} status
 * @property {{runId: string, kind: string, retry: {attempt: number, error: string} | null} | null} run
 * @property {Entry[]} entries
 * @property {number | null} before
 * @property {{runId: string, draftId: string, text: string, offset: number, thinking: string} | null} partial
 * @property {{callId: string, tool: string, output: string}[]} tools
 * @property {{inputId: string, kind: string, text: string}[]} queue
 * @property {Entry[]} questions
 * @property {Usage} usage
 * @property {Usage} failedUsage
 * @property {{tokens: number, estimated: number, window: number | null}} context
 * @property {{model?: string | null}} settings
 * @property {boolean} scripted
 */

export {};
