// The page's address: `#session=ID`, with an optional `&view=NAME`.

/** @param {string} session @param {string} [view] */
export function addressOf(session, view) {
  return `#${new URLSearchParams(view ? { session, view } : { session })}`;
}

export function readAddress() {
  const fragment = new URLSearchParams(location.hash.slice(1));
  return { id: fragment.get("session"), view: fragment.get("view") };
}
