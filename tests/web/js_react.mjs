// The manual's hook in the real React, on the installed package. Argument: the socket of a server with the scripted model.

import assert from "node:assert/strict";
import test from "node:test";
import { connect } from "jackline";
import { createElement } from "react";
import { create } from "react-test-renderer";
import { breakableNetwork, eventually } from "./js_support.mjs";
import { useWatch } from "./useWatch.mjs";

test("a component follows the transcript, and shows when it is stale", async (t) => {
  const network = breakableNetwork(process.argv[2]);
  const client = await connect(network.connector);
  t.after(() => client.close());
  const session = await client.createSession();
  const transcript = await session.transcript();
  function LastAnswer() {
    const { value, stale } = useWatch(transcript);
    return `${value.entries.findLast(({ type }) => type === "assistant")?.text ?? "Nothing"}${stale ? " (stale)" : ""}`;
  }
  const page = create(createElement(LastAnswer));
  await eventually(() => page.toJSON() === "Nothing");
  await session.prompt("Hi");
  await eventually(() => page.toJSON() === "Hello");
  network.off = true;
  network.cut();
  await eventually(() => page.toJSON() !== "Hello");
  assert.equal(page.toJSON(), "Hello (stale)");
  page.unmount();
});
