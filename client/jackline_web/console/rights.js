// What a token may do, so that the console offers nothing else. docs/security.md has the roles, and the server enforces them.

import { isGuest } from "../client/access.js";

/** @import {Client} from "./types.js" */

/** @param {Client["access"]} access */
export function rightsOf(access) {
  const write = access?.role !== "viewer";
  const decide = write && !isGuest(access);
  const manage = write && !access?.sessionId;
  return {
    role: isGuest(access) ? "guest" : (access?.role ?? "operator"),
    /** Prompt, steer, stop, and reply to the model. */
    write,
    /** Approve, give verdicts, configure and compact. */
    decide,
    /** Create, rename, fork and remove. */
    manage,
    chooseWorkspace: manage && access?.role !== "member",
  };
}

/** Who must answer a kind of question, or null if this token may. @param {Client["access"]} access @param {string} kind */
export function leftTo(access, kind) {
  const { write, decide } = rightsOf(access);
  if (!write) return "someone else";
  return decide || kind === "question" ? null : "the session's owner";
}
