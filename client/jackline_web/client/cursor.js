// A place among a run's events, as text that another process can go on from. The Python client has the same form.

/**
 * @typedef {object} Cursor
 * @property {number} entryId Every entry of the run up to this one has been told.
 * @property {number} textLength The code points of the answer under way that have been told.
 * @property {number} textChecksum
 * @property {number} thoughtLength
 * @property {boolean} finished
 * @property {string} draftId Which answer is under way.
 * @property {string} runId
 */

const FORM = /^(\d{1,15})\.(\d{1,7})\.(\d{1,10})\.(\d{1,7})\.([01])\.([^.]*)\.(.+)$/s;

/** @param {Cursor} cursor */
export const formatCursor = ({ entryId, textLength, textChecksum, thoughtLength, finished, draftId, runId }) =>
  [entryId, textLength, textChecksum, thoughtLength, Number(finished), draftId, runId].join(".");

/** With no text, it is the start of the run. @param {string | null | undefined} text @param {string} runId @returns {Cursor} */
export function parseCursor(text, runId) {
  const found = FORM.exec(text ?? `0.0.0.0.0..${runId}`);
  if (!found) throw new TypeError("after must be the cursor of an event");
  if (found[7] !== runId) throw new TypeError("that cursor is of another run");
  const [entryId, textLength, textChecksum, thoughtLength] = found.slice(1, 5).map(Number);
  return { entryId, textLength, textChecksum, thoughtLength, finished: found[5] === "1", draftId: found[6], runId };
}
