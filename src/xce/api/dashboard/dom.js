// Views describe elements with `h`, and `render` changes the page to match, so that focus, selection and scrolling
// outlive an update. A string only ever becomes a text node: nothing here parses HTML.

const SVG = "http://www.w3.org/2000/svg";
const SVG_TAGS = new Set(["svg", "path"]);
const TURNS_TEXT_AROUND = /[\u202a-\u202e\u2066-\u2069]/g;
const described = new WeakMap();

/** `h("a.button", {href}, "text")`. The properties may be left out. A child may also be a list, or a live node. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const props = children[0]?.constructor === Object ? { ...children.shift() } : {};
  props.class = [...classes, props.class].filter(Boolean).join(" ") || null;
  return new Description(tag, props, children);
}

class Description {
  constructor(tag, { key, ...props }, children) {
    Object.assign(this, { tag, key, props, children });
  }
}

export function render(parent, ...children) {
  const keyed = new Map();
  const unkeyed = [];
  for (const node of parent.childNodes) {
    const key = described.get(node)?.key;
    if (key === undefined) unkeyed.push(node);
    else keyed.set(key, node);
  }
  let place = 0;
  const nodes = children.flat(Infinity).map((child) => {
    if (child?.key === undefined) return update(unkeyed[place++], child);
    const node = keyed.get(child.key);
    keyed.delete(child.key);
    return update(node, child);
  });
  const wanted = new Set(nodes);
  for (const node of [...parent.childNodes]) if (!wanted.has(node)) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function update(old, child) {
  if (child instanceof Node) return child;
  if (!(child instanceof Description)) {
    const text = child === false ? "" : spelt(child ?? ""); // an empty one keeps its siblings in their places
    if (!(old instanceof Text)) return new Text(text);
    if (old.data !== text) old.data = text;
    return old;
  }
  const reused = old && described.get(old)?.tag === child.tag;
  const node = reused ? old : create(child.tag);
  const before = reused ? described.get(old).props : {};
  for (const name of new Set([...Object.keys(before), ...Object.keys(child.props)])) {
    if (before[name] !== child.props[name]) set(node, name, child.props[name]);
  }
  described.set(node, child);
  render(node, child.children);
  return node;
}

/** As the commands show them. One in a job's name would reverse the rest of any sentence that quotes it. */
const spelt = (value) => String(value).replace(TURNS_TEXT_AROUND, (mark) => `\\u${mark.charCodeAt(0).toString(16)}`);

function create(tag) {
  return SVG_TAGS.has(tag) ? document.createElementNS(SVG, tag) : document.createElement(tag);
}

function set(node, name, value) {
  if (name.startsWith("on")) node[name] = value;
  else if (name === "style")
    node.style.cssText = value ?? ""; // the page's policy forbids the attribute
  else if (name === "value") node.value = node === document.activeElement ? node.value : (value ?? "");
  else if (value === null || value === undefined || value === false) node.removeAttribute(name);
  else node.setAttribute(name, value);
}
