// The conformance adapter for the stock Pi client. Copy it to a folder that has @earendil-works/pi-client and
// @earendil-works/chord installed, since Node looks for packages beside the script.
import { createInterface } from "node:readline";
import { createRemoteServiceBinding, defineService } from "@earendil-works/chord";
import { BACKGROUND_CONTEXT as context } from "@earendil-works/chord/context";
import { Client, createClientServiceTransport, ServerError } from "@earendil-works/pi-client";
import { createUnixTransportFactory } from "@earendil-works/pi-client/unix";

let client, binding, read;
const calls = new Map();

const orders = {
  async open({ socket, serverId, session }) {
    const opened = (client = new Client({ serverId, transportFactory: createUnixTransportFactory({ path: socket }) }));
    await opened.connect();
    await opened.request({ serverId }, { serviceId: "pi.session-management", member: "attach", args: [session] });
  },
  async call({ id, service, member, args }) {
    const controller = new AbortController();
    calls.set(id, controller);
    return { value: await client.request(client.attachment, { serviceId: service, member, args }, controller.signal) };
  },
  cancel({ order }) {
    calls.get(order).abort();
  },
  async subscribe({ service, mode }) {
    const definition = defineService(service);
    const transport = createClientServiceTransport(client, () => client.attachment);
    binding = createRemoteServiceBinding({ services: [definition], transport });
    if (mode === "keyed") {
      const instances = new Set();
      binding.observe(definition, ({ state }, { abortSignal }) => {
        instances.add(state);
        abortSignal.addEventListener("abort", () => instances.delete(state));
      });
      read = () => [...instances].map((state) => state.value);
    } else {
      const { state } = binding.use(definition);
      read = () => state.value;
    }
    await binding.ready(context);
  },
  view() {
    const value = read();
    return { value, live: client.connected && value !== undefined };
  },
  async unsubscribe() {
    await binding.dispose(context);
  },
  async close() {
    await client?.dispose();
    client = binding = read = undefined;
    calls.clear();
  },
};

async function obey(order) {
  try {
    return { outcome: "done", ...(await orders[order.do](order)) };
  } catch (error) {
    if (error instanceof ServerError) return { outcome: "refused", code: error.code };
    return { outcome: "failed", message: String(error).slice(0, 500) };
  }
}

console.log(JSON.stringify({ adapter: 1, abilities: ["cancel"] }));
for await (const line of createInterface({ input: process.stdin })) {
  const order = JSON.parse(line);
  obey(order).then((reply) => console.log(JSON.stringify({ id: order.id, ...reply })));
}
await orders.close();
