// Tools, runs and lists, against real servers with the scripted model. Argument: a folder with the manual's examples,
// and with a server's folder for each script of test_js_client.py.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { existsSync, readFileSync } from "node:fs";
import test from "node:test";
import { connect, tool, ToolError } from "../../client/jackline_web/client/jackline.js";
import { breakableNetwork, collect, eventually, until } from "./js_support.mjs";
import { unix } from "./js_unix.mjs";

const folder = process.argv[2];
const socketOf = (script) => `${folder}/${script}/s.sock`;
const socket = socketOf("act");
const { support } = await import(`${folder}/support.mjs`);
process.on("warning", (warning) => assert.fail(warning));

const newTool = (run, more) => tool({ name: "act", description: "Act.", schema: { type: "object" }, run, ...more });
const has = (bytes, text) => Buffer.from(bytes).includes(text);
const ofType = async (run, wanted) => (await collect(run.events())).filter(({ type }) => type === wanted);

async function start(t, { script = "act", ...options } = {}) {
  const network = breakableNetwork(socketOf(script));
  const client = await connect(network.connector, options);
  t.after(() => client.close());
  return { network, client };
}

async function runOf(client, act, settings) {
  const session = await client.createSession({ settings: { tools: [act], approve: "all", ...settings } });
  return { session, run: await session.prompt("Go") };
}

/** A tool whose calls are listed, and last until the test resolves them or, if `obeys`, their signal aborts. */
function heldTool({ obeys = true, ...more } = {}) {
  const calls = [];
  const run = (_, context) =>
    new Promise((resolve, reject) => {
      calls.push({ ...context, resolve });
      if (obeys) context.signal.addEventListener("abort", () => reject(context.signal.reason));
    });
  return { calls, act: newTool(run, more) };
}

test("the manual's support bot refunds, and gives a typed result after a wrong one", async (t) => {
  const { client } = await start(t, { script: "support" });
  const refunds = [];
  const bank = { refund: async (order, cents, { key }) => void refunds.push([order, cents, typeof key]) };
  assert.deepEqual(await support(unix(socketOf("support")), null, bank, "customer-7", "Broken"), { summary: "Refunded" });
  assert.deepEqual(refunds, [["A1", 500, "string"]]);
  const { instructions, tools } = await (await client.session("customer-7")).configure({});
  assert.deepEqual([instructions, tools.map(({ name }) => name)], ["You are a shop's support agent.", ["refund"]]);
});

test("a run's changes are listed, forked, undone once for a key, and redone", async (t) => {
  const { client } = await start(t, { script: "write" });
  const session = await client.createSession({ settings: { approve: "all" } });
  const run = await session.prompt("Go");
  await run.wait();
  const [{ path, kind, diff }, ...others] = await run.changes();
  assert.deepEqual([path, kind, diff.endsWith("+new\n"), others], ["a.txt", "added", true, []]);
  const { workspace } = await (await session.fork({ ownWorkspace: true })).configure({});
  const undo = await run.undo({ key: "once" });
  assert.equal((await run.undo({ key: "once" })).id, undo.id);
  await assert.rejects(run.undo(), { code: "nothing_to_undo" });
  assert.deepEqual([`${folder}/write/work/a.txt`, `${workspace}/a.txt`].map(existsSync), [false, true]);
  await undo.undo();
  assert.equal(readFileSync(`${folder}/write/work/a.txt`, "utf8"), "new\n");
});

test("whatever a function does becomes a result, and no message is logged", async (t) => {
  const logged = t.mock.method(console, "error", () => {});
  const ways = {
    text: [() => "cut \ud83d", /^cut \ufffd$/],
    json: [() => ({ a: [1] }), /^\{"a":\[1\]\}$/],
    nothing: [() => {}, /^Done\.$/],
    refuses: [() => Promise.reject(new ToolError("No such order")), /^No such order$/, true],
    fails: [() => assert.fail("secret\n    at secret:1:2"), /failed with AssertionError: secret/, true, true],
    bigint: [() => 1n, /ran, but its result cannot be sent/, true],
    huge: [() => "é".repeat(2 ** 22 + 1), /ran, but .* 8388610 bytes/, true],
  };
  const act = newTool(({ way }) => Object.values(ways)[way][0]());
  const { run } = await runOf((await start(t, { script: "seven", tools: [act] })).client, act);
  const results = await ofType(run, "toolFinished");
  for (const [, text, isError = false, effectUnknown = false] of Object.values(ways)) {
    const result = results.shift();
    assert.match(result.text, text);
    assert.deepEqual([result.isError, result.effectUnknown], [isError, effectUnknown], String(text));
  }
  const log = logged.mock.calls.map((call) => call.arguments).join();
  assert.match(log, /the tool act failed with AssertionError\n.*js_agent\.mjs/);
  assert.doesNotMatch(log, /secret/);
});

