// Views describe what they want with h(), and draw() changes only what differs, so that a refresh
// keeps focus, selection, scrolling and typed text. Strings only ever become text, never markup.

const flat = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** h("a.btn.small", {href}, "text", ...). The attributes are optional; `key` follows a row that moves. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const first = children[0];
  const attrs = first?.constructor === Object && !first.isElement ? { ...children.shift() } : {};
  if (classes.length) attrs.class = [...classes, attrs.class ?? ""].join(" ").trim();
  return { isElement: true, tag: tag || "div", attrs, children: flat(children) };
}

const drawn = new WeakMap();
const kindOf = (item) => (item.isElement ? `${item.tag}:${item.attrs.key ?? ""}` : "text");

export function draw(parent, ...children) {
  const spare = new Map();
  for (const node of [...parent.childNodes].reverse()) {
    if (node.id === "gpu-said") continue; // the toast, which moves into an open dialog
    const kind = drawn.has(node) ? kindOf(drawn.get(node)) : "foreign";
    if (!spare.has(kind)) spare.set(kind, []);
    spare.get(kind).push(node);
  }
  const wanted = flat(children).map((item) => {
    const node = spare.get(kindOf(item))?.pop();
    return [node ?? (item.isElement ? document.createElement(item.tag) : document.createTextNode("")), item];
  });
  for (const nodes of spare.values()) for (const node of nodes) node.remove();
  let next = parent.firstChild;
  for (const [node, item] of wanted) {
    update(node, item);
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function update(node, item) {
  const old = drawn.get(node);
  drawn.set(node, item);
  if (!item.isElement) {
    if (old !== item) node.data = item;
  } else if (old !== item) {
    for (const name of new Set([...Object.keys(old?.attrs ?? {}), ...Object.keys(item.attrs)])) {
      if (old?.attrs[name] !== item.attrs[name]) set(node, name, item.attrs[name]);
    }
    draw(node, item.children);
  }
}

function set(node, name, value) {
  if (name === "key") return;
  if (name === "checked" || name === "indeterminate") node[name] = Boolean(value); // a click overrides the attribute
  if (name.startsWith("on")) node[name] = value || null;
  else if (name === "style") node.style.cssText = value ?? "";
  else if (value === undefined || value === null || value === false) node.removeAttribute(name);
  else node.setAttribute(name, value === true ? "" : value);
}

/** Returns a function that gives the focus back if it has been lost, or to what is nearest if its element has gone. */
export function focusKeeper() {
  const focused = document.activeElement;
  const around = [];
  for (let node = focused; node && node !== document.body; node = node.parentElement) {
    around.push(node.nextElementSibling, node.previousElementSibling, node.parentElement);
  }
  // Never another button, which a second press of Enter would set off.
  const isSafe = (node) => node?.isConnected && node.matches("tr, li, article, section, dialog, main, [id]:not(:empty)");
  return () => {
    if (focused === document.body || document.activeElement !== document.body) return;
    const heir = focused.isConnected ? focused : around.find(isSafe);
    if (heir && heir !== focused) heir.tabIndex = -1;
    heir?.focus({ preventScroll: true });
  };
}

/** For a second the element ignores the pointer, which was aimed at what used to be there. Keys still work. */
export function hold(element) {
  const held = { pointerEvents: "none", opacity: 0.5 };
  element.animate([held, held], 1000);
}

const tops = new WeakMap();

/** As draw(), for the top of a view. It keeps the focus, and holds each `data-steady` element that has moved. */
export function redraw(parent, ...children) {
  const refocus = focusKeeper();
  const before = parent.querySelector("[data-steady]");
  draw(parent, children);
  refocus();
  for (const element of document.querySelectorAll("[data-steady]")) {
    const top = Math.round(element.getBoundingClientRect().top + scrollY);
    if (tops.has(element) ? tops.get(element) !== top : before) hold(element);
    tops.set(element, top);
  }
  dispatchEvent(new Event("gpu-drawn"));
}
