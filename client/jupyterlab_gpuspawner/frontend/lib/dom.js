// Everything from the hub goes in as text, never as markup.

export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

// Writing the same text again would drop a selection, close a tooltip and wake a screen reader.
export function update(node, properties) {
  for (const [name, value] of Object.entries(properties)) {
    if (node[name] !== value) node[name] = value;
  }
}

// `style` is one of JupyterLab's: accept, reject or warn.
export function button(textContent, style, onclick) {
  const className = `jp-mod-styled jp-mod-${style}`;
  return element("button", { type: "button", textContent, className, onclick });
}

// A line is a string, { alarm: string }, or { items: [[name, text], ...] } for a list.
export function blocks(lines) {
  return lines.filter(Boolean).map((line) => {
    if (typeof line === "string") return element("p", {}, line);
    if (line.alarm) return element("p", { className: "gpuspawner-refusal" }, line.alarm);
    const items = line.items.map(([name, text]) => element("li", {}, element("code", {}, name), text));
    return element("ul", { tabIndex: items.length > 5 ? 0 : -1 }, ...items); // a long one scrolls
  });
}
