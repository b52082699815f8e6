// Text as the server counts it: in code points, where JavaScript counts UTF-16 units.

const PAIR = /[\ud800-\udbff][\udc00-\udfff]/g;
const CRC_POLYNOMIAL = 0xedb88320;

/** Replaces each half of a pair, as from a cut emoji, because it cannot be sent. @param {string} text */
export const wellFormed = (text) => text?.replace(/\p{Surrogate}/gu, "\ufffd");

/** @param {string} text */
export const countPoints = (text) => text.length - (text.match(PAIR)?.length ?? 0);

/** Returns the first `points` code points of the text, and the rest. @param {string} text @param {number} points */
export function splitAt(text, points) {
  let units = points;
  for (const { index } of text.matchAll(PAIR)) {
    if (index >= units) break;
    units++;
  }
  return [text.slice(0, units), text.slice(units)];
}

/** The CRC-32 of the text's UTF-8, as zlib computes it. `soFar` is that of the text before. @param {string} text */
export function checksum(text, soFar = 0) {
  let crc = ~soFar;
  for (const byte of new TextEncoder().encode(text)) {
    crc ^= byte;
    for (let bit = 0; bit < 8; bit++) crc = (crc >>> 1) ^ (crc & 1 ? CRC_POLYNOMIAL : 0);
  }
  return ~crc >>> 0;
}
