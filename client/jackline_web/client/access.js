// What follows from a token's access, which is null where no token is needed.

/** @import {Access} from "./channel.js" */

/** Whether it is a member's token for one session, which someone else owns. @param {Access | null} access */
export function isGuest(access) {
  return access?.role === "member" && access.sessionId !== null;
}

/** The name under which the server keeps its keys: `@ann` for the member `ann`, else the principal. @param {Access | null} access */
export function identityOf(access) {
  if (!access) return "local";
  return access.role === "member" && !isGuest(access) ? `@${access.principal}` : access.principal;
}
