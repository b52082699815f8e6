// Against a real server with the scripted model. Arguments: its socket, and a folder with the manual's examples.

import assert from "node:assert/strict";
import test from "node:test";
import { connect, OutcomeUnknown } from "../../client/jackline_web/client/jackline.js";
import { breakableNetwork, until } from "./js_support.mjs";
import { unix } from "./js_unix.mjs";

const [socket, examples, url, token] = [...process.argv.slice(2), process.env.JACKLINE_TOKEN];
const { ask } = await import(`${examples}/ask.mjs`);
const { recover } = await import(`${examples}/recover.mjs`);
const manual = await import(`${examples}/unix.mjs`);
const PROBE = "conformance.probe";

// As on a page from plain http.
const random = crypto.getRandomValues.bind(crypto);
Object.defineProperty(globalThis, "crypto", { value: { getRandomValues: random } });

function newStorage(items = new Map()) {
  return {
    get length() {
      return items.size;
    },
    key: (index) => [...items.keys()].reverse()[index],
    getItem: (name) => items.get(name) ?? null,
    setItem: (name, text) => items.set(name, text),
    removeItem: (name) => items.delete(name),
    copy: () => newStorage(new Map(items)),
  };
}

async function start(t, options) {
  const network = breakableNetwork(socket);
  const client = await connect(network.connector, options);
  t.after(() => client.close());
  const session = await client.createSession();
  return { network, client, session, probe: await session.subscribe(PROBE) };
}

const increment = (session, options) => session.call(PROBE, "increment", [], options);

test("the manual's example, over a Unix socket and over a WebSocket", async () => {
  for (const [address, secret] of [[manual.unix(socket)], [url, token]]) {
    const run = await ask(address, secret, "cut emoji \ud83d", () => {});
    assert.deepEqual([run.stopReason, run.text], ["complete", "Hello"]);
  }
});

test("a token is needed on a WebSocket, and says what it allows", async () => {
  for (const token of [undefined, "wrong"]) {
    await assert.rejects(connect(url, { token }), { name: "FatalError", code: "unauthorized" });
  }
  const client = await connect(url, { token });
  client.close();
  assert.equal(client.access.role, "operator");
});

for (const lost of ["up", "down", "off"]) {
  test(`a reload neither loses nor repeats changes, and keeps their order (${lost})`, async (t) => {
    const outbox = newStorage();
    const { network, client, session } = await start(t, { outbox });
    network[lost] = true;
    if (network.off) network.cut();
    const calls = ["first", "second"].map((key) => increment(session, { key: session.id + key }).catch(() => {}));
    await new Promise(setImmediate);
    const kept = outbox.copy(); // what a page that dies now leaves behind
    client.close();
    await Promise.all(calls);

    const next = await connect(unix(socket), { outbox: kept });
    t.after(() => next.close());
    assert.deepEqual(next.unknownRequests.map(({ key }) => key), [`${session.id}first`, `${session.id}second`]);
    assert.equal(next.unknownRequests[0].principal, "local");
    await assert.rejects(next.resolve({ ...next.unknownRequests[0], principal: "other" }), { code: "wrong_principal" });
    await recover(next);
    assert.equal(await increment(await next.session(session.id)), 3);
    assert.deepEqual([next.unknownRequests, kept.length], [[], 0]);
  });
}

test("finishing a request sends nothing to a later session with the same id", async (t) => {
  const { network, client, session } = await start(t);
  network.up = true;
  const lost = increment(session).catch((error) => error);
  await new Promise(setImmediate);
  network.cut();
  network.up = false;
  const { request } = await lost;
  await client.call("pi.session-management", "remove", [session.id]);
  const successor = await client.createSession({ id: session.id });
  await assert.rejects(client.finish(request), { code: "session_removed" });
  assert.deepEqual([client.unknownRequests, await increment(successor)], [[], 1]);
});

test("wherever finishing stops, the request is listed once and in its place", async (t) => {
  const outbox = newStorage();
  const { network, client, session } = await start(t, { outbox });
  const keys = ({ unknownRequests }) => unknownRequests.map(({ key }) => key.at(-1));
  network.up = true;
  const calls = ["a", "b"].map((key) => increment(session, { key: session.id + key }).catch(() => {}));
  await new Promise(setImmediate);
  network.cut();
  await Promise.all(calls);
  let kept;
  network.up = false;
  network.before = (bytes) => {
    if (!Buffer.from(bytes).includes("increment")) return;
    [kept, network.up] = [outbox.copy(), true];
    setImmediate(network.cut);
  };
  await assert.rejects(client.finish(client.unknownRequests[0]), OutcomeUnknown);
  assert.deepEqual(keys(client), ["a", "b"]);
  for (const storage of [kept, outbox]) {
    const next = await connect(unix(socket), { outbox: storage });
    t.after(() => next.close());
    assert.deepEqual(keys(next), ["a", "b"]);
    const results = [];
    for (const request of next.unknownRequests) results.push(await next.finish(request));
    assert.deepEqual([results, storage.length], [[1, 2], 0]);
  }
});

test("only a lasting refusal ends a request that is being finished", async (t) => {
  const { network, client } = await start(t);
  network.up = true;
  const lost = client.call("jackline.sessions", "rename", ["absent", "Name"]).catch((error) => error);
  await new Promise(setImmediate);
  network.cut();
  network.up = false;
  const { request } = await lost;
  // The two codes have the same length, so the frame stays whole.
  network.rewrite = (bytes) => Buffer.from(bytes.toString("latin1").replace("session_not_found", "store_unavailable"), "latin1");
  await assert.rejects(client.finish(request), { code: "store_unavailable" });
  assert.deepEqual(client.unknownRequests, [request]);
  network.rewrite = null;
  await assert.rejects(client.finish(request), { code: "session_not_found" });
  assert.deepEqual(client.unknownRequests, []);
});

