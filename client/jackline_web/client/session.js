// One session on a server.

import { checkId } from "./arguments.js";
import { isMap } from "./cbor.js";
import { AGENT, incarnationOf, requireToolService, SESSIONS, TRANSCRIPT } from "./channel.js";
import { Run } from "./run.js";
import { wellFormed } from "./text.js";
import { byName, wireSettings } from "./tool.js";
import { ToolServer } from "./tool-server.js";

/**
 * @import {CallOptions, ChangeOptions, SubscribeOptions} from "./calls.js"
 * @import {Attached, Handles} from "./handles.js"
 * @import {Entry, Image, JsonSchema, Labels, Page, SessionInfo, Settings, SettingsInForce, Transcript} from "./values.js"
 * @import {Watch} from "./watch.js"
 */

/** @typedef {ChangeOptions & {images?: Image[]}} InputOptions */

/**
 * It attaches at its first use. A failure to attach here would pass for a failure to create.
 * @param {Handles} handles @param {SessionInfo} created
 */
export const justCreated = (handles, created) =>
  new Session(handles, handles.hold(created.sessionId, incarnationOf(created)));

/** A handle to a session. A client's handles to one session share a link. */
export class Session {
  #handles;
  #attached;

  /** @param {Handles} handles @param {Attached} attached */
  constructor(handles, attached) {
    this.#handles = handles;
    this.#attached = attached;
  }

  get id() {
    return this.#attached.id;
  }

  /** The state of this session's link. */
  get connection() {
    return this.#attached.connection;
  }

  /**
   * Start a run, or queue it. The same `key` gives the same run, however often it is sent.
   * `output` is the JSON Schema of a typed result. `labels` are stored with the message, for your own use. With a run's
   * id as `replaces`, the model no longer sees that run or those after it, which is how a message is edited.
   * @template [Output=unknown]
   * @param {string} text @param {InputOptions & {output?: JsonSchema, labels?: Labels, replaces?: string}} options
   * @returns {Promise<Run<Output>>}
   */
  async prompt(text, { images, output, labels, replaces, key, signal } = {}) {
    if (output !== undefined) {
      if (!isMap(output)) throw new TypeError("output is a JSON Schema");
      requireToolService(this.#handles.context, "typed results");
    }
    if (labels) requireToolService(this.#handles.context, "labels");
    if (replaces) requireToolService(this.#handles.context, "replacing a run");
    const prompt = { text: wellFormed(text), images, outputSchema: output, labels, replaces };
    return this.run((await this.call(AGENT, "prompt", [prompt], { key, signal })).runId);
  }

  /**
   * A run of this session, however old. An id that does not exist fails at its first use, with `run_not_found`.
   * @template [Output=unknown] @param {string} runId @returns {Run<Output>}
   */
  run(runId) {
    checkId(runId, "run");
    return new Run(this.#attached, runId, this.#handles.context);
  }

  /**
   * Add words for the model's next turn in that run.
   * @param {string} runId @param {string} text @param {InputOptions} options @returns {Promise<{inputId: string}>}
   */
  async steer(runId, text, { images, key, signal } = {}) {
    return this.call(AGENT, "steer", [{ runId, text: wellFormed(text), images }], { key, signal });
  }

  /** Stop a run, or drop it from the queue. @param {string} runId @param {ChangeOptions} [options] */
  abort(runId, options) {
    return this.call(AGENT, "abort", [runId], options);
  }

  /**
   * Answer what a run waits for.
   * @param {string} questionId @param {string} decision @param {string | null} [text] @param {ChangeOptions} [options]
   */
  async answer(questionId, decision, text, options) {
    const answer = { questionId, decision, text: typeof text === "string" ? wellFormed(text) : undefined };
    return this.call(AGENT, "answer", [answer], options);
  }

  /** Take back an input that still waits in the queue. @param {string} inputId @param {ChangeOptions} [options] */
  async withdraw(inputId, options) {
    await this.call(AGENT, "withdraw", [inputId], options);
  }

  /**
   * Have the older history summarised, in a run of its own.
   * @param {string | null} [instructions] @param {ChangeOptions} [options]
   */
  async compact(instructions, options) {
    const compaction = { instructions: wellFormed(/** @type {string} */ (instructions)) };
    return this.run((await this.call(AGENT, "compact", [compaction], options)).runId);
  }

  /**
   * Change settings, and return all those in force.
   * @param {Settings} settings @param {ChangeOptions} [options] @returns {Promise<SettingsInForce>}
   */
  async configure(settings, options) {
    return this.call(AGENT, "configure", [wireSettings(settings)], options);
  }

  /**
   * A new session with this one's history, up to the entry `at` or else all of it.
   * With `ownWorkspace`, it works in a new folder that has the files as they were then.
   * @param {{id?: string, at?: number, name?: string, ownWorkspace?: boolean} & ChangeOptions} options @returns {Promise<Session>}
   */
  async fork({ id, at, name, ownWorkspace, key, signal } = {}) {
    const { calls, control } = this.#handles;
    if (ownWorkspace) requireToolService(this.#handles.context, "a fork with files");
    const call = { serviceId: SESSIONS, member: "fork", args: [{ sessionId: this.id, id, at, name, ownWorkspace }] };
    return justCreated(this.#handles, await calls.call(control, call, { key, signal }));
  }

  /**
   * Run these tools for this session alone. Resolves once `signal` aborts, or this handle or its client is closed.
   * @param {readonly import("./tool.js").Tool[]} tools @param {{signal?: AbortSignal}} options
   */
  async serve(tools, { signal } = {}) {
    const server = new ToolServer(this.#handles, byName(tools), this.id);
    const stop = () => server.stop();
    signal?.addEventListener("abort", stop);
    try {
      if (!signal?.aborted) await this.#attached.during(() => server.serve(), stop);
    } finally {
      signal?.removeEventListener("abort", stop);
    }
  }

  /**
   * Follow the status, the recent entries, the partial answer, the queue and the open questions.
   * @returns {Promise<Watch<Transcript>>}
   */
  transcript() {
    return this.subscribe(TRANSCRIPT);
  }

  /**
   * The newest entries, or those that follow `after`. With `whole`, every type, and none shortened.
   * @param {{before?: number, after?: number, limit?: number, runId?: string, whole?: boolean}} query
   * @returns {Promise<Page>}
   */
  history(query = {}) {
    return this.#attached.read({ serviceId: TRANSCRIPT, member: "history", args: [query] });
  }

  /** One entry in full. @param {number} id @returns {Promise<Entry>} */
  entry(id) {
    return this.#attached.read({ serviceId: TRANSCRIPT, member: "entry", args: [id] });
  }

  /**
   * Call a method of one of the session's services. It is a change unless `change: false` says that it only reads.
   * @param {string} service @param {string} member @param {any[]} args @param {CallOptions} [options]
   */
  call(service, member, args = [], options) {
    return this.#attached.call({ serviceId: service, member, args }, options);
  }

  /** @param {string} service @param {SubscribeOptions} [options] */
  subscribe(service, options) {
    return this.#attached.subscribe(service, options);
  }

  /** Close this handle, with its subscriptions and its waits for runs. The session and its runs go on in the server. */
  close() {
    this.#attached.close();
  }
}
