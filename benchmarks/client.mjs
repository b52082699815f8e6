// The stock Pi client's side of client.py: prints its CPU seconds for one call or update of each load, as JSON.
// Usage: node client.mjs SOCKET_PATH SERVER_ID CALLS AT_ONCE UPDATES TOKEN
import { createRemoteServiceBinding, defineService } from "@earendil-works/chord";
import { BACKGROUND_CONTEXT } from "@earendil-works/chord/context";
import { Client, createClientServiceTransport } from "@earendil-works/pi-client";
import { createUnixTransportFactory } from "@earendil-works/pi-client/unix";

const [path, serverId, ...rest] = process.argv.slice(2);
const [calls, atOnce, updates] = rest.map(Number);
const token = rest[3];
const Probe = defineService("conformance.probe");
const client = await Client.connect({ serverId, transportFactory: createUnixTransportFactory({ path }) });
const manage = (member, ...args) => client.request({ serverId }, { serviceId: "pi.session-management", member, args });
const probe = (member, ...args) => client.request(client.attachment, { serviceId: Probe.id, member, args });

async function cost(count, load) {
  await load();
  const before = process.cpuUsage();
  await load();
  const { user, system } = process.cpuUsage(before);
  return (user + system) / 1e6 / count;
}

async function echo(count) {
  for (let number = 0; number < count; number++) await probe("echo", number);
}

await manage("attach", (await manage("create", {})).sessionId);
const alone = await cost(calls, () => echo(calls));
const together = await cost(calls, () => Promise.all(Array.from({ length: atOnce }, () => echo(calls / atOnce))));

const transport = createClientServiceTransport(client, () => client.attachment);
const binding = createRemoteServiceBinding({ services: [Probe], transport });
const { state } = binding.use(Probe);
let check = () => {};
state.subscribe(() => check());
await binding.ready(BACKGROUND_CONTEXT);
const update = await cost(updates, async () => {
  const length = state.value.text.length + updates * token.length;
  const whole = new Promise((resolve) => (check = () => state.value.text.length === length && resolve()));
  await Promise.all([probe("stream", updates, token), whole]);
});
console.log(JSON.stringify({ alone, together, update }));
process.exit(0);