test("a mistyped option is refused", () => assert.rejects(connect(unix(socket), { timeout: 1 }), /reconnectTimeout/));

test("a silent link is given up, shown as stale, and its change made once", async (t) => {
  const { network, session, probe } = await start(t, { heartbeat: 0.1, onUnknown: "resolve" });
  await until(probe, () => !probe.stale);
  network.up = true;
  const made = increment(session);
  await until(probe, () => probe.stale);
  network.up = false;
  assert.equal(await made, 1);
  await until(probe, ({ counter }) => counter === 1 && !probe.stale);
});

test("a cut link is unknown for a change, lost for a read, and not sent for a later call", async (t) => {
  const outbox = newStorage();
  const { network, client, session } = await start(t, { outbox, reconnectTimeout: 1 });
  network.up = network.off = true;
  const calls = [increment(session), session.call(PROBE, "echo", [1], { change: false })];
  await new Promise(setImmediate);
  network.cut();
  const ends = (await Promise.allSettled([...calls, increment(session)])).map(({ reason }) => reason);
  assert.deepEqual(ends.map(({ name }) => name), ["OutcomeUnknown", "ConnectionLost", "NotSent"]);
  assert.ok(ends[0] instanceof OutcomeUnknown);
  assert.deepEqual([client.unknownRequests, outbox.length], [[ends[0].request], 1]);
  client.forget(ends[0].request);
  assert.equal(outbox.length, 0);
});

test("changes made at once arrive in order", async (t) => {
  const { session } = await start(t);
  const counts = Array.from({ length: 30 }, (_, index) => index + 1);
  assert.deepEqual(await Promise.all(counts.map(() => increment(session))), counts);
});

test("what cannot be sent or stored is refused before it leaves", async (t) => {
  const outbox = newStorage();
  const { session } = await start(t, { outbox });
  for (const value of [NaN, 2 ** 53, undefined, 1n, new Date(), new Uint8Array(1), "\ud800"]) {
    await assert.rejects(session.call(PROBE, "echo", [value]), TypeError);
  }
  await assert.rejects(session.call(PROBE, "echo", ["x".repeat(2 ** 24)]), RangeError);
  await assert.rejects(increment(session, { key: "é" }), TypeError);
  await assert.rejects(increment(session, { signal: AbortSignal.abort() }), { name: "AbortError" });
  t.mock.method(outbox, "setItem", () => assert.fail("full"), { times: 1 });
  await assert.rejects(increment(session), { name: "NotSent" });
  assert.equal(await increment(session), 1);
  outbox.setItem("jackline-outbox:x", "{");
  await assert.rejects(connect(unix(socket), { outbox }), /jackline-outbox:x is damaged/);
  await assert.rejects(connect(unix(`${socket}.absent`)), { name: "ConnectError" });
});

test("a listener follows until it is stopped, and a removed session ends loops", async (t) => {
  const { client, session, probe } = await start(t);
  const seen = [];
  const stop = probe.listen(({ counter }) => seen.push(counter));
  await increment(session);
  await until(probe, ({ counter }) => counter === 1);
  await new Promise(setImmediate);
  stop();
  await increment(session);
  assert.equal((await client.sessions({ limit: 1 }))[0].sessionId, session.id);
  await client.call("pi.session-management", "remove", [session.id]);
  await assert.rejects(until(probe, () => false), { code: "session_removed" });
  assert.deepEqual([seen, session.connection.value.status], [[0, 1], "closed"]);
});

test("the evidence tells what became of a change whose answer was lost, and holds no payload", async (t) => {
  const { network, client, session } = await start(t, { onUnknown: "resolve" });
  await client.renameSession(session.id, "hunter2");
  network.before = () => {
    network.before = null;
    network.up = true;
    queueMicrotask(() => {
      network.cut();
      network.up = false;
    });
  };
  await increment(session);
  const records = client.evidence.filter(({ sessionId }) => sessionId === session.id);
  const { requestId } = records.find(({ kind }) => kind === "unknown").details;
  const story = records.filter(({ details }) => details.requestId === requestId);
  assert.deepEqual(story.map(({ kind }) => kind), ["request", "unknown", "resolved"]);
  assert.equal(story[0].details.call, `${PROBE}.increment`);
  assert.equal(story[2].details.status, "not_committed");
  assert.equal(records.find(({ kind }) => kind === "closed").details.reason, "cut");
  const { service, sequences } = records.find(({ kind }) => kind === "snapshot").details;
  assert.deepEqual([service, typeof sequences.state], [PROBE, "number"]);
  assert.doesNotMatch(JSON.stringify(client.evidence), /hunter2/);
});

test("the evidence keeps a stream of updates as one range, and only the latest 1,000 records", async (t) => {
  const { client, session, probe } = await start(t);
  const before = client.evidence.length;
  const other = await connect(unix(socket));
  t.after(() => other.close());
  const writer = await other.session(session.id);
  for (let count = 0; count < 3; count++) await increment(writer);
  await until(probe, ({ counter }) => counter === 3);
  assert.deepEqual(client.evidence.slice(before).map(({ kind, details }) => [kind, details.last - details.first]), [["updates", 2]]);
  for (let count = 0; count < 1000; count++) await client.sessions({ limit: 1 });
  assert.deepEqual(client.evidence.map(({ kind }) => kind), Array(1000).fill("request"));
});
