// What can be done to a session as a whole.

import { addressOf, readAddress } from "./address.js";
import { field, showDialog } from "./dialog.js";
import { h } from "./dom.js";
import { explain, nameOf } from "./format.js";
import { buttonWithIcon, icon } from "./icons.js";
import { rightsOf } from "./rights.js";
import { showSettings } from "./settings.js";
import { toast } from "./toast.js";

/** @import {Held} from "./held.js" */
/** @import {IconName} from "./icons.js" */
/** @import {Client, State, Summary} from "./types.js" */

const MAX_NAME = 200;

/** @param {Client} client @param {Held} held @param {() => {summary: Summary, state: State}} now */
export function sessionMenu(client, held, now) {
  const { decide, manage, chooseWorkspace } = rightsOf(client.access);
  const menu = h("div", { class: "menu", id: "session-menu", popover: "" });
  /** @param {IconName} name @param {string} label @param {() => unknown} action */
  const item = (name, label, action, look = "") => {
    const choose = () => {
      menu.hidePopover();
      action();
    };
    return buttonWithIcon(name, label, choose, look);
  };
  const compact = () => held.during((session) => session.compact()).catch((error) => toast(explain(error, "The context was not summarised.")));
  const items = [
    decide && item("settings", "Settings", () => showSettings(client, held, now().state.settings)),
    manage && item("pencil", "Rename", () => rename(client, now().summary)),
    manage && item("fork", "Fork", () => fork(held, now().summary, chooseWorkspace)),
    decide && item("compact", "Summarise the context", compact),
    manage && item("trash", "Remove", () => remove(client, held, now().summary), "bad"),
  ];
  const id = h("p", { class: "note" }, "Id, for --session", h("code", { class: "session-id" }, held.session.id));
  menu.append(...items.filter((each) => each !== false), id);
  return [h("button", { type: "button", class: "round", popovertarget: menu.id, title: "Session menu", "aria-label": "Session menu" }, icon("more")), menu];
}

/** @param {string} name */
function nameInput(name) {
  const input = h("input", { type: "text", required: "", pattern: ".*\\S.*", maxlength: String(MAX_NAME) });
  input.value = name;
  return input;
}

/** @param {Client} client @param {Summary} summary */
function rename(client, { sessionId, name }) {
  const input = nameInput(name ?? "");
  showDialog({ title: "Rename the session", body: [field("Name", input)], action: "Rename", submit: () => client.renameSession(sessionId, input.value.trim()) });
  input.select();
}

/** @param {Held} held @param {Summary} summary @param {boolean} mayHaveOwnWorkspace */
function fork(held, summary, mayHaveOwnWorkspace) {
  const input = nameInput(`${[...nameOf(summary)].slice(0, MAX_NAME / 2 - 10).join("")} (fork)`);
  const ownFiles = h("input", { type: "checkbox" });
  const body = [
    h("p", {}, "The fork starts with this session's history and settings, and goes its own way."),
    field("Name", input),
    mayHaveOwnWorkspace && h("label", { class: "check" }, ownFiles, "Give it its own copy of the files"),
  ];
  const submit = async () => {
    const made = await held.during((session) => session.fork({ name: input.value.trim(), ownWorkspace: ownFiles.checked }));
    made.close();
    location.hash = addressOf(made.id);
  };
  showDialog({ title: "Fork the session", body, action: "Fork", submit });
}

/** @param {Client} client @param {Held} held @param {Summary} summary */
function remove(client, held, summary) {
  const stops = summary.status === "idle" ? "" : " Its run is stopped.";
  const body = [h("b", {}, nameOf(summary)), h("p", {}, `This deletes the session and its history, for everyone and for good.${stops} Files that it changed stay, unless they are a fork's own copy.`)];
  const submit = async () => {
    await client.removeSession(summary.sessionId);
    held.shelf?.clear();
    if (readAddress().id === summary.sessionId) location.hash = "";
  };
  showDialog({ title: "Remove the session?", body, action: "Remove", look: "danger", submit });
}
