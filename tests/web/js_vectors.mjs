import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import test from "node:test";
import { decodeCbor, encodeCbor } from "../../client/jackline_web/client/cbor.js";
import { MessageDecoder } from "../../client/jackline_web/client/frames.js";
import { State } from "../../client/jackline_web/client/ops.js";

function vectors(name) {
  const file = new URL(`../../protocol/jackline_conformance/vectors/${name}.jsonl`, import.meta.url);
  return readFileSync(file, "utf8").trim().split("\n").map((line) => JSON.parse(line));
}

function decode(sender, chunks) {
  const messages = [];
  const decoder = new MessageDecoder(sender, (message) => messages.push(message));
  for (const chunk of chunks) decoder.push(chunk);
  decoder.end();
  return messages;
}

for (const { name, sender, hex, messages, error } of vectors("frames")) {
  test(`frames: ${name}`, () => {
    const bytes = Buffer.from(hex, "hex");
    for (const chunks of [[bytes], Array.from(bytes, (byte) => Uint8Array.of(byte))]) {
      if (error) assert.throws(() => decode(sender, chunks), { name: "ProtocolError", layer: error });
      else assert.deepEqual(decode(sender, chunks), messages);
    }
    for (const message of error ? [] : messages) assert.deepEqual(decodeCbor(encodeCbor(message)), message);
  });
}

for (const { name, batches, value, error } of vectors("deltas")) {
  test(`deltas: ${name}`, () => {
    const state = new State();
    const run = () => {
      for (const batch of batches) {
        const [held, copy] = [state.value, structuredClone(state.value)];
        try {
          state.apply(batch);
        } finally {
          assert.deepEqual(held, copy);
        }
      }
      return state.value;
    };
    if (error) assert.throws(run, { name: "ProtocolError" });
    else assert.deepEqual(run(), value);
  });
}

test("parts that an op leaves alone keep their identity", () => {
  const state = new State();
  state.apply([["r", { entries: [{ id: 1 }], partial: { text: "" } }]]);
  const { entries } = state.value;
  state.apply([["a", ["partial", "text"], "x"]]);
  assert.equal(state.value.entries, entries);
  state.apply([["p", ["entries"], 1, 0, Array(300_000).fill(0)]]);
  assert.equal(state.value.entries[0], entries[0]);
});

test("names from Object.prototype are ordinary keys", () => {
  const value = JSON.parse('{"__proto__": {"a": 1}}');
  assert.deepEqual(decodeCbor(encodeCbor(value)), value);
  assert.throws(() => new State().apply([["r", {}], ["s", ["toString", "x"], 1]]), { name: "ProtocolError" });
});
