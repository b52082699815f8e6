// A user's program. It is only compiled: tsc fails on a line that is marked as an error and is none.

import { connect, OutcomeUnknown, tool, ToolError } from "jackline";
import type { Client, Evidence, Run, RunEvent, Session, SessionInfo, Transcript, Watch } from "jackline";

type Ticket = { summary: string };

const refund = tool<{ order: string }>({
  name: "refund",
  description: "Refund an order.",
  async run(args, { idempotencyKey, signal }) {
    signal.throwIfAborted();
    // @ts-expect-error
    if (args.ordre) throw new ToolError("no");
    return args.order + idempotencyKey;
  },
  verify: ({ order }) => ({ source: "the bank", answer: order, confirmed: null }),
});
// @ts-expect-error
tool({ name: "x", description: "X.", risk: "small", run() {} });

const client: Client = await connect("ws://localhost:1", { token: async () => "t", tools: [refund], outbox: sessionStorage });
// @ts-expect-error
await connect("ws://localhost:1", { timeout: 1 });
client.evidence satisfies Evidence[];
// @ts-expect-error
client.evidence[0].session_id;

const session: Session = await client.session("a", { create: true, settings: { tools: [refund, "read"], maxTurns: 3 } });
// @ts-expect-error
await session.configure({ max_turns: 3 });

const run: Run<Ticket> = await session.prompt<Ticket>("Hi", { output: { type: "object" } });
await session.prompt("Hello", { labels: { messageId: "m1" }, replaces: run.id });
const result = await run.wait();
result.output?.summary.trim();
// @ts-expect-error
result.output?.title;
// @ts-expect-error
result.stop_reason;

for await (const event of run.events()) {
  event satisfies RunEvent<Ticket>;
  if (event.type === "text") event.text.concat(event.cursor);
  if (event.type === "toolFinished") event.images[0].mimeType;
  if (event.type === "finished") event.result.output?.summary;
  // @ts-expect-error
  if (event.type === "toolStarted") event.text;
}

const transcript: Watch<Transcript> = await session.transcript();
// @ts-expect-error
(await session.transcript()).value.partail;
transcript.listen(({ partial }) => partial?.text);

const list: Watch<SessionInfo[]> = await client.watchSessions({ status: "failed", labels: { user: "7" } });
// @ts-expect-error
(await client.watchSessions()).value[0].id;
// @ts-expect-error
await client.sessions({ status: "asleep" });
list.close();

await session.fork().catch((error: unknown) => error instanceof OutcomeUnknown && client.finish(error.request));

const isMember: boolean = client.access?.role === "member";
const owners: (string | undefined)[] = (await client.sessions()).map(({ owner }) => owner);
