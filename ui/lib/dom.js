// Views describe the page with `h`, and `render` makes the document match, touching only what
// differs. So an update keeps focus, selection, scroll positions and whatever the user has opened.
// A string only ever becomes a text node or an attribute's value, never markup.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

/** @typedef {VNode | string | number | false | null | undefined | Content[]} Content */

/** A virtual node: the description of one element. */
class VNode {
  constructor(selector, props, children) {
    this.selector = selector;
    this.props = props;
    this.children = children;
  }
}

/** For each parent, a map from each child's key to its DOM node and its latest virtual node. */
const rendered = new WeakMap();

/**
 * Describes an element, as in `h("a.button", { href }, "Open")`. The props may be left out.
 *
 * A prop is an attribute, except for `key`, which identifies an item of a list, handlers such
 * as `onclick`, properties such as `.value`, and CSS variables such as `--width`.
 *
 * @param {string} selector a tag and its classes
 * @param {...(object | Content)} rest
 * @returns {VNode}
 */
export function h(selector, ...rest) {
  const props = rest[0]?.constructor === Object ? rest.shift() : {};
  return new VNode(selector, props, rest);
}

/**
 * Makes the children of `parent` match `content`.
 * @param {Element} parent
 * @param {Content} content
 */
export function render(parent, content) {
  const before = rendered.get(parent) ?? new Map();
  const after = new Map();
  for (const [key, vnode] of withKeys(content, "")) {
    after.set(key, { node: before.get(key)?.node ?? create(vnode, parent), vnode });
  }
  // Old nodes are removed first, so that the others need not move, which would lose their focus.
  for (const [key, { node }] of before) {
    if (!after.has(key)) node.remove();
  }
  let next = parent.firstChild;
  for (const [key, { node, vnode }] of after) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
    const old = before.get(key)?.vnode;
    if (vnode !== old) update(node, old, vnode);
  }
  rendered.set(parent, after);
}

/**
 * Calls `action` once the page's pending redraw is done. Call it after asking for that redraw.
 * @param {() => void} action
 */
export function afterRedraw(action) {
  requestAnimationFrame(action);
}

/** Yields each child with its key. The default is its position, which a `false` does not shift. */
function* withKeys(content, position) {
  if (Array.isArray(content)) {
    for (const [index, child] of content.entries()) yield* withKeys(child, `${position}/${index}`);
  } else if (content instanceof VNode) {
    yield [`${content.selector} ${content.props.key ?? position}`, content];
  } else if (content || content === 0) {
    yield [position, String(content)];
  }
}

function create(vnode, parent) {
  if (typeof vnode === "string") return document.createTextNode("");
  const [tag, ...classes] = vnode.selector.split(".");
  const isSvg = tag === "svg" || parent.namespaceURI === SVG_NAMESPACE;
  const element = isSvg
    ? document.createElementNS(SVG_NAMESPACE, tag)
    : document.createElement(tag);
  if (classes.length > 0) element.classList.add(...classes);
  return element;
}

function update(node, old, vnode) {
  if (typeof vnode === "string") {
    node.data = vnode;
    return;
  }
  // An element that is given no children may manage its own.
  if (vnode.children.length > 0 || old?.children.length > 0) render(node, vnode.children);
  for (const name of Object.keys({ ...old?.props, ...vnode.props })) {
    if (name !== "key" && vnode.props[name] !== old?.props[name]) {
      setProp(node, name, vnode.props[name]);
    }
  }
}

function setProp(element, name, value) {
  if (name.startsWith("on")) {
    element[name] = value;
  } else if (name.startsWith(".")) {
    // Setting a field to the value that it has would move its caret.
    if (element[name.slice(1)] !== value) element[name.slice(1)] = value;
  } else if (name.startsWith("--")) {
    element.style.setProperty(name, value ?? "");
  } else if (value === false || value === null || value === undefined) {
    element.removeAttribute(name);
  } else {
    element.setAttribute(name, value === true && !name.startsWith("aria-") ? "" : value);
  }
}