test("a call waits for its approval, and a verification can refute it", async (t) => {
  let runs = 0;
  const verify = ({ order }) => ({ source: "the bank", answer: `No refund of ${order}`, confirmed: false });
  const act = newTool((args) => void (runs++, delete args.order), { verify });
  const { client } = await start(t, { tools: [act] });
  const { session, run } = await runOf(client, act, { approve: "ask" });
  const question = await until(run.events(), ({ type }) => type === "question");
  assert.deepEqual([question.kind, question.open, runs], ["approval", true, 0]);
  await session.answer(question.questionId, "allow");
  const rest = await collect(run.events({ after: question.cursor }));
  const [answered, started, finished] = rest.filter(({ type }) => type !== "toolOutput");
  assert.deepEqual([answered.by, started.arguments, finished.isError, runs], ["local", { order: "A1" }, true, 1]);
  assert.match(finished.text, /No refund of A1/);
});

for (const member of ["next", "claim", "renew", "finish"]) {
  for (const lost of ["up", "down"]) {
    test(`a link that is cut at ${member} (${lost}) neither repeats a call nor loses its result`, async (t) => {
      const { calls, act } = heldTool();
      const network = breakableNetwork(socket);
      let wasCut = false;
      network.before = (bytes) => {
        if (!has(bytes, "jackline.tool") || !has(bytes, member)) return;
        [network.before, network[lost]] = [null, true];
        setTimeout(() => {
          network.cut();
          [network[lost], wasCut] = [false, true];
        }, 30);
      };
      const { run } = await runOf((await start(t)).client, act);
      const worker = await connect(network.connector, { tools: [act] });
      t.after(() => worker.close());
      await eventually(() => calls.length && (wasCut || member === "finish"));
      calls[0].resolve("Made");
      assert.deepEqual((await ofType(run, "toolFinished")).map(({ text }) => text), ["Made"]);
      await eventually(() => wasCut);
      assert.equal(calls.length, 1);
    });
  }
}

test("an abort, a timeout, a removal and a close each reach the function", async (t) => {
  const { calls, act } = heldTool();
  const { client } = await start(t, { tools: [act] });
  const begin = async (settings) => {
    const begun = await runOf(client, act, settings);
    await eventually(() => calls.length);
    const { signal, sessionId } = calls.pop();
    assert.equal(sessionId, begun.session.id);
    return { ...begun, aborted: signal.aborted || once(signal, "abort") };
  };
  const first = await begin();
  await first.run.abort();
  await first.aborted;
  assert.equal((await first.run.wait()).stopReason, "aborted");
  assert.equal((await ofType(first.run, "toolFinished"))[0].effectUnknown, true);

  const second = await begin({ clientToolTimeout: 0.2 });
  await second.aborted;
  assert.match((await ofType(second.run, "toolFinished"))[0].text, /client_tool_timeout/);

  const third = await begin();
  await client.removeSession(third.session.id);
  await third.aborted;
  await assert.rejects(third.run.wait(), { code: "session_removed" });

  const fourth = await begin();
  const waiting = fourth.run.wait();
  client.close();
  await Promise.all([fourth.aborted, assert.rejects(waiting, { code: "closed" })]);
});

test("a function that ignores an abort still reports what it did", async (t) => {
  const { calls, act } = heldTool({ obeys: false });
  const { run } = await runOf((await start(t, { tools: [act] })).client, act);
  await eventually(() => calls.length);
  await run.abort();
  await eventually(() => calls[0].signal.aborted);
  calls[0].resolve("Made anyway");
  const [{ text, effectUnknown }] = await ofType(run, "toolFinished");
  assert.deepEqual([text, effectUnknown], ["Made anyway", false]);
});

test("each call goes to one of two clients, and neither passes its bound", async (t) => {
  const workers = [heldTool(), heldTool()];
  for (const { act } of workers) await start(t, { tools: [act], maxConcurrentTools: 6 });
  const { client } = await start(t);
  const runs = await Promise.all(Array.from({ length: 14 }, () => runOf(client, workers[0].act)));
  const all = () => workers.flatMap(({ calls }) => calls);
  await eventually(() => all().length >= 12);
  const unserved = runs.find(({ session }) => !all().some(({ sessionId }) => sessionId === session.id));
  await until(unserved.run.events(), ({ kind }) => kind === "no_client");
  assert.deepEqual(workers.map(({ calls }) => calls.length), [6, 6]);
  await eventually(() => (all().forEach(({ resolve }) => resolve()), all().length >= 14));
  await Promise.all(runs.map(({ run }) => run.wait()));
  assert.deepEqual(all().map(({ sessionId }) => sessionId).sort(), runs.map(({ session }) => session.id).sort());
});

