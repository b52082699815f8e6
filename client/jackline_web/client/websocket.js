// From an address to a stream of bytes.

/**
 * @typedef {object} Stream
 * @property {(bytes: Uint8Array<ArrayBuffer>) => void} send Throws only if none of the bytes will ever leave.
 * @property {() => number} [unsent] How many bytes still wait to leave.
 */

/**
 * Opens one stream, and closes it, open or not, when `signal` aborts.
 * @typedef {(events: {
 *   onData: (bytes: Uint8Array) => void, onClose: (reason: string) => void, signal: AbortSignal,
 * }) => Promise<Stream>} Connector
 */

/** @param {string | URL} address @returns {Connector} */
export function webSocketConnector(address) {
  const url = socketUrl(address);
  if (typeof WebSocket === "undefined") {
    throw new TypeError("there is no WebSocket here: use Node 22 or later, or give `connect` a connector function");
  }
  return ({ onData, onClose, signal }) =>
    new Promise((resolve) => {
      const socket = new WebSocket(url);
      let opened = false;
      socket.binaryType = "arraybuffer";
      signal.addEventListener("abort", () => socket.close());
      socket.onmessage = ({ data }) =>
        typeof data === "string" ? onClose("the server sent text, not bytes") : onData(new Uint8Array(data));
      socket.onclose = socket.onerror = () =>
        onClose(opened ? "the connection was closed" : "the server cannot be reached, or refuses this page's origin");
      socket.onopen = () => {
        opened = true;
        resolve({
          send(bytes) {
            if (socket.readyState !== WebSocket.OPEN) throw new Error("the connection was closed");
            socket.send(bytes);
          },
          unsent: () => socket.bufferedAmount,
        });
      };
    });
}

/** @param {string | URL} address */
function socketUrl(address) {
  try {
    const url = new URL(address, globalThis.location?.href);
    url.hash = ""; // a console's link has its token there
    if (/^(ws|http)s?:$/.test(url.protocol)) return url.href.replace(/^http/, "ws");
  } catch {
    // Its error would quote the address, token and all.
  }
  throw new TypeError("the address must be a ws://, wss://, http:// or https:// URL, or a connector function");
}
