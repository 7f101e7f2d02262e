// Building and refreshing elements. A string only ever becomes a text node or an attribute, never markup.

const PROPERTIES = ["value", "checked", "onclick", "onchange", "oninput", "onkeydown", "onsubmit", "onclose"];

const nodes = (children) =>
  children
    .flat(Infinity)
    .filter((child) => child != null && child !== false && child !== "")
    .map((child) => (child instanceof Node ? child : new Text(child)));

/** `h("a.button.primary", {href}, "Open")`. Attributes are optional; `null` and `false` leave things out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  const element = document.createElement(tag || "div");
  for (const child of nodes(children)) element.append(child);
  for (const [name, value] of Object.entries(attributes)) {
    if (value == null || value === false) continue;
    if (PROPERTIES.includes(name)) element[name] = value;
    else if (name === "colour") element.style.setProperty("--colour", `var(--${value})`);
    else element.setAttribute(name, value === true ? "" : value);
  }
  if (classes.length) element.classList.add(...classes);
  return element;
}

/** Give `parent` these children by changing only what differs, so that focus, selection and scrolling stay put. */
export function update(parent, ...children) {
  const fresh = nodes(children);
  const keys = new Set(fresh.map(keyOf));
  for (const old of [...parent.children]) if (keyOf(old) && !keys.has(keyOf(old))) old.remove();
  fresh.forEach((node, position) => {
    const old = parent.childNodes[position] ?? null;
    if (old?.nodeName === node.nodeName && keyOf(old) === keyOf(node)) patch(old, node);
    else parent.insertBefore(node, old);
  });
  while (parent.childNodes.length > fresh.length) parent.lastChild.remove();
}

const keyOf = (node) => node.dataset?.key;

function patch(old, node) {
  if (old === node) return;
  if (old instanceof Text) return void (old.data !== node.data && (old.data = node.data));
  const wanted = PROPERTIES.filter((name) => name in node).map((name) => [name, node[name]]);
  for (const name of old.getAttributeNames()) {
    if (!node.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value } of node.attributes) {
    if (name === "open") continue; // the user's to decide
    if (name === "style")
      old.style.cssText = value; // the page's policy forbids the attribute
    else if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  update(old, [...node.childNodes]);
  for (const [name, value] of wanted) if (old[name] !== value) old[name] = value;
}

export function saveFile(blob, name) {
  const href = URL.createObjectURL(blob);
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

let toastTimer;

export function toast(message) {
  const element = document.getElementById("toast");
  element.textContent = message;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => element.replaceChildren(), 1500 + 60 * message.length);
}
