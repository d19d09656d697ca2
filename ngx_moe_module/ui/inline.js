// Markdown inside a paragraph. Every span is bounded, so no text makes the search quadratic.

import { h } from "./dom.js";
import { mask, plain } from "./verbatim.js";

const DEEPEST = 6;

const SPAN = new RegExp([
  /!?\[(?<label>[^[\]]{0,500})\]\((?<target>(?:[^\s()]|\([^\s()]{0,200}\)){1,2000})(?: "[^"]{0,200}")?\)/,
  /<(?<angled>https?:\/\/[^\s<>]{1,2000})>/,
  // CJK punctuation ends an address, as no space follows it.
  /(?<bare>\bhttps?:\/\/(?:[^\s<>()`\u2014-\u2026\u3000-\u303f\uff00-\uff65]|\([^\s()]{0,200}\)){1,2000}(?<![.,;:!?'"*_\]]))/,
  /\*(?<boldFirst>\*\*(?![\s*])[^*]{1,1000}\*\*[^*]{1,1000})(?<!\s)\*(?!\*)/,
  // One star between letters or digits multiplies. Scripts without spaces are left out, as they emphasise so.
  /(?<=[\dA-Za-z\u00c0-\u052f])(?<times>\*)(?=[\dA-Za-z\u00c0-\u052f])/,
  /(?<stars>\*{1,3})(?![\s*])(?<starred>[^]{1,1000}?)(?<![\s*])\k<stars>(?!\*)/,
  /\*\*(?![\s*])(?<nested>[^]{1,1000}?[^\s*]\*)\*\*/,
  // __init__ is a name.
  /(?<!\w)(?!__[^\W_]\w{0,200}__)(?<bars>_{1,3})(?![\s_])(?<barred>[^]{1,1000}?)(?<![\s_])\k<bars>(?!\w)/,
  /~~(?<struck>\S[^]{0,1000}?)~~/,
  /(?<lineBreak><br ?\/?>)/,
].map((part) => part.source).join("|"), "dg");

// An image becomes a link too: fetching it would tell its host what the model put in the address.
function link(target, children, source) {
  if (!/^(https?:\/\/|mailto:)/i.test(target)) return source;
  const node = h("a", { href: target, title: target, target: "_blank", rel: "noopener noreferrer" }, children);
  // An address in the label would take the click.
  for (const inner of node.querySelectorAll("a")) inner.replaceWith(...inner.childNodes);
  return node;
}

// `match` is of the masked text, so its parts are read from `whole`.
function span(match, whole, depth) {
  const source = whole.slice(...match.indices[0]);
  const found = {};
  for (const [name, range] of Object.entries(match.indices.groups)) found[name] = range && whole.slice(...range);
  const inner = (text) => inline(text, depth + 1);
  const address = found.angled ?? found.bare;

  if (found.times) return source;
  if (found.target) return link(found.target, inner(found.label || found.target), source);
  if (address) return link(address, address, source);
  if (found.boldFirst) return h("em", {}, inner(found.boldFirst));
  if (found.nested) return h("strong", {}, inner(found.nested));
  if (found.struck) return h("del", {}, inner(found.struck));
  if (found.lineBreak) return h("br");

  const marks = (found.stars ?? found.bars).length;
  const children = inner(found.starred ?? found.barred);
  if (marks === 1) return h("em", {}, children);
  return h("strong", {}, marks === 2 ? children : h("em", {}, children));
}

// Returns nodes and strings.
export function inline(text, depth = 0) {
  if (depth > DEEPEST) return [text];
  const nodes = [];
  let at = 0;
  for (const match of mask(text).matchAll(SPAN)) {
    nodes.push(plain(text.slice(at, match.index)), span(match, text, depth));
    at = match.index + match[0].length;
  }
  return [...nodes, plain(text.slice(at))].flat();
}
