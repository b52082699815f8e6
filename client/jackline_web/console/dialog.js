// A modal form. It stays open, with what was typed, until its action has worked.

import { button, h, setText } from "./dom.js";
import { explain } from "./format.js";

/** @import {Child} from "./dom.js" */

/** @param {{title: string, body: Child[], action: string, look?: string, submit: () => Promise<unknown>}} form */
export function showDialog({ title, body, action, look = "primary", submit }) {
  const problem = h("p", { class: "problem", role: "alert" });
  const confirm = h("button", { class: look }, action);
  const dialog = h("dialog", { "aria-label": title });
  const buttons = h("div", { class: "buttons" }, problem, button("Cancel", () => dialog.close()), confirm);
  const form = dialog.appendChild(h("form", {}, h("h2", {}, title), h("div", { class: "fields" }, body), buttons));
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    confirm.disabled = true;
    setText(problem, "");
    try {
      await submit();
      dialog.close();
    } catch (error) {
      setText(problem, explain(error));
    }
    confirm.disabled = false;
  });
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
}

/** @param {string} label @param {HTMLElement} input @param {string} [help] */
export function field(label, input, help) {
  input.id = `field-${label.replace(/\W+/g, "-")}`;
  if (help) input.setAttribute("aria-describedby", `${input.id}-help`);
  return h("div", { class: "field" }, h("label", { for: input.id }, label), input, help && h("p", { class: "note", id: `${input.id}-help` }, help));
}
