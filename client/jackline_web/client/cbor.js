// The strict subset of CBOR: JSON's data model and nothing else.

import { ProtocolError } from "./errors.js";

const MAX_DEPTH = 64;
const MAX_MEMBERS = 1_000_000;
const MAX_ITEMS = 2_000_000;
const [UNSIGNED, NEGATIVE, BYTES, TEXT, ARRAY, MAP] = [0, 1, 2, 3, 4, 5];
const [FALSE, TRUE, NULL, DOUBLE] = [0xf4, 0xf5, 0xf6, 0xfb];
const fromUtf8 = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });
const toUtf8 = new TextEncoder();

/** @param {string} reason */
const refusal = (reason) => new ProtocolError("encoding", reason);

/** @param {any} value @returns {value is Record<string, any>} */
export const isMap = (value) => typeof value === "object" && value !== null && !Array.isArray(value);

/** @param {number} number */
function checkedNumber(number) {
  if (Math.abs(number) <= Number.MAX_SAFE_INTEGER) return number;
  throw refusal("a number is not finite, or is beyond 2^53 - 1");
}

/** @param {number} depth @param {number} items */
function checkSize(depth, items) {
  if (depth > MAX_DEPTH) throw refusal(`nesting is deeper than ${MAX_DEPTH}`);
  if (items > MAX_ITEMS) throw refusal(`there are more than ${MAX_ITEMS} items in all`);
}

/** @param {number} count */
function checkedMembers(count) {
  if (count > MAX_MEMBERS) throw refusal(`a container holds more than ${MAX_MEMBERS} items`);
  return count;
}

/** Decode exactly one item. @param {Uint8Array} bytes @returns {any} */
export function decodeCbor(bytes) {
  const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
  let at = 0;
  let items = 0;
  let byteStrings = false;

  /** Step over `count` bytes, and give the place of the first. @param {number} count */
  function take(count) {
    if (count > bytes.length - at) throw refusal("the item is cut short");
    at += count;
    return at - count;
  }

  /** @param {number} info */
  function argument(info) {
    if (info < 24) return info;
    if (info > 27) throw refusal("a length is indefinite or malformed");
    let number = 0;
    for (let i = take(1 << (info - 24)); i < at; i++) number = number * 256 + bytes[i];
    return checkedNumber(number);
  }

  /** @param {number} length */
  function text(length) {
    const start = take(length);
    try {
      return fromUtf8.decode(bytes.subarray(start, at));
    } catch {
      throw refusal("text is not UTF-8");
    }
  }

  /** @param {number} count @param {number} depth */
  function map(count, depth) {
    const entries = new Map();
    while (count--) {
      const key = item(depth);
      if (typeof key !== "string" || entries.has(key)) throw refusal("a map key is repeated or is not text");
      entries.set(key, item(depth));
    }
    return Object.fromEntries(entries); // unlike assignment, this keeps `__proto__` an ordinary key
  }

  /** @param {number} depth @returns {any} */
  function item(depth) {
    checkSize(depth, ++items);
    const head = bytes[take(1)];
    if (head === FALSE || head === TRUE) return head === TRUE;
    if (head === NULL) return null;
    if (head === DOUBLE) return checkedNumber(view.getFloat64(take(8)));
    const major = head >> 5;
    if (major > MAP) throw refusal("tags, short floats and simple values are not allowed");
    const number = argument(head & 31);
    if (major === UNSIGNED) return number;
    if (major === NEGATIVE) return checkedNumber(-1 - number);
    if (major === TEXT) return text(number);
    if (major === ARRAY) return Array.from({ length: checkedMembers(number) }, () => item(depth + 1));
    if (major === MAP) return map(checkedMembers(number), depth + 1);
    byteStrings ||= major === BYTES;
    return take(number);
  }

  const value = item(0);
  if (at < bytes.length) throw refusal("bytes follow the item");
  // Only now, since a fault of encoding anywhere outranks it.
  if (byteStrings) throw new ProtocolError("schema", "byte strings are not allowed");
  return value;
}

/** Encode one value. As in JSON, a key whose value is `undefined` is left out. @param {unknown} root */
export function encodeCbor(root) {
  let bytes = new Uint8Array(256);
  let at = 0;
  let items = 0;

  /** @param {ArrayLike<number>} more */
  function put(more) {
    if (at + more.length > bytes.length) {
      const larger = new Uint8Array(2 * bytes.length + more.length);
      larger.set(bytes);
      bytes = larger;
    }
    bytes.set(more, at);
    at += more.length;
  }

  /** @param {number} major @param {number} number */
  function head(major, number) {
    if (number < 24) return put([(major << 5) | number]);
    const width = number < 2 ** 8 ? 0 : number < 2 ** 16 ? 1 : number < 2 ** 32 ? 2 : 3;
    put([(major << 5) | (24 + width)]);
    for (let place = (1 << width) - 1; place >= 0; place--) put([Math.floor(number / 256 ** place) % 256]);
  }

  /** @param {any} value @param {number} depth @returns {void} */
  function item(value, depth) {
    checkSize(depth, ++items);
    if (value === null || typeof value === "boolean") return put([value === null ? NULL : value ? TRUE : FALSE]);
    if (typeof value === "number") {
      if (Number.isInteger(checkedNumber(value))) return value < 0 ? head(NEGATIVE, -1 - value) : head(UNSIGNED, value);
      const double = new Uint8Array(9).fill(DOUBLE);
      new DataView(double.buffer).setFloat64(1, value);
      put(double);
    } else if (typeof value === "string") {
      if (/\p{Surrogate}/u.test(value)) throw refusal("text holds a lone surrogate");
      const encoded = toUtf8.encode(value);
      head(TEXT, encoded.length);
      put(encoded);
    } else if (Array.isArray(value)) {
      head(ARRAY, checkedMembers(value.length));
      for (const member of value) item(member, depth + 1);
    } else if (Object.prototype.toString.call(value) === "[object Object]") {
      const entries = Object.entries(value).filter(([, member]) => member !== undefined);
      head(MAP, checkedMembers(entries.length));
      for (const entry of entries) for (const half of entry) item(half, depth + 1);
    } else {
      throw refusal(`a value of the type ${Object.prototype.toString.call(value).slice(8, -1)} is not JSON`);
    }
  }

  item(root, 0);
  return bytes.subarray(0, at);
}
