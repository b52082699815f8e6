// Checks of what a caller passes.

/** A mistyped option would otherwise be ignored. @param {object} others @param {string} known */
export function refuseOthers(others, known) {
  for (const name in others) throw new TypeError(`there is no option ${name}: use ${known}`);
}

/** @param {unknown} id @param {string} whose */
export function checkId(id, whose) {
  if (typeof id !== "string" || !id) throw new TypeError(`a ${whose}'s id is text that is not empty`);
}
