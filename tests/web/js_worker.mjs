// A program that a test can kill. Arguments: a server's socket, and JSON of the traits of its tool `refund`.
// It prints each call, which then lasts until a line of input gives its result.

import { once } from "node:events";
import { createInterface } from "node:readline";
import { connect, tool } from "../../client/jackline_web/client/jackline.js";
import { unix } from "./js_unix.mjs";

const { verifies, ...traits } = JSON.parse(process.argv[3]);
const input = createInterface({ input: process.stdin });

const askTheTest = (task) => async (_, { idempotencyKey }) => {
  console.log(JSON.stringify([task, idempotencyKey]));
  return JSON.parse((await once(input, "line"))[0]);
};

const verify = verifies ? askTheTest("verify") : undefined;
const refund = tool({ name: "refund", description: "Refund the order.", run: askTheTest("run"), verify, ...traits });
const client = await connect(unix(process.argv[2]), { tools: [refund] });
const session = await client.session("shop", { create: true, settings: { tools: [refund], approve: "all" } });
const run = await session.prompt("Refund it", { key: "the-prompt" });
for await (const event of run.events()) {
  if (event.type === "question") console.log(JSON.stringify(["question", event.kind]));
  if (event.type === "toolFinished") console.log(JSON.stringify(["result", event.text]));
}
client.close();
input.close();