test("a session serves its own calls only, until it is told to stop", async (t) => {
  const act = newTool((_, { sessionId }) => sessionId);
  const { client } = await start(t);
  const [other, { session, run }] = [await runOf(client, act), await runOf(client, act)];
  const aborter = new AbortController();
  const serving = session.serve([act], { signal: aborter.signal });
  assert.equal((await ofType(run, "toolFinished"))[0].text, session.id);
  aborter.abort();
  await serving;
  assert.notEqual((await other.run.status()).status, "ended");
  const servingOther = other.session.serve([act]);
  await other.run.wait();
  other.session.close();
  await servingOther;
});

test("bad input is refused where it is given", async (t) => {
  const { client } = await start(t);
  const [act, session] = [newTool(() => {}), await client.createSession()];
  for (const fault of [{ description: "" }, { risk: "low" }, { schema: "x" }, { run: 1 }, { verify: 1 }, { parameters: {} }]) {
    assert.throws(() => tool({ ...act, ...fault }), new RegExp(Object.keys(fault)[0]));
  }
  await assert.rejects(connect(unix(socket), { tools: [act, { ...act }] }), /two tools have the name act/);
  await assert.rejects(connect(unix(socket), { tools: act }), /in brackets/);
  await assert.rejects(connect(unix(socket), { maxConcurrentTools: 0 }), RangeError);
  await assert.rejects(session.configure({ tools: [() => {}] }), /write tool\(/);
  await assert.rejects(session.configure({ tools: [{ ...act, schema: { type: 7 } }] }), { name: "ServerError" });
  await assert.rejects(session.prompt("Hi", { output: String }), /JSON Schema/);
  await assert.rejects(session.prompt("Hi", { output: { type: 7 } }), { name: "ServerError" });
  await assert.rejects(client.session("x", { settings: {} }), /only with create/);
  await assert.rejects(client.session("x", { create: true, instructions: "Hi" }), /no option instructions/);
  await assert.rejects(client.sessions({ label: {} }), /no option label/);
  await assert.rejects(client.watchSessions({ status: "asleep" }), { name: "ServerError" });
  assert.throws(() => session.run("a").events({ after: "7" }), /cursor of an event/);
  assert.throws(() => session.run("a").events({ after: "0.0.0.0.0..b" }), /another run/);
  await assert.rejects(session.run("a").wait(), { code: "run_not_found" });
  await assert.rejects(collect(session.run("a").events()), { code: "run_not_found" });
  const { token } = await client.call("jackline.access", "create", [{ role: "viewer" }]);
  await assert.rejects(connect(unix(socket), { token, tools: [act] }), /viewer/);
  const grant = async (options) => (await client.call("jackline.access", "create", [{ role: "member", ...options }])).token;
  const member = await connect(unix(socket), { token: await grant({ principal: "ann" }), tools: [act] });
  t.after(() => member.close());
  const { id: sessionId } = await member.createSession();
  assert.deepEqual((await member.sessions()).map(({ owner }) => owner), ["ann"]);
  await assert.rejects(connect(unix(socket), { token: await grant({ sessionId }), tools: [act] }), /guest's token cannot serve/);
});

test("a server without the tool service is called too old", async (t) => {
  const network = breakableNetwork(socketOf("hello"));
  network.rewrite = (bytes) => Buffer.from(bytes.toString("latin1").replace("jackline.tools", "jackline.other"), "latin1");
  await assert.rejects(connect(network.connector, { tools: [newTool(() => {})] }), /too old for a client's tools/);
  assert.equal(network.links.size, 0);
  const client = await connect(network.connector);
  t.after(() => client.close());
  await assert.rejects(client.watchSessions(), /too old/);
  const session = await client.createSession();
  const run = await session.prompt("Hi");
  assert.equal((await run.wait()).text, "Hello");
  await assert.rejects(session.prompt("Hi", { labels: { a: "b" } }), /too old for labels/);
  await assert.rejects(session.prompt("Hi", { replaces: run.id }), /too old for replacing a run/);
  await assert.rejects(session.fork({ ownWorkspace: true }), /too old for a fork with files/);
  await assert.rejects(run.changes(), /too old for changes and undo/);
  await assert.rejects(run.undo(), /too old for changes and undo/);
});

test("events give the text once through cut links, a failed attempt and a late start", async (t) => {
  const { network, client } = await start(t, { script: "long" });
  const text = Array.from({ length: 60 }, (_, index) => `${index}😀${"é".repeat(4000)}`).join(" ");
  const session = await client.createSession();
  const run = await session.prompt("Go");
  const shown = (events) =>
    events.reduce((all, { type, text }) => (type === "text" ? all + text : type === "textWithdrawn" ? all.slice(0, -text.length) : all), "");
  const late = (async () => {
    const other = await (await start(t, { script: "long" })).client.session(session.id);
    await until(await other.transcript(), ({ partial }) => partial?.offset > 0);
    return collect(other.run(run.id).events());
  })();
  const events = [];
  for await (const event of run.events()) if (events.push(event) % 15 === 0) network.cut();
  assert.ok(shown(events) === text && shown(await late) === text);
  assert.deepEqual(events.at(-1).result, await run.wait());
  assert.deepEqual(await collect(run.events({ after: events.at(-1).cursor })), []);
});

test("a client whose transcript is older than a cursor repeats nothing from before it", async (t) => {
  const [{ network, client }, other] = [await start(t, { script: "slow" }), await start(t, { script: "slow" })];
  const session = await client.createSession({ settings: { stallTimeout: 0.3, maxRetries: 0 } });
  const run = await session.prompt("Go");
  await until(run.events(), ({ type }) => type === "text");
  network.off = true;
  network.cut();
  const elsewhere = (await other.client.session(session.id)).run(run.id);
  const { cursor } = await until(elsewhere.events(), ({ kind }) => kind === "failed_attempt");
  const rest = collect(run.events({ after: cursor }));
  network.off = false;
  assert.deepEqual((await rest).map(({ type }) => type), ["finished"]);
});

test("a run is found in the history once it has left the transcript's state", async (t) => {
  const { client } = await start(t, { script: "hello" });
  const session = await client.createSession();
  const first = await session.prompt("Hi");
  let last;
  for (let count = 0; count < 30; count++) last = await session.prompt("Again");
  await last.wait();
  assert.ok((await session.transcript()).value.entries.every(({ runId }) => runId !== first.id));
  assert.deepEqual((await collect(first.events())).map(({ type, text }) => text ?? type), ["Hello", "finished"]);
});

test("a run is steered and aborted, and a session is compacted, forked and configured", async (t) => {
  const { client } = await start(t, { script: "slow" });
  const session = await client.createSession();
  const run = await session.prompt("Go");
  assert.deepEqual(JSON.parse(JSON.stringify(run)), { runId: run.id }); // what `prompt` gave in release 0.1.0
  await until(run.events(), ({ type }) => type === "text");
  await assert.rejects(run.wait({ signal: AbortSignal.timeout(1) }), { name: "TimeoutError" });
  await assert.rejects(collect(run.events({ signal: AbortSignal.timeout(20) })), { name: "TimeoutError" });
  const inputId = await run.steer("Faster");
  await session.withdraw(inputId);
  await assert.rejects(session.withdraw(inputId), { code: "input_not_found" });
  assert.equal((await run.status()).status, "running");
  await run.abort();
  assert.equal((await run.wait()).stopReason, "aborted");
  assert.equal((await session.configure({ maxTurns: 3 })).maxTurns, 3);
  const fork = await session.fork({ name: "Copy" });
  assert.equal((await fork.history()).entries.find(({ type }) => type === "user").text, "Go");
  const compaction = await fork.compact("Briefly");
  await compaction.wait();
  const { kind, instructions } = (await fork.history({ runId: compaction.id })).entries.find(({ type }) => type === "run_start");
  assert.deepEqual([kind, instructions], ["compact", "Briefly"]);
});

test("a prompt carries labels, and can replace an earlier run", async (t) => {
  const session = await (await start(t, { script: "hello" })).client.createSession();
  const first = await session.prompt("Tpyo");
  await first.wait();
  await (await session.prompt("Typo", { labels: { messageId: "m1" }, replaces: first.id })).wait();
  const { entries } = await session.history();
  assert.deepEqual(entries.findLast(({ type }) => type === "user").labels, { messageId: "m1" });
  assert.equal(entries.find(({ type }) => type === "rewind").to, entries.find(({ type }) => type === "user").id);
});

test("a session is made once in a race, after a lost answer, and after a removal", async (t) => {
  const [{ network, client }, other] = [await start(t), await start(t)];
  const open = (each, maxTurns) => each.session("raced", { create: true, labels: { race: "1" }, settings: { maxTurns } });
  const sessions = await Promise.all([client, other.client, client, other.client].map((each, index) => open(each, index + 1)));
  const limits = await Promise.all(sessions.map(async (session) => (await session.configure({})).maxTurns));
  assert.deepEqual([new Set(limits).size, (await client.sessions({ labels: { race: "1" } })).length], [1, 1]);

  await other.client.removeSession("raced");
  network.before = (bytes) => {
    if (!has(bytes, "create")) return;
    network.before = null;
    queueMicrotask(network.cut);
  };
  assert.equal((await (await open(client, 9)).configure({})).maxTurns, 9);
  assert.deepEqual([network.before, client.unknownRequests], [null, []]);
});

test("handles share a link, which lasts until the last is closed or collected", async (t) => {
  const { network, client } = await start(t, { script: "hello" });
  const first = await client.session("shared", { create: true });
  const second = await client.session("shared");
  const [ended, kept] = [await first.transcript(), await second.transcript()];
  assert.equal(network.links.size, 2);
  first.close();
  await collect(ended);
  await assert.rejects(first.history(), { code: "closed" });
  await second.prompt("Hi");
  await until(kept, ({ entries }) => entries.at(-1)?.type === "run_end");
  assert.deepEqual([first.connection.value.status, second.connection.value.status], ["closed", "connected"]);
  second.close();
  assert.equal(network.links.size, 1);

  let heard;
  await (async () => {
    (await (await client.session("shared")).transcript()).listen(({ settings }) => (heard = settings.maxTurns));
    for (let count = 0; count < 3; count++) await (await (await client.createSession()).prompt("Hi")).wait();
  })();
  await eventually(() => (gc(), network.links.size <= 2));
  await (await (await start(t, { script: "hello" })).client.session("shared")).configure({ maxTurns: 5 });
  await eventually(() => heard === 5); // a listener is all that keeps this handle
});

test("the list is filtered and pushed, and is stale while it is cut off", async (t) => {
  const [{ network, client }, { client: other }] = [await start(t), await start(t)];
  const labels = { user: randomUUID() };
  const [list, failed] = [await client.watchSessions({ labels }), await client.watchSessions({ labels, status: "failed" })];
  assert.deepEqual([list.value, list.stale], [[], false]);
  const session = await other.createSession({ labels, settings: { maxTurns: 1 } });
  await session.prompt("Hi");
  assert.equal((await until(failed, ({ length }) => length))[0].stopReason, "max_turns");
  network.off = true;
  network.cut();
  await until(list, () => list.stale);
  await other.renameSession(session.id, "Named");
  network.off = false;
  await until(list, () => !list.stale);
  assert.equal(list.value[0].name, "Named");
  await other.labelSession(session.id, {});
  await until(list, ({ length }) => !length);
  client.close();
  await collect(list);
});

test("a token's function is asked for each link, so tools are served past a token's end", async (t) => {
  const { client: owner } = await start(t);
  const made = [];
  let failures = 0;
  const token = async () => {
    if (failures-- > 0) throw new Error("secret");
    made.push(await owner.call("jackline.access", "create", [{ role: "operator", principal: "app" }]));
    return made.at(-1).token;
  };
  const { calls, act } = heldTool();
  const { client } = await start(t, { token, tools: [act] });
  const { run } = await runOf(client, act);
  await eventually(() => calls.length);
  failures = 2;
  for (const { id } of made.splice(0)) await owner.call("jackline.access", "revoke", [id]);
  await eventually(() => made.length >= 2);
  calls[0].resolve("Made");
  assert.deepEqual([(await ofType(run, "toolFinished"))[0].text, calls.length], ["Made", 1]);

  failures = 1;
  await assert.rejects(connect(unix(socket), { token }), { message: "cannot connect: the token's function failed with Error" });
  await assert.rejects(connect(unix(socket), { token: () => {} }), /gave no token/);
  await assert.rejects(connect(unix(socket), { token: () => new Promise(() => {}), reconnectTimeout: 0.01 }), /did not answer/);
  await assert.rejects(connect(unix(socket), { token: () => "wrong", wait: 60 }), { code: "unauthorized" });
});

test("connecting outwaits a server that is not up, for as long as it was told", async () => {
  let tries = 0;
  const late = (link) => unix(++tries < 3 ? `${socket}.absent` : socket)(link);
  (await connect(late, { wait: 60 })).close();
  assert.equal(tries, 3);
  await assert.rejects(connect(unix(`${socket}.absent`), { wait: 0.1 }), { name: "ConnectError" });
});
