// Line icons on a grid of 24, in the colour of the text.

import { button } from "./dom.js";

const SVG = "http://www.w3.org/2000/svg";
const PATHS = {
  back: "M15 5l-7 7 7 7",
  bell: "M6 17v-6a6 6 0 0 1 12 0v6l1.5 1.5h-15zM10 21h4",
  close: "M6 6l12 12M18 6L6 18",
  compact: "M4 12h16M12 3v6M9 6l3 3 3-3M12 21v-6M9 18l3-3 3 3",
  fork: "M12 21v-8L5 5M12 13l7-8M5 10V5h5M19 10V5h-5",
  image: "M4 5h16v14H4zM4 16l5-5 5 5 2-2 4 4M15.5 9.5h.01",
  more: "M5 11.5a.5.5 0 1 0 .01 0M12 11.5a.5.5 0 1 0 .01 0M19 11.5a.5.5 0 1 0 .01 0",
  pencil: "M4 20l1-4.5L16.5 4 20 7.5 8.5 19zM14 6.5l3.5 3.5",
  plus: "M12 5v14M5 12h14",
  search: "M11 4.5a6.5 6.5 0 1 0 .01 0M16 16l4 4",
  send: "M12 19V5M6 11l6-6 6 6",
  settings: "M4 8h9M17 8h3M4 16h3M11 16h9M15 6a2 2 0 1 0 .01 0M9 14a2 2 0 1 0 .01 0",
  signOut: "M10 4H5v16h5M10 12h10M16 8l4 4-4 4",
  stop: "M8 8h8v8H8z",
  trash: "M4 7h16M9 7V4h6v3M6.5 7l1 13h9l1-13",
};

/** @typedef {keyof typeof PATHS} IconName */

/** @param {IconName} name */
export function icon(name) {
  const svg = document.createElementNS(SVG, "svg");
  for (const [key, value] of Object.entries({ class: `icon ${name}-icon`, viewBox: "0 0 24 24", "aria-hidden": "true" })) svg.setAttribute(key, value);
  svg.appendChild(document.createElementNS(SVG, "path")).setAttribute("d", PATHS[name]);
  return svg;
}

/** A button that shows only an icon. @param {IconName} name @param {string} label @param {() => unknown} action */
export function iconButton(name, label, action, look = "") {
  const element = button("", action, `round ${look}`);
  element.title = label;
  element.setAttribute("aria-label", label);
  element.append(icon(name));
  return element;
}

/** @param {IconName} name @param {string} label @param {() => unknown} action */
export function buttonWithIcon(name, label, action, look = "") {
  const element = button(label, action, `with-icon ${look}`);
  element.prepend(icon(name));
  return element;
}
