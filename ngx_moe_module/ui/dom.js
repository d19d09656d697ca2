// Building elements. Strings only ever become text nodes: the page never parses HTML.

export const $ = (id) => document.getElementById(id);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value != null) node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) {
    if (child != null && child !== false) node.append(child);
  }
  return node;
}

export const h = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Replaces only the children that differ, so that the others keep the selection and the focus.
export function patch(parent, nodes) {
  const old = [...parent.childNodes];
  const wanted = nodes.flat().filter(Boolean);
  wanted.forEach((node, i) => {
    if (!old[i]) parent.append(node);
    else if (!old[i].isEqualNode(node)) old[i].replaceWith(node);
  });
  for (const node of old.slice(wanted.length)) node.remove();
}

// Hides the element when there is nothing to say.
export function say(node, text) {
  if (node.textContent !== text) node.textContent = text;
  node.hidden = !text;
}

async function copy(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  // Plain HTTP beyond loopback has only the older way.
  const put = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", put);
  const done = document.execCommand("copy");
  document.removeEventListener("copy", put);
  if (!done) throw new Error("the browser refused to copy");
}

export function copyButton(getText) {
  const button = h("button", { class: "quiet", type: "button" }, "Copy");
  button.onclick = async () => {
    button.textContent = await copy(getText()).then(() => "Copied", () => "Could not copy");
    setTimeout(() => (button.textContent = "Copy"), 1500);
  };
  return button;
}

export function codeBlock(label, text) {
  const code = h("code", {}, text);
  return h("figure", { class: "code" },
    h("figcaption", {}, h("span", {}, label), copyButton(() => code.textContent)),
    h("pre", { tabindex: 0 }, code));
}

// A browser may deny storage altogether. The page then works, and forgets.
export function recall(area, name) {
  try {
    return window[area].getItem(`ngx_moe.${name}`);
  } catch {
    return null;
  }
}

export function remember(area, name, value) {
  try {
    if (value) window[area].setItem(`ngx_moe.${name}`, value);
    else window[area].removeItem(`ngx_moe.${name}`);
  } catch {
    // As above.
  }
}
