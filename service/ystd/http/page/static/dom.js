// A minimal virtual DOM. `patchChildren` updates the document and reuses matching elements, which preserves focus.

const LIVE_PROPERTIES = ["value", "checked"];
const virtualNodes = new WeakMap();

// Create a virtual node. `children` is flattened, and falsy children are omitted. Strings always become text nodes.
export function h(tag, props, ...children) {
  const visibleChildren = children.flat(Infinity).filter(Boolean);
  return {
    tag,
    props: props ?? {},
    children: visibleChildren.map((child) => (child.tag ? child : { tag: "#text", props: {}, text: child })),
  };
}

const getNodeKey = ({ tag, props }) => `${tag} ${props.key ?? props.id ?? props.class ?? ""}`;

export function patchChildren(parent, { children }) {
  const unusedNodesByKey = Map.groupBy(
    parent.childNodes,
    (node) => virtualNodes.has(node) && getNodeKey(virtualNodes.get(node)),
  );
  const nodes = children.map((child) => unusedNodesByKey.get(getNodeKey(child))?.shift() ?? createDomNode(child));
  for (const node of [...unusedNodesByKey.values()].flat()) node.remove();
  let nextNode = parent.firstChild;
  for (const [index, node] of nodes.entries()) {
    patchNode(node, children[index]);
    if (node === nextNode) nextNode = node.nextSibling;
    else parent.insertBefore(node, nextNode);
  }
}

const createDomNode = ({ tag }) => (tag === "#text" ? new Text() : document.createElement(tag));

function patchNode(node, virtualNode) {
  const previousProps = virtualNodes.get(node)?.props ?? {};
  virtualNodes.set(node, virtualNode);
  if (virtualNode.tag === "#text") {
    if (node.data !== virtualNode.text) node.data = virtualNode.text;
    return;
  }
  for (const name of Object.keys({ ...previousProps, ...virtualNode.props })) {
    const value = virtualNode.props[name];
    if (
      name === "key" ||
      value === previousProps[name] ||
      (LIVE_PROPERTIES.includes(name) && virtualNode.tag !== "option")
    )
      continue;
    if (name.startsWith("on")) node[name] = value;
    else if (value === undefined || value === false) node.removeAttribute(name);
    else node.setAttribute(name, value === true ? "" : value);
  }
  patchChildren(node, virtualNode);
  for (const name of LIVE_PROPERTIES)
    if (name in virtualNode.props && node[name] !== virtualNode.props[name]) node[name] = virtualNode.props[name];
}

// Focus the control `id` and scroll to it, opening its enclosing <details> element if there is one.
export function focusControl(id) {
  const control = document.getElementById(id);
  control?.closest("details")?.setAttribute("open", "");
  control?.focus({ preventScroll: true });
  control?.scrollIntoView({ block: "center" });
}
