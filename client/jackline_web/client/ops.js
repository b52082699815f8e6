// Ops: the edits by which replicated state changes.

import { isMap } from "./cbor.js";
import { ProtocolError } from "./errors.js";

/** @typedef {(string | number)[]} Path */

const RESERVED = new Set(["__proto__", "constructor", "prototype"]);
/** @param {any} value */
export const isIndex = (value) => Number.isInteger(value) && value >= 0;
/** What follows the path. @type {Map<unknown, ((operand: any) => boolean)[]>} */
const OPERANDS = new Map(
  Object.entries({
    s: [() => true],
    d: [],
    a: [(/** @type {unknown} */ text) => typeof text === "string"],
    t: [isIndex],
    p: [isIndex, isIndex, Array.isArray],
    m: [Array.isArray],
  }),
);

/** @param {string} reason */
const refusal = (reason) => new ProtocolError("schema", `bad op: ${reason}`);

/** @param {unknown} path @returns {Path} */
function checkedPath(path) {
  if (Array.isArray(path) && path.every((step) => (typeof step === "string" ? !RESERVED.has(step) : isIndex(step)))) {
    return path;
  }
  throw refusal("a path is not an array of indexes and of keys that are not reserved");
}

/** A value that ops change. It is copied along each changed path, so a value once read never changes. */
export class State {
  /** @type {any} */
  value = null;
  /** @type {Map<number, Path>} */
  #paths = new Map();

  /** Apply one batch. After a refusal `value` is as it was, and no more batches may follow. @param {unknown} ops */
  apply(ops) {
    if (!Array.isArray(ops) || !ops.every(Array.isArray)) throw refusal("a batch is not an array of arrays");
    const edit = new Edit(this.value);
    /** @type {Path | undefined} */
    let path;
    for (const [verb, ...rest] of ops) {
      if (verb === "r" && rest.length === 1) {
        edit.root = rest[0];
        this.#paths.clear();
        path = undefined;
      } else if (verb === "#" && rest.length === 2 && isIndex(rest[0])) {
        this.#paths.set(rest[0], checkedPath(rest[1]));
      } else {
        const checks = OPERANDS.get(verb);
        if (!checks) throw refusal("the verb is unknown, or has the wrong operands");
        if (rest.length === checks.length + 1) {
          const named = rest.shift();
          path = typeof named === "number" ? this.#paths.get(named) : checkedPath(named);
        }
        if (rest.length !== checks.length || !checks.every((check, i) => check(rest[i]))) {
          throw refusal("the operands are wrong");
        }
        if (!path) throw refusal("the path id is unknown, or there is no previous path");
        if (verb === "p" || verb === "m") rearrange(verb, edit.container(path), rest);
        else if (path.length) changeItem(verb, edit.container(path.slice(0, -1)), path[path.length - 1], rest[0]);
        else throw refusal("the path is empty");
      }
    }
    this.value = edit.root;
  }
}

/** One batch's changes. Each container is copied at most once. */
class Edit {
  #copies = new Set();

  /** @param {any} root */
  constructor(root) {
    this.root = root;
  }

  /** @param {Path} path */
  container(path) {
    let node = (this.root = this.#own(this.root));
    for (const step of path) node = node[step] = this.#own(itemOf(node, step));
    return node;
  }

  /** @param {any} node @returns {any} */
  #own(node) {
    if (this.#copies.has(node)) return node;
    if (typeof node !== "object" || node === null) throw refusal("the path does not lead to a container");
    const copy = Array.isArray(node) ? node.slice() : { ...node };
    this.#copies.add(copy);
    return copy;
  }
}

/** @param {any} parent @param {string | number} step */
function itemOf(parent, step) {
  if (Array.isArray(parent) && typeof step === "string") throw refusal("a list is addressed by text");
  if (!Object.hasOwn(parent, step)) throw refusal("the path does not exist");
  return parent[step];
}

/** @param {string} verb @param {any} parent @param {string | number} step @param {any} operand */
function changeItem(verb, parent, step, operand) {
  if (verb === "s") {
    if (Array.isArray(parent) && step !== parent.length) itemOf(parent, step);
    /** @type {any} */ (parent)[step] = operand;
  } else if (verb === "d" && isMap(parent)) {
    delete parent[step];
  } else {
    const current = itemOf(parent, step);
    if (verb === "d") parent.splice(step, 1);
    else if (typeof current !== "string") throw refusal("the path does not lead to text");
    else parent[step] = verb === "a" ? current + operand : current.slice(operand);
  }
}

/** @param {string} verb @param {unknown} list @param {any[]} operands */
function rearrange(verb, list, operands) {
  if (!Array.isArray(list)) throw refusal("the path does not lead to a list");
  if (verb === "p") {
    const [index, count, items] = operands;
    // Not spread into `splice`, where a long list would overflow the stack.
    for (const item of items.concat(list.splice(index).slice(count))) list.push(item);
    return;
  }
  const [order, old] = [/** @type {number[]} */ (operands[0]), list.slice()];
  const inRange = order.every((index) => isIndex(index) && index < old.length);
  if (!inRange || order.length !== old.length || new Set(order).size !== old.length) {
    throw refusal("the order is not a permutation of the list");
  }
  order.forEach((from, to) => (list[to] = old[from]));
}
