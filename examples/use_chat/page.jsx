// A `useChat` page on Jackline's bridge. docs/integrations.md says how to run it.
import { Chat, useChat } from "@ai-sdk/react";
import {
  DefaultChatTransport,
  generateId,
  getToolName,
  isToolUIPart,
  lastAssistantMessageIsCompleteWithApprovalResponses as hasApproved,
  lastAssistantMessageIsCompleteWithToolCalls as hasReplied,
} from "ai";
import { useEffect } from "react";
import { createRoot } from "react-dom/client";

const RETRY_MS = 1000;

// The chat's id is in the address, so a reload finds the same chat.
location.hash ||= generateId();
const id = decodeURIComponent(location.hash.slice(1));
const api = `${sessionStorage.bridge}/ai-sdk/chat`;
const chatUrl = `${api}/${encodeURIComponent(id)}`;
const headers = { Authorization: `Bearer ${sessionStorage.token}` };

const chat = new Chat({
  id,
  transport: new DefaultChatTransport({ api, headers, fetch: patientFetch }),
  // Other prompts may be queued behind the answer that waits, so it is not always the last message.
  sendAutomaticallyWhen: () =>
    unfinished().some((message) => hasApproved({ messages: [message] }) || hasReplied({ messages: [message] })),
  onFinish: ({ message, isDisconnect, isAbort, isError }) => {
    // A stream tells of one answer. Others may have been queued behind it, or aborted by its prompt.
    const isBehind = unfinished().some(({ id, metadata }) => id !== message.id || metadata.status === "running");
    if (isDisconnect || (isBehind && !isAbort && !isError)) setTimeout(catchUp);
  },
});

// Every request to the bridge is safe to repeat: a message's id is its idempotency key.
async function patientFetch(url, request) {
  while (true) {
    const response = await fetch(url, request).catch(() => request.signal?.throwIfAborted());
    const isAnswered = response?.status < 500;
    document.getElementById("outage").hidden = isAnswered;
    if (response?.status === 401) signOut((await response.json()).message);
    else if (isAnswered) return response;
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
}

async function catchUp() {
  const response = await patientFetch(`${chatUrl}/messages`, { headers });
  const messages = await response.json();
  if (!response.ok) return alert(messages.message);
  if (chat.status === "submitted" || chat.status === "streaming") return;
  chat.messages = messages;
  // An answer that waits is all in the history, and its replay would undo a click on Approve that came meanwhile.
  if (firstUnfinishedStatus() === "waiting") return;
  const loaded = chat.messages;
  await chat.resumeStream();
  // If nothing was replayed, the answer ended between the two requests.
  if (chat.messages === loaded && chat.status === "ready" && firstUnfinishedStatus() === "running") await catchUp();
}

function unfinished() {
  return chat.messages.filter(({ metadata }) => metadata && metadata.status !== "ended");
}

function firstUnfinishedStatus() {
  return unfinished()[0]?.metadata.status;
}

// `chat.stop()` would only close the request. This ends the run, and the stream then says so.
async function stop() {
  await patientFetch(`${chatUrl}/stop`, { method: "POST", headers });
  if (chat.status === "ready") await catchUp();
}

function signOut(reason) {
  sessionStorage.refusal = reason;
  sessionStorage.removeItem("token");
  location.reload();
}

function submitted(action) {
  return (event) => {
    event.preventDefault();
    action(Object.fromEntries(new FormData(event.target)));
    event.target.reset();
  };
}

function Tool({ part }) {
  const tool = getToolName(part);
  const decide = (approved) => () => chat.addToolApprovalResponse({ id: part.approval.id, approved });
  const reply = ({ output }) => chat.addToolOutput({ tool, toolCallId: part.toolCallId, output });
  return (
    <fieldset>
      <legend>{tool}</legend>
      <pre>{JSON.stringify(part.input)}</pre>
      {part.state === "approval-requested" && <pre>{part.approval.descriptor.preview}</pre>}
      {part.state === "approval-requested" && (
        <p>
          {part.approval.requestReason} <button onClick={decide(true)}>Approve</button>{" "}
          <button onClick={decide(false)}>Deny</button>
        </p>
      )}
      {part.state === "input-available" && !part.providerExecuted && (
        <form onSubmit={submitted(reply)}>
          <input name="output" aria-label="Reply" required />
          <button>Reply</button>
        </form>
      )}
      <pre>{part.state === "output-denied" ? "Denied." : (part.output ?? part.errorText)}</pre>
    </fieldset>
  );
}

function Part({ part }) {
  if (isToolUIPart(part)) return <Tool part={part} />;
  if (part.type === "text") return <p className="text">{part.text}</p>;
  if (part.type === "file") return <img src={part.url} alt="" />;
  return part.type === "reasoning" && <details><summary>Thinking</summary><p>{part.text}</p></details>;
}

function Ending({ stopReason, error }) {
  if (!stopReason || stopReason === "complete") return null;
  return stopReason === "aborted" ? <small>Stopped. </small> : <p role="alert">{error ?? stopReason}</p>;
}

function Conversation() {
  const { messages, status, error } = useChat({ chat });
  useEffect(() => void catchUp(), []);
  const last = messages.at(-1);
  useEffect(() => void scrollTo(0, document.body.scrollHeight), [last?.id, last?.parts.length, status]);
  const isBusy = status === "submitted" || status === "streaming";
  return (
    <>
      {messages.map(({ id, role, parts, metadata }) => (
        <article key={id} className={role}>
          {parts.map((part, index) => <Part key={index} part={part} />)}
          <Ending {...metadata} />
          {metadata?.scripted && <small>A script plays the model.</small>}
        </article>
      ))}
      {error && error.message !== last?.metadata?.error && <p role="alert">{error.message}</p>}
      <form onSubmit={submitted(chat.sendMessage)}>
        <input name="text" aria-label="Message" placeholder="Message" autoFocus required />
        <button disabled={isBusy}>Send</button>
        {(isBusy || firstUnfinishedStatus() === "waiting") && <button type="button" onClick={stop}>Stop</button>}
        {!isBusy && last?.metadata?.status === "ended" && (
          <button type="button" onClick={() => chat.regenerate({ messageId: last.id })}>Regenerate</button>
        )}
      </form>
    </>
  );
}

function SignIn() {
  return (
    <form onSubmit={submitted((given) => (Object.assign(sessionStorage, given), location.reload()))}>
      <input name="bridge" aria-label="Bridge" defaultValue={sessionStorage.bridge ?? "http://127.0.0.1:8766"} required />
      <input name="token" aria-label="Token" placeholder="Token" type="password" required />
      <button>Sign in</button>
      {sessionStorage.refusal && <p role="alert">The bridge refused: {sessionStorage.refusal}.</p>}
    </form>
  );
}

createRoot(document.getElementById("page")).render(sessionStorage.token ? <Conversation /> : <SignIn />);
