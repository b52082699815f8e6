// The token: taken from the address or a field, and kept for as long as the tab lives.

import { brand, h } from "./dom.js";

const KEPT = "jackline.console.token";
const ADVICE = /[;:] `jackline token create`.*/; // the form gives it already

/** Moves a token out of the address, where it could be seen or copied. True if there was one. */
export function takeTokenFromAddress() {
  const fragment = new URLSearchParams(location.hash.slice(1));
  const token = fragment.get("token");
  if (token === null) return false;
  fragment.delete("token");
  history.replaceState(null, "", location.pathname + location.search + (String(fragment) && `#${fragment}`));
  keepToken(token);
  return true;
}

export function keptToken() {
  return sessionStorage.getItem(KEPT);
}

/** @param {string | null} token */
export function keepToken(token) {
  if (token) sessionStorage.setItem(KEPT, token);
  else sessionStorage.removeItem(KEPT);
}

/** @param {string} problem @param {() => void} onToken */
export function showSignIn(problem, onToken) {
  const field = h("input", { id: "token", type: "password", autocomplete: "off", required: "" });
  field.value = keptToken() ?? "";
  const form = h(
    "form",
    { class: "sign-in" },
    brand(),
    h("label", { for: "token" }, "Access token"),
    field,
    h("p", { class: "outcome", role: "alert" }, problem.replace(ADVICE, ".")),
    h("button", { class: "primary" }, "Sign in"),
    h("p", { class: "note" }, "Make one on the server with ", h("code", {}, "jackline token create"), "."),
  );
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    keepToken(field.value.trim());
    onToken();
  });
  document.body.replaceChildren(form);
  field.focus();
}
