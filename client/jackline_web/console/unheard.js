// A message that was stored, but never reached the model. Its text stays on the page, to be sent again.

import { button, fill, h } from "./dom.js";

/** @import {Entry, Image, Session} from "./types.js" */

/** The event that a row sends up the page, with the message's text and images. It is cancelled if they were not taken. */
export const SEND_AGAIN = "send-again";

/** Whether an entry can be the end of such a message. @param {Entry} entry */
export function mayBeUnheard({ type, stopReason, model }) {
  return type === "dropped" || (type === "run_end" && !model && ["aborted", "interrupted"].includes(stopReason));
}

/**
 * @param {Entry} end @param {Session} session
 * @param {Entry[]} inputs the entries of the messages on the page, among which this one may have been sent again
 * @param {HTMLElement | null} otherwise what to show if a run did start, or the message cannot be read
 */
export function unheardRow(end, session, inputs, otherwise) {
  const row = h("div", { class: "rows" });
  findMessage(end, session).then(
    (message) => fill(row, message ? bubble(message, end, inputs.some((input) => input.id > end.id && repeats(input, message))) : otherwise),
    () => fill(row, otherwise),
  );
  return row;
}

/** @param {Entry} end @param {Session} session */
async function findMessage({ type, id, runId, inputId = runId }, session) {
  for (let before = id; ; ) {
    const { entries, more } = await session.history({ runId, before });
    if (type === "run_end" && entries.some((entry) => entry.type === "run_start")) return null;
    const queued = entries.find((entry) => entry.type === "queued" && entry.inputId === inputId);
    if (queued) return queued.clipped ? session.entry(queued.id) : queued;
    if (!more) return null;
    before = entries[0].id;
  }
}

/** A shortened entry has only the beginning of its text, and no bytes of its images. @param {Entry} input @param {Entry} message */
function repeats({ kind, text, images = [], clipped }, message) {
  if (kind === "compact" || images.length !== (message.images ?? []).length) return false;
  if (clipped) return text ? message.text.startsWith(text) : !message.text;
  return text === message.text && images.every((/** @type {Image} */ { data }, /** @type {number} */ index) => data === message.images[index].data);
}

/** @param {Entry} message @param {Entry} end @param {boolean} repeated */
function bubble({ kind, text, images }, { reason, stopReason }, repeated) {
  if (kind === "compact") return h("div", { class: "note" }, "A request to summarise the context was dropped before it began.");
  const why = reason === "withdrawn" || stopReason === "aborted" ? "Withdrawn." : reason ? "The run ended first." : "It was still queued when this copy was made.";
  const send = () => {
    const taken = again.dispatchEvent(new CustomEvent(SEND_AGAIN, { bubbles: true, cancelable: true, detail: { text, images } }));
    if (taken) again.replaceWith(" You sent it again.");
  };
  const again = button("Send again", send, "link acts");
  return h("div", { class: "pending unheard" }, h("p", {}, text || "An image"), h("div", { class: "outcome" }, `${why} The model never saw this.`, repeated ? " It was sent again." : again));
}
