// Signs in, and runs the app for as long as the token holds.

import { connect } from "../client/jackline.js";
import { App } from "./app.js";
import { h } from "./dom.js";
import { explain } from "./format.js";
import { keepToken, keptToken, showSignIn, takeTokenFromAddress } from "./sign-in.js";
import { toast } from "./toast.js";

let visit = new AbortController();
let signedIn = false;
let attempts = 0;

/** Ends everything that belongs to the present token. */
function leave() {
  visit.abort();
  visit = new AbortController();
  signedIn = false;
  document.title = "Jackline";
  return visit.signal;
}

/** @param {string} problem @param {string} token */
function signIn(problem, token = "") {
  leave();
  showSignIn(problem, token, start);
}

/** A new token takes the place of the kept one only once it has worked. @param {string} token */
async function start(token) {
  const attempt = ++attempts;
  if (!signedIn) document.body.replaceChildren(h("main", { class: "empty" }, h("p", {}, "Connecting…")));
  const address = new URL(".", location.href);
  address.protocol = address.protocol.replace("http", "ws");
  try {
    // With these options a call waits through any outage, and a change whose answer was lost is settled by the client.
    const client = await connect(address.href, { token, outbox: sessionStorage, onUnknown: "resolve", reconnectTimeout: Infinity });
    if (attempt !== attempts) return client.close();
    keepToken(token);
    run(client);
  } catch (error) {
    if (attempt !== attempts) return;
    const kept = keptToken();
    if (!signedIn && (!kept || kept === token)) return signIn(explain(error), token);
    if (!signedIn && kept) await start(kept);
    if (signedIn) toast(`That link did not work, so you are signed in as before. ${explain(error)}`);
  }
}

/** @param {import("./types.js").Client} client */
function run(client) {
  const signal = leave();
  signedIn = true;
  const signOut = () => {
    keepToken(null);
    signIn("");
  };
  document.body.replaceChildren(new App(client, signOut, signal).element);
  signal.addEventListener("abort", () => client.close());
  client.connection.listen((link) => {
    if (link.status === "closed" && !signal.aborted) signIn(explain(link), keptToken() ?? "");
  });
}

addEventListener("hashchange", () => {
  const offered = takeTokenFromAddress();
  if (offered) start(offered);
});
const token = takeTokenFromAddress() || keptToken();
if (token) start(token);
else signIn("");
