// The conformance kit's adapter for the JavaScript client.

import { createInterface } from "node:readline";
import { connect, OutcomeUnknown, ServerError } from "../../client/jackline_web/client/jackline.js";
import { unix } from "./js_unix.mjs";

const say = (fields) => console.log(JSON.stringify(fields));

function newSubject() {
  let client, session, subscription, keyed, closed;
  const aborters = new Map();
  return {
    async open({ socket, session: id, resolve }) {
      client = await connect(unix(socket), { onUnknown: resolve ? "resolve" : "raise" });
      if (closed) client.close();
      session = await client.session(id);
    },
    async call({ id, service, member, args }) {
      aborters.set(id, new AbortController());
      return { value: await session.call(service, member, args, { signal: aborters.get(id).signal }) };
    },
    cancel: ({ order }) => aborters.get(order)?.abort(),
    async subscribe({ service, mode }) {
      keyed = mode === "keyed";
      subscription = await session.subscribe(service, { keyed });
    },
    view: () => ({ value: keyed ? Object.values(subscription.value) : subscription.value, live: !subscription.stale }),
    unsubscribe: () => subscription.close(),
    close() {
      closed = true;
      client?.close();
    },
  };
}

async function obey(subject, order) {
  try {
    return { outcome: "done", ...(await subject[order.do](order)) };
  } catch (error) {
    if (error instanceof OutcomeUnknown) return { outcome: "unknown" };
    if (error instanceof ServerError) return { outcome: "refused", code: error.code };
    return { outcome: "failed", message: String(error) };
  }
}

say({ adapter: 1, abilities: ["cancel", "extended", "reconnect", "outcomes", "receipts", "retries"] });
let current = newSubject();
for await (const line of createInterface({ input: process.stdin })) {
  const [order, subject] = [JSON.parse(line), current];
  if (order.do === "close") current = newSubject();
  obey(subject, order).then((reply) => {
    if (subject === current || order.do === "close") say({ id: order.id, ...reply });
  });
}
