// The images of a message or of a tool's result. A click enlarges one.

import { h } from "./dom.js";
import { explain } from "./format.js";
import { whenSeen } from "./scroller.js";

/** @import {Entry, Session} from "./types.js" */

const IMAGE_TYPES = new Set(["image/png", "image/jpeg", "image/gif", "image/webp"]);

/** A shortened entry has no bytes of its images, so those are read when they come into view. @param {Entry} entry @param {Session} session */
export function gallery(entry, session) {
  if (!entry.images?.length) return null;
  const element = h("div", { class: "gallery" });
  const show = (/** @type {Entry} */ { type, images }) => element.replaceChildren(...images.map((/** @type {any} */ image) => picture(image, type)));
  const load = () => session.entry(entry.id).then(show, (error) => {
    const retry = h("button", { type: "button", class: "link" }, `The images could not be read. ${explain(error)} Try again`);
    retry.addEventListener("click", load);
    element.replaceChildren(retry);
  });
  if (entry.clipped) whenSeen(element, load);
  else show(entry);
  return element;
}

/** @param {{data: string, mimeType: string}} image @param {string} type the entry's */
function picture({ data, mimeType }, type) {
  if (!IMAGE_TYPES.has(mimeType)) return h("span", { class: "note" }, "An image that cannot be shown");
  const image = h("img", { src: `data:${mimeType};base64,${data}`, alt: type === "user" ? "Attached image" : "Image from the tool" });
  const frame = h("button", { type: "button", "aria-expanded": "false" }, image);
  frame.addEventListener("click", () => (frame.ariaExpanded = String(frame.ariaExpanded !== "true")));
  return frame;
}
