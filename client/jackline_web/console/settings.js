// The form for a session's model and settings. An empty field stands for the server's value.

import { field, showDialog } from "./dialog.js";
import { h } from "./dom.js";
import { explain } from "./format.js";
import { rightsOf } from "./rights.js";
import { Shelf } from "./shelf.js";
import { toast } from "./toast.js";

/** @import {Held} from "./held.js" */
/** @import {Client} from "./types.js" */
/** @typedef {[value: string | boolean, words: string][]} Options from the tightest to the loosest */
/** @typedef {{label: string, kind: "text" | "long" | "count" | "amount" | Options, help?: string}} Setting */

const RECENT_MODELS = 8;

/** By their names on the wire. @type {Record<string, Setting>} */
const SETTINGS = {
  model: { label: "Model", kind: "text", help: "PROVIDER:NAME, such as ollama:qwen3. The server must have the provider's key." },
  thinking: { label: "Thinking", kind: [["off", "Off"], ["low", "Low"], ["medium", "Medium"], ["high", "High"]] },
  approve: { label: "Changes and commands", kind: [["none", "Allow none"], ["ask", "Ask first"], ["auto", "Allow if confined"], ["all", "Allow all"]] },
  instructions: { label: "Instructions", kind: "long", help: "They take the place of the coding prompt." },
  maxCost: { label: "US dollars in a run", kind: "amount" },
  maxTime: { label: "Seconds in a run", kind: "amount" },
  maxTurns: { label: "Answers in a run", kind: "count" },
  maxToolCalls: { label: "Tool calls in a run", kind: "count" },
  maxTotalTokens: { label: "Tokens in a run", kind: "count" },
  maxOutputTokens: { label: "Tokens in an answer", kind: "count" },
  contextWindow: { label: "Context window", kind: "count" },
  questionTimeout: { label: "Seconds to approve", kind: "amount" },
  askHuman: { label: "The model may ask you", kind: [[false, "No"], [true, "Yes"]] },
  checkpoints: { label: "Record changes for undo", kind: [["off", "No"], ["on", "Yes"]] },
  workspace: { label: "Workspace", kind: "text", help: "A folder on the server's machine." },
};
const MAIN = ["model", "thinking", "approve", "instructions"];

/** @param {Client} client @param {Held} held @param {Record<string, any>} inForce */
export async function showSettings(client, held, inForce) {
  /** @type {Record<string, any>} */
  let own;
  try {
    own = await held.session.call("jackline.agent", "overrides", [], { change: false });
  } catch (error) {
    return toast(explain(error, "The settings cannot be read."));
  }
  if (document.querySelector("dialog")) return; // it was asked for twice while the server was slow
  const { role, chooseWorkspace } = rightsOf(client.access);
  const inputs = Object.entries(SETTINGS)
    .filter(([name]) => name !== "workspace" || chooseWorkspace)
    .map(([name, setting]) => {
      // The server's value is known only where the session has none of its own.
      const input = inputFor(setting, (own[name] ?? null) === null ? inForce[name] : null, role === "member");
      input.value = String(own[name] ?? "");
      return { name, setting, input, before: input.value, element: field(setting.label, input, setting.help) };
    });
  const models = new Shelf(client.serverId);
  /** @type {string[]} */
  const recent = models.get("models") ?? [];
  inputs[0].input.setAttribute("list", "recent-models");
  /** @param {boolean} main */
  const grid = (main) => h("div", { class: "grid" }, inputs.filter(({ name }) => MAIN.includes(name) === main).map(({ element }) => element));

  const submit = async () => {
    const changed = inputs.filter(({ input, before }) => input.value !== before);
    const settings = Object.fromEntries(changed.map(({ name, setting, input }) => [name, valueOf(setting, input.value)]));
    if (changed.length) await held.during((session) => session.configure(settings));
    if (settings.model) models.set("models", [...new Set([settings.model, ...recent])].slice(0, RECENT_MODELS));
  };
  const body = [
    grid(true),
    h("datalist", { id: "recent-models" }, recent.map((value) => h("option", { value }))),
    h("details", {}, h("summary", {}, "Limits and more"), grid(false)),
    h("p", { class: "note" }, `An empty field has the server's value.${role === "member" ? " You can only make its limits tighter." : ""}`),
  ];
  showDialog({ title: "Session settings", body, action: "Save", submit });
}

/** @param {Setting} setting @param {unknown} servers @param {boolean} onlyTighter */
function inputFor({ kind }, servers, onlyTighter) {
  if (Array.isArray(kind)) {
    const at = kind.findIndex(([value]) => value === servers);
    const offered = onlyTighter && at >= 0 ? kind.slice(0, at + 1) : kind;
    const options = offered.map(([value, words]) => h("option", { value: String(value) }, words));
    return h("select", {}, h("option", { value: "" }, at < 0 ? "Default" : `Default (${kind[at][1].toLowerCase()})`), options);
  }
  const placeholder = String(servers ?? "Default");
  if (kind === "long") return h("textarea", { rows: "3", placeholder });
  if (kind === "text") return h("input", { type: "text", placeholder, autocapitalize: "off", spellcheck: "false" });
  return h("input", { type: "number", placeholder, ...(kind === "count" ? { min: "1" } : { min: "0", step: "any" }) });
}

/** @param {Setting} setting @param {string} text */
function valueOf({ kind }, text) {
  if (!text.trim()) return null;
  if (Array.isArray(kind)) return kind.find(([value]) => String(value) === text)?.[0];
  return kind === "long" ? text : kind === "text" ? text.trim() : Number(text);
}
