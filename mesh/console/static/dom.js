// Views describe elements, and `render` changes only what differs: focus, selection and scroll
// survive each update. Text only ever becomes text nodes, so no data can turn into markup.

const SVG = "http://www.w3.org/2000/svg";
const PROPERTIES = new Set(["value", "checked"]);
const described = new WeakMap();

/** `h("a.link.quiet", { href }, ...children)`. The properties may be left out. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const first = rest[0];
  const hasProperties = first?.constructor === Object && !("tag" in first);
  const properties = hasProperties ? { ...rest.shift() } : {};
  properties.class = [...classes, properties.class].filter(Boolean).join(" ") || null;
  return { tag, properties, children: nodes(rest) };
}

// A child that is left out keeps its place, so that its siblings keep their elements.
function nodes(children) {
  return children.flat(Infinity).map((child) => {
    if (child?.tag) return child;
    return { tag: "#text", text: child == null || child === false ? "" : String(child) };
  });
}

export function render(parent, ...children) {
  updateChildren(parent, nodes(children));
}

function updateChildren(parent, children) {
  const unused = new Map([...parent.childNodes].map((node) => [described.get(node)?.key, node]));
  const counts = new Map();
  const pairs = children.map((child) => {
    const name = `${child.tag}:${child.properties?.key ?? ""}`;
    const place = child.properties?.key == null ? "" : name;
    counts.set(place, (counts.get(place) ?? 0) + 1);
    const key = `${counts.get(place)}:${name}`;
    const node = unused.get(key) ?? create(parent, child.tag);
    unused.delete(key);
    return [node, { ...child, key }];
  });
  for (const node of unused.values()) node.remove();
  let next = parent.firstChild;
  for (const [node, child] of pairs) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
    update(node, child);
  }
}

function create(parent, tag) {
  if (tag === "#text") return document.createTextNode("");
  const isDrawn = tag === "svg" || parent.namespaceURI === SVG;
  return isDrawn ? document.createElementNS(SVG, tag) : document.createElement(tag);
}

function update(node, child) {
  const before = described.get(node)?.properties ?? {};
  described.set(node, child);
  if (child.tag === "#text") {
    if (node.data !== child.text) node.data = child.text;
    return;
  }
  updateChildren(node, child.children);
  for (const name of Object.keys({ ...before, ...child.properties })) {
    const value = child.properties[name];
    if (value === before[name] || name === "key") continue;
    if (name === "style") {
      for (const rule of Object.keys({ ...before.style, ...value })) {
        node.style.setProperty(rule, value?.[rule] ?? "");
      }
    } else if (name.startsWith("on") || PROPERTIES.has(name)) node[name] = value ?? null;
    else if (value == null || value === false) node.removeAttribute(name);
    else node.setAttribute(name, value === true ? "" : value);
  }
}
