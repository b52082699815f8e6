// News that belongs to no place on the page. One shows at a time, until it is dismissed.

import { h } from "./dom.js";
import { iconButton } from "./icons.js";

/** @param {string} words @param {{href: string, label: string}} [link] */
export function toast(words, link) {
  const anchor = link && h("a", { href: link.href }, link.label);
  const element = h("div", { class: "toast", role: "alert" }, h("p", {}, words, " ", anchor));
  element.append(iconButton("close", "Dismiss", () => element.remove()));
  anchor?.addEventListener("click", () => element.remove());
  document.querySelector(".toast")?.remove();
  document.body.append(element);
}
