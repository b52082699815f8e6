// Signs in, and shows what the address names: `#session=ID`, with an optional `&view=NAME`.

import { connect } from "../client/jackline.js";
import { h } from "./dom.js";
import { explain } from "./format.js";
import { SessionList } from "./session-list.js";
import { SessionPage } from "./session-page.js";
import { keepToken, keptToken, showSignIn, takeTokenFromAddress } from "./sign-in.js";

/** @import {Client, Summary} from "./types.js" */

let visit = new AbortController();

/** Ends everything that belongs to the present token. */
function leave() {
  visit.abort();
  visit = new AbortController();
  document.title = "Jackline";
  return visit.signal;
}

/** @param {string} problem */
function signIn(problem) {
  leave();
  showSignIn(problem, start);
}

async function start() {
  const token = keptToken();
  if (!token) return signIn("");
  const signal = leave();
  document.body.replaceChildren(h("div", { class: "empty" }, h("p", {}, "Connecting…")));
  const address = new URL(".", location.href);
  address.protocol = address.protocol.replace("http", "ws");
  try {
    const client = await connect(address.href, { token, outbox: sessionStorage });
    if (signal.aborted) return client.close();
    signal.addEventListener("abort", () => client.close());
    showConsole(client, signal);
  } catch (error) {
    if (!signal.aborted) signIn(explain(error));
  }
}

/** @param {Client} client @param {AbortSignal} signal */
function showConsole(client, signal) {
  /** @type {SessionPage | null} */
  let page = null;
  const welcome = h("main", {}, h("div", { class: "empty" }, h("h2", {}, "Choose a session"), h("p", {}, "Sessions live on the server. Leave, and come back from anywhere.")));

  /** @param {Summary[]} sessions */
  const onList = (sessions) => {
    const open = sessions.find(({ sessionId }) => sessionId === page?.id);
    if (open) page?.name(open);
    const waiting = sessions.filter(({ status }) => status === "waiting").length;
    document.title = `${waiting ? `(${waiting}) ` : ""}${open?.name ? `${open.name} · ` : ""}Jackline`;
  };
  const signOut = () => {
    keepToken(null);
    signIn("");
  };
  const list = new SessionList(client, { onList, signOut }, signal);
  const app = h("div", { class: "app" }, list.element, welcome);

  const route = () => {
    const fragment = new URLSearchParams(location.hash.slice(1));
    const id = fragment.get("session");
    page?.close();
    page = id ? new SessionPage(client, id, fragment.get("view")) : null;
    app.lastElementChild?.replaceWith(page?.element ?? welcome);
    app.classList.toggle("in-session", !!page);
    list.select(id);
  };
  const only = client.access?.sessionId;
  if (only && !location.hash) history.replaceState(null, "", `#${new URLSearchParams({ session: only })}`);
  addEventListener("hashchange", route, { signal });
  signal.addEventListener("abort", () => page?.close());
  client.connection.listen(({ status, reason }) => {
    if (status === "closed" && !signal.aborted) signIn(`Disconnected. ${reason ?? ""}`);
  });
  document.body.replaceChildren(app);
  route();
}

addEventListener("hashchange", () => takeTokenFromAddress() && start());
takeTokenFromAddress();
start();
