// Prints a run's events as a line of JSON, once for each cursor. Arguments: a socket, a session, a run, and the cursors
// as JSON. The cursor null is the run's start, and prints an empty line too, as soon as the first text has come.

import { connect } from "../../client/jackline_web/client/jackline.js";
import { unix } from "./js_unix.mjs";

const [socket, sessionId, runId, cursors] = process.argv.slice(2);
const client = await connect(unix(socket));
const run = (await client.session(sessionId)).run(runId);
for (const after of JSON.parse(cursors)) {
  const events = [];
  for await (const event of run.events({ after })) {
    if (after === null && event.type === "text" && !events.some(({ type }) => type === "text")) console.log();
    events.push(event);
  }
  console.log(JSON.stringify(events));
}
client.close();
