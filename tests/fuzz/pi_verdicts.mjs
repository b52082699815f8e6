// Reads lines of "SENDER HEX" and prints, for each, Pi's verdict and messages as JSON.
// Run it in a folder whose node_modules holds the Pi peer.
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";

const pi = await import(pathToFileURL("node_modules/@earendil-works/pi-protocol/dist/index.js"));
Error.stackTraceLimit = 0;

function layerOf(error) {
  if (!(error instanceof pi.ProtocolValidationError)) throw error;
  if (error.message.endsWith("protocol message")) return "schema";
  return error.message.includes("CBOR") ? "encoding" : "length";
}

function judge(sender, bytes) {
  const decoder = sender === "client" ? new pi.ClientMessageDecoder() : new pi.ServerMessageDecoder();
  const messages = [];
  try {
    // A frame at a time: given several, Pi drops the good ones along with the bad.
    for (let at = 0, end; at < bytes.length; at = end) {
      end = at + 4 + (at + 4 <= bytes.length ? bytes.readUInt32BE(at) : 0);
      messages.push(...decoder.push(bytes.subarray(at, end)));
    }
    decoder.end();
    return ["accepted", messages];
  } catch (error) {
    return [layerOf(error), messages];
  }
}

const verdicts = [];
for await (const line of createInterface({ input: process.stdin })) {
  const [sender, hex] = line.split(" ");
  verdicts.push(JSON.stringify(judge(sender, Buffer.from(hex, "hex"))));
}
console.log(verdicts.join("\n"));
