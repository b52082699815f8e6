// node browser_outbox.mjs SOCKET FILE [PROMPT]. FILE stands in for a browser's Storage.
// With a prompt, send it and save the outbox. Without one, finish what the outbox holds and print the results.

import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { connect } from "../../client/jackline_web/client/jackline.js";
import { unix } from "../web/js_unix.mjs";

const [socket, file, prompt] = process.argv.slice(2);
const items = existsSync(file) ? JSON.parse(readFileSync(file, "utf8")) : {};
const outbox = {
  get length() {
    return Object.keys(items).length;
  },
  key: (index) => Object.keys(items)[index],
  getItem: (name) => items[name] ?? null,
  setItem: (name, text) => (items[name] = text),
  removeItem: (name) => delete items[name],
};

const client = await connect(unix(socket), { outbox });
if (prompt) {
  await (await client.session("outbox")).prompt(prompt).catch(() => {});
  writeFileSync(file, `${JSON.stringify(items, null, 2)}\n`);
} else {
  for (const request of client.unknownRequests) console.log((await client.finish(request)).runId);
}
client.close();
