// The token: taken from the address or a field, and kept for as long as the tab lives.

import { brand, h } from "./dom.js";

const KEPT = "jackline.console.token";

/** Moves a token out of the address, where it could be seen or copied. */
export function takeTokenFromAddress() {
  return takeToken(location.hash.slice(1));
}

/** Returns a link's token, and makes the rest of its fragment the page's. @param {string} text */
function takeToken(text) {
  const fragment = new URLSearchParams(text);
  const token = fragment.get("token");
  if (token === null) return null;
  fragment.delete("token");
  history.replaceState(null, "", location.pathname + location.search + (String(fragment) && `#${fragment}`));
  return token;
}

export function keptToken() {
  return sessionStorage.getItem(KEPT);
}

/** @param {string | null} token */
export function keepToken(token) {
  if (token) sessionStorage.setItem(KEPT, token);
  else sessionStorage.removeItem(KEPT);
}

/** @param {string} problem @param {string} tried @param {(token: string) => void} onToken */
export function showSignIn(problem, tried, onToken) {
  const field = h("input", { id: "token", type: "password", autocomplete: "off", required: "" });
  field.value = tried;
  const form = h(
    "form",
    { class: "sign-in" },
    brand(),
    h("h1", {}, "Sign in to your sessions"),
    h("label", { for: "token" }, "Access token or link"),
    field,
    h("p", { class: "problem", role: "alert" }, problem),
    h("button", { class: "primary" }, "Sign in"),
    h("p", { class: "note" }, "Make one on the server with ", h("code", {}, "jackline token create"), "."),
  );
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const text = field.value.trim();
    onToken(takeToken(text.slice(text.indexOf("#") + 1)) ?? text);
  });
  document.body.replaceChildren(h("main", {}, form));
  field.select();
  field.focus();
}
