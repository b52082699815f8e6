// Making elements. A string is always a text node: nothing in the console parses HTML.

/** @typedef {Node | string | null | undefined | false} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string>} attributes
 * @param {...(Child | Child[])} children
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}

/** @param {Element} element @param {...(Child | Child[])} children */
export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat()) if (child) element.append(child);
}

/** Like `fill`, but equal nodes stay, and with them the reader's selection. @param {Element} element @param {Node[]} nodes */
export function patch(element, nodes) {
  const old = [...element.childNodes];
  nodes.forEach((node, index) => {
    const before = old[index];
    if (!before) element.append(node);
    else if (!before.isEqualNode(node)) before.replaceWith(node);
  });
  for (const extra of old.slice(nodes.length)) extra.remove();
}

/** Writes only a change, so that a screen reader does not repeat itself. @param {Element} element @param {string} text */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** @param {string} label @param {() => unknown} action @param {string} [look] */
export function button(label, action, look = "") {
  const element = h("button", { type: "button", class: look }, label);
  // The second click of a double click could land on the next approval.
  element.addEventListener("click", (event) => event.detail > 1 || action());
  return element;
}

export function brand() {
  return h("div", { class: "brand" }, h("img", { src: "icon.svg", alt: "" }), "Jackline");
}
