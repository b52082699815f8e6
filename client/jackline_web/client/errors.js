// Every way in which a call can fail. The type says whether it is safe to send it again.

/**
 * A change that may or may not have happened.
 * @typedef {object} UnknownRequest
 * @property {string} requestId
 * @property {string} key
 * @property {string} serverId
 * @property {string} principal
 * @property {string | null} sessionId
 * @property {string | null} incarnation tells its session from a later one with the same id
 * @property {string | null} attachmentId
 * @property {string} service
 * @property {string} member
 * @property {any[]} args
 * @property {string} reason
 * @property {string | null} [replaces] the id of the attempt that `finish` sent this one in place of
 */

/** @typedef {{status: "committed" | "not_committed" | "key_used" | "unknown", result?: any, erased?: boolean}} Receipt */

export class JacklineError extends Error {
  name = "JacklineError";
}

/** The first connection could not be made. */
export class ConnectError extends JacklineError {
  name = "ConnectError";
}

/** The server refused the call. */
export class ServerError extends JacklineError {
  name = "ServerError";
  /** @param {string} code @param {string} message */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/** No byte of the call left. It is safe to send again. */
export class NotSent extends JacklineError {
  name = "NotSent";
}

/** The link broke under a call that changed nothing. It is safe to send again. */
export class ConnectionLost extends JacklineError {
  name = "ConnectionLost";
}

/** A change was sent, and may or may not have happened. Do not just send it again: resolve it. */
export class OutcomeUnknown extends JacklineError {
  name = "OutcomeUnknown";
  #request;
  #resolver;

  /**
   * @param {UnknownRequest} request
   * @param {(request: UnknownRequest) => Promise<Receipt>} resolver
   * @param {unknown} [cause]
   */
  constructor(request, resolver, cause) {
    const { service, member, reason, requestId } = request;
    super(`the outcome of ${service}.${member} is unknown: ${reason} (request ${requestId})`, { cause });
    this.#request = request;
    this.#resolver = resolver;
  }

  /** A getter, so that logging the error does not log the arguments. */
  get request() {
    return this.#request;
  }

  /** Wait for the link, then ask the server what became of the request. */
  resolve() {
    return this.#resolver(this.#request);
  }
}

/** Trying again cannot help. A call that fails with this did nothing. */
export class FatalError extends JacklineError {
  name = "FatalError";
  /**
   * @param {"closed" | "unauthorized" | "wrong_version" | "wrong_server" | "wrong_principal" | "session_removed"} code
   * @param {string} message
   */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/** A tool throws this when its call failed and did nothing. The message tells the model why, and what to try. */
export class ToolError extends Error {
  name = "ToolError";
}

/** Bytes or a value that the protocol does not allow. Its text never quotes them. */
export class ProtocolError extends JacklineError {
  name = "ProtocolError";
  /** @param {"length" | "encoding" | "schema"} layer @param {string} reason */
  constructor(layer, reason) {
    super(`${reason} (layer: ${layer})`);
    this.layer = layer;
  }
}

/** @param {unknown} error */
export const describe = (error) => (error instanceof Error ? error.message : String(error));
