// The types of the plain values that the client takes and hands out. A newer server may add fields.

/**
 * @typedef {Record<string, any>} JsonSchema
 * @typedef {Record<string, string>} Labels
 * @typedef {{data: string, mimeType: string}} Image `data` is a PNG, JPEG, GIF or WebP file in base64.
 * @typedef {"complete" | "length" | "max_turns" | "budget" | "loop" | "blocked" | "timeout" | "aborted" | "interrupted"
 *   | "error"} StopReason
 * @typedef {{input: number, output: number, cacheRead: number, cacheWrite: number, reasoning: number,
 *   cost: number | null}} Usage
 * @typedef {{type: string, id: number, time: number, runId?: string, clipped?: boolean, [field: string]: any}} Entry
 * @typedef {{entries: Entry[], more: boolean}} Page
 */

/**
 * What a session may override of the server's settings. Null goes back to the server's value.
 * @typedef {object} Settings
 * @property {string | null} [instructions] The system prompt, in place of the coding one.
 * @property {readonly (string | import("./tool.js").Tool<any>)[] | null} [tools] A name picks one of the server's.
 * @property {string | null} [workspace]
 * @property {string | null} [model]
 * @property {number | null} [contextWindow]
 * @property {"ask" | "auto" | "all" | "none" | null} [approve]
 * @property {"on" | "off" | null} [checkpoints]
 * @property {boolean | null} [askHuman]
 * @property {number | null} [questionTimeout]
 * @property {number | null} [clientToolTimeout]
 * @property {number | null} [maxTurns]
 * @property {number | null} [stallTimeout]
 * @property {number | null} [maxRetries]
 * @property {number | null} [maxToolCalls]
 * @property {number | null} [maxToolErrors]
 * @property {number | null} [maxTotalTokens]
 * @property {number | null} [maxCost]
 * @property {number | null} [maxTime]
 * @property {number | null} [maxOutputTokens]
 * @property {"off" | "low" | "medium" | "high" | null} [thinking]
 * @property {number | null} [compactAt]
 * @property {boolean | null} [captureEvents]
 * @property {readonly string[] | null} [pinned]
 */

/** @typedef {Required<Omit<Settings, "tools">> & {tools: string[] | null}} SettingsInForce */

/**
 * Times are epoch milliseconds. A plain Pi server gives only the first two fields.
 * @typedef {object} SessionInfo
 * @property {string} sessionId
 * @property {number} createdAt
 * @property {number} [updatedAt]
 * @property {string | null} [name]
 * @property {string} [status]
 * @property {string} [incarnation]
 * @property {Labels} [labels]
 * @property {StopReason | null} [stopReason] That of its last run.
 * @property {boolean} [failed] It is idle, and its last run was neither complete nor aborted.
 * @property {string} [owner] The member who owns it, or else "local".
 */

/**
 * @typedef {object} FileChange
 * @property {string} path Relative to the workspace. A folder's ends in a slash.
 * @property {"added" | "modified" | "removed"} kind
 * @property {string | null} diff In git's format. Empty if that cannot show the change, and null if it is too large.
 */

/**
 * @typedef {object} Transcript
 * @property {"idle" | "running" | "waiting"} status
 * @property {{runId: string, kind: string, retry: {attempt: number, kind: string, error: string, at: number} | null}
 *   | null} run
 * @property {Entry[]} entries
 * @property {number | null} before
 * @property {number} lastEntry
 * @property {{runId: string, draftId: string, text: string, offset: number, thinking: string} | null} partial
 * @property {{callId: string, tool: string, output: string}[]} tools
 * @property {{inputId: string, kind: string, runId: string, text: string}[]} queue
 * @property {Entry[]} questions
 * @property {Usage} usage
 * @property {Usage} failedUsage
 * @property {{tokens: number, estimated: number, window: number | null}} context
 * @property {SettingsInForce} settings
 * @property {boolean} scripted
 */

/**
 * @template [Output=unknown]
 * @typedef {object} RunResult
 * @property {string} runId
 * @property {"queued" | "running" | "waiting" | "ended"} status
 * @property {StopReason | null} stopReason Null until the run has ended.
 * @property {string} text
 * @property {string | null} error
 * @property {string | null} rawError
 * @property {string | null} rawStopReason
 * @property {string | null} provider
 * @property {string | null} model
 * @property {Usage | null} usage
 * @property {Output | null} output The typed result, if one was asked for and the run is complete.
 */

/**
 * @template [Output=unknown]
 * @typedef {{type: "text" | "textWithdrawn" | "thinking", text: string}
 *   | {type: "toolStarted", callId: string, tool: string, arguments: Record<string, any>}
 *   | {type: "toolOutput", callId: string, tool: string, text: string}
 *   | {type: "toolFinished", callId: string, tool: string, text: string, images: Image[], isError: boolean,
 *       effectUnknown: boolean, diff: string | null, outputFile: string | null}
 *   | {type: "question", questionId: string, kind: "approval" | "question" | "verdict", callId: string, tool: string,
 *       arguments: Record<string, any>, text: string, preview: string | null, open: boolean}
 *   | {type: "answered", questionId: string, decision: string, text: string, by: string | null}
 *   | {type: "notice", kind: string, text: string}
 *   | {type: "finished", result: RunResult<Output>}} Happening
 */

/**
 * What `run.events()` yields. Later versions may add types.
 * @template [Output=unknown]
 * @typedef {Happening<Output> & {cursor: string}} RunEvent
 */

export {};
