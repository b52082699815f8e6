// Runs each line of input as the body of an async function, with the real clients in scope, and prints its result.
import { createInterface } from "node:readline";
import { HttpAgent } from "@ag-ui/client";
import { Chat } from "@ai-sdk/react";
import * as ai from "ai";

console.warn = (...words) => warnings.push(words.join(" ")); // how @ag-ui/client reports what it had to strip
const warnings = [];

async function until(condition) {
  for (const began = Date.now(); !condition(); await new Promise((resolve) => setTimeout(resolve, 2))) {
    if (Date.now() - began > 20_000) throw new Error(`timed out: ${condition}`);
  }
}

/** A page with the AI SDK. Like a reload, it starts from the stored history. */
async function openChat(url, token, id) {
  const [api, headers] = [`${url}/ai-sdk/chat`, { Authorization: `Bearer ${token}` }];
  const route = (name, method) => fetch(`${api}/${encodeURIComponent(id)}/${name}`, { method, headers });
  const stored = async () => {
    const messages = await (await route("messages", "GET")).json();
    return messages.length ? ai.validateUIMessages({ messages }) : [];
  };
  const notices = [];
  const transport = new ai.DefaultChatTransport({ api, headers });
  const chat = new Chat({ id, transport, messages: await stored(), onData: ({ data }) => notices.push(data) });
  const text = () => chat.lastMessage?.role === "assistant" ? chat.lastMessage.parts.map((part) => part.text ?? "").join("") : "";
  const tool = () => chat.lastMessage?.parts.findLast(ai.isToolUIPart);
  return Object.assign(chat, { stored, notices, text, tool, abort: () => route("stop", "POST") });
}

/** A page with AG-UI. `go` makes a run, and returns its events. */
function openAgent(url, token, threadId) {
  const agent = new HttpAgent({ url: `${url}/ag-ui`, threadId, headers: { Authorization: `Bearer ${token}` } });
  async function go(parameters) {
    const events = [];
    await agent.runAgent(parameters, { onEvent: ({ event }) => void events.push(event) });
    return events;
  }
  return Object.assign(agent, { go, say: (id, content) => agent.addMessage({ id, role: "user", content }) });
}

Object.assign(globalThis, { ai, until, openChat, openAgent });
const AsyncFunction = until.constructor;
for await (const line of createInterface({ input: process.stdin })) {
  const { code, values } = JSON.parse(line);
  Object.assign(globalThis, values);
  const outcome = await AsyncFunction(code)().then((value) => ({ value }), (error) => ({ error: error.stack }));
  console.log(JSON.stringify({ ...outcome, warnings: warnings.splice(0) }));
}
