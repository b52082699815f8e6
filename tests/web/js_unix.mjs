import { connect } from "node:net";

/** A connector for a Unix socket. */
export const unix = (path) => async ({ onData, onClose, signal }) => {
  const socket = connect({ path, signal });
  socket.on("data", onData);
  socket.on("error", (error) => onClose(error.message));
  socket.on("close", () => onClose("the connection was closed"));
  return { send: (bytes) => socket.write(bytes) };
};
