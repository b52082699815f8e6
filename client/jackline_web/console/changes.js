// The files that a run changed, with their diffs, and the button that takes the changes back.

import { OutcomeUnknown } from "../client/jackline.js";
import { codeBlock, visible } from "./code.js";
import { button, fill, h, setText } from "./dom.js";
import { explain } from "./format.js";
import { rightsOf } from "./rights.js";
import { whenSeen } from "./scroller.js";
import { settle } from "./settle.js";

/** @import {ViewContext} from "./session-page.js" */
/** @typedef {{path: string, kind: string, diff: string | null}} Change */

const UNFOLDED_FILES = 10;
const UNFOLDED_CHARACTERS = 20_000;
const PAGE = 200;

/** @type {Record<string, string>} */
const REFUSALS = {
  nothing_to_undo: "There is nothing to undo: these files are already as they were before the run.",
  session_busy: "Nothing was undone, because a run is under way or queued. Wait for it or stop it, and try again.",
};

/** Empty unless the run changed files, which is asked when it comes into view. @param {string} runId @param {ViewContext} context */
export function changesRow(runId, context) {
  const row = h("div", { class: "changes" });
  if (rightsOf(context.client.access).role === "guest") return row;
  whenSeen(row, async () => {
    // Without checkpoints there is nothing to offer.
    const changes = await context.session.run(runId).changes({ diffs: false }).catch(() => []);
    if (changes.length) row.append(review(runId, changes.length, context));
  });
  return row;
}

/** @param {string} runId @param {number} count @param {ViewContext} context */
function review(runId, count, context) {
  const files = h("div", {}, h("p", { class: "note" }, "Loading…"));
  const summary = h("summary", {}, h("b", {}, `${count.toLocaleString("en")} ${count === 1 ? "file" : "files"} changed`), h("span", { class: "note" }, "Review"));
  const fold = h("details", {}, summary, files, rightsOf(context.client.access).decide && undoBar(runId, context));
  let loaded = false;
  fold.addEventListener("toggle", async () => {
    if (!fold.open || loaded) return;
    loaded = true;
    try {
      fill(files, fileRows(await context.session.run(runId).changes(), count <= UNFOLDED_FILES));
    } catch (error) {
      loaded = false;
      fill(files, h("p", { class: "note bad" }, explain(error)));
    }
  });
  return fold;
}

/** @param {Change[]} changes @param {boolean} unfolded @returns {HTMLElement[]} */
function fileRows(changes, unfolded) {
  const rows = changes.slice(0, PAGE).map((change) => fileRow(change, unfolded));
  const more = button(`Show more (${changes.length - PAGE} left)`, () => more.replaceWith(...fileRows(changes.slice(PAGE), false)), "link");
  return changes.length > PAGE ? [...rows, more] : rows;
}

/** @param {Change} change @param {boolean} unfolded */
function fileRow({ path, kind, diff }, unfolded) {
  const fold = h("details", { class: "file" }, h("summary", {}, h("code", {}, visible(path)), h("span", { class: `badge ${kind}` }, kind)));
  fold.addEventListener("toggle", () => fold.append(diffBlock(diff)), { once: true });
  fold.open = unfolded && (diff?.length ?? 0) <= UNFOLDED_CHARACTERS;
  return fold;
}

/** @param {string | null} diff */
function diffBlock(diff) {
  if (diff === null) return h("p", { class: "note" }, "There is no diff: the file is too large, or could not be read.");
  if (/^GIT binary patch$/m.test(diff)) return h("p", { class: "note" }, "This is not a text file.");
  if (!diff) return h("p", { class: "note" }, "No text changed.");
  // The row names the file already. What is copied is the whole patch.
  const header = /^(?:diff --git|index|---|\+\+\+) .*\n/gm;
  return codeBlock(diff.replace(/^[^]*?\n(?=@@|$)/, (lines) => lines.replace(header, "")), true, diff);
}

/** @param {string} runId @param {ViewContext} context */
function undoBar(runId, { held }) {
  const status = h("p", { class: "note", role: "status" }, "An undo can itself be undone.");
  const undo = button("Undo these changes", async () => {
    undo.disabled = true;
    const [words, failed] = await held.during((session) => undoing(session.run(runId), (words) => setText(status, words)));
    if (failed) held.warnIfAway(words);
    status.classList.toggle("bad", failed);
    setText(status, words);
    undo.disabled = false;
  });
  return h("div", { class: "undo" }, undo, status);
}

/** @param {ReturnType<ViewContext["session"]["run"]>} run @param {(words: string) => void} tell @returns {Promise<[string, boolean]>} */
async function undoing(run, tell) {
  tell("Undoing…");
  try {
    await run.undo();
    return ["Undone. The files are as they were before this run.", false];
  } catch (/** @type {any} */ error) {
    if (error instanceof OutcomeUnknown) {
      tell("Outcome unknown. The undo may have begun; the server will be asked.");
      const status = await settle(() => error.resolve());
      if (status === "committed") return ["The undo began. The end of the conversation shows how it went.", false];
      if (status === "not_committed") return ["Nothing was undone: the request never reached the server.", true];
    }
    const remedy = error.code === "undo_conflict" ? "\nUndo the later run first, or put the file back by hand." : "";
    return [REFUSALS[error.code] ?? explain(error) + remedy, true];
  }
}
