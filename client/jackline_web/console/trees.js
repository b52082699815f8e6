// Drawing trees of `[tag, attributes, ...children]`. A node that can stay does, and with it the reader's selection.

import { copyable, exactly } from "./code.js";
import { h } from "./dom.js";

/** @typedef {string | any[]} Tree */

/** What each node shows, and the element that has its children. @type {WeakMap<Node, {tree: Tree, inner: Element}>} */
const drawn = new WeakMap();

/** @param {Element} parent @param {Tree[]} trees */
export function draw(parent, trees, isCode = false) {
  let node = parent.firstChild;
  for (const tree of isCode ? trees.flatMap((each) => (typeof each === "string" ? exactly(each) : [each])) : trees) {
    const next = node?.nextSibling ?? null;
    if (!node) parent.append(create(tree, isCode));
    else if (!update(node, tree, isCode)) node.replaceWith(create(tree, isCode));
    node = next;
  }
  while (node) {
    const extra = node;
    node = node.nextSibling;
    extra.remove();
  }
}

/** @param {Tree} tree @param {boolean} isCode */
function create(tree, isCode) {
  if (typeof tree === "string") return new Text(tree);
  const [tag, attributes, ...children] = tree;
  const inner = h(tag, attributes);
  draw(inner, children, holdsCode(tree, isCode));
  const node = tag === "pre" ? copyable(inner, attributes["data-language"]) : tag === "table" ? h("div", { class: "table", tabindex: "0" }, inner) : inner;
  drawn.set(node, { tree, inner });
  return node;
}

/** False if the node cannot become the tree. @param {Node} node @param {Tree} tree @param {boolean} isCode */
function update(node, tree, isCode) {
  if (typeof tree === "string") {
    if (!(node instanceof Text)) return false;
    if (!tree.startsWith(node.data)) node.data = tree;
    else if (tree.length > node.length) node.appendData(tree.slice(node.length));
    return true;
  }
  const old = drawn.get(node);
  if (!old || old.tree[0] !== tree[0]) return false;
  if (!same(old.tree, tree)) {
    if (!same(old.tree[1], tree[1])) return false;
    draw(old.inner, tree.slice(2), holdsCode(tree, isCode));
  }
  old.tree = tree;
  return true;
}

/** @param {any[]} tree @param {boolean} isInCode */
function holdsCode([tag], isInCode) {
  return tag === "pre" || tag === "code" || (isInCode && tag !== "bdi");
}

/** @param {any} one @param {any} other @returns {boolean} */
function same(one, other) {
  if (one === other) return true;
  if (typeof one !== "object" || typeof other !== "object") return false;
  if (Array.isArray(one)) return one.length === other.length && one.every((child, index) => same(child, other[index]));
  for (const name in other) if (!(name in one)) return false;
  for (const name in one) if (one[name] !== other[name]) return false;
  return true;
}
