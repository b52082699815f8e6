import assert from "node:assert/strict";
import { unix } from "./js_unix.mjs";

/** A `connector` to a Unix socket, on a network that can be `cut`, lose what goes `up` or `down`, or be `off`. */
export function breakableNetwork(socket) {
  const network = { links: new Set() };
  network.cut = () => network.links.forEach((link) => link.onClose("cut"));
  network.connector = async (link) => {
    if (network.off) throw new Error("no network");
    network.links.add(link);
    link.signal.addEventListener("abort", () => network.links.delete(link));
    const onData = (bytes) => network.down || link.onData(network.rewrite?.(bytes) ?? bytes);
    const stream = await unix(socket)({ ...link, onData });
    const send = (bytes) => {
      network.before?.(bytes);
      if (!network.up) stream.send(bytes);
    };
    return { send };
  };
  return network;
}

/** The first value of a subscription, or the first event, that meets the condition. */
export async function until(values, condition) {
  for await (const value of values) if (condition(value)) return value;
  assert.fail("it ended first");
}

/** For a condition that nothing announces. */
export async function eventually(condition) {
  const deadline = Date.now() + 20_000;
  while (!condition()) {
    assert.ok(Date.now() < deadline, `never true: ${condition}`);
    await new Promise((resolve) => setTimeout(resolve, 5));
  }
}

export async function collect(events) {
  const all = [];
  for await (const event of events) all.push(event);
  return all;
}
