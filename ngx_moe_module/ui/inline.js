// Markdown inside a paragraph. Every span is bounded, so no text makes the search quadratic.

import { h } from "./dom.js";

const DEEPEST = 6;

const SPAN = new RegExp([
  /\\(?<escaped>[!-/:-@[-`{-~])/,
  /(?<!`)(?<ticks>`{1,8})(?!`)(?<code>[^]{1,1000}?)(?<!`)\k<ticks>(?!`)/,
  /!?\[(?<label>[^[\]]{0,500})\]\((?<target>(?:[^\s()]|\([^\s()]{0,200}\)){1,2000})(?: "[^"]{0,200}")?\)/,
  /<(?<angled>https?:\/\/[^\s<>]{1,2000})>/,
  /(?<bare>\bhttps?:\/\/(?:[^\s<>()`]|\([^\s()]{0,200}\)){1,2000}(?<![.,;:!?'"*_\]]))/,
  /(?<stars>\*{1,3})(?![\s*])(?<starred>[^]{1,1000}?)(?<![\s*\\])\k<stars>(?!\*)/,
  /\*\*(?![\s*])(?<nested>[^]{1,1000}?[^\s*]\*)\*\*/,
  /(?<!\w)(?<bars>_{1,3})(?![\s_])(?<barred>[^]{1,1000}?)(?<![\s_])\k<bars>(?!\w)/,
  /~~(?<struck>\S[^]{0,1000}?)~~/,
  /(?<lineBreak><br ?\/?>)/,
].map((part) => part.source).join("|"), "g");

// An image becomes a link too: fetching it would tell its host what the model put in the address.
function link(target, children, source) {
  if (!/^(https?:\/\/|mailto:)/i.test(target)) return source;
  return h("a", { href: target, title: target, target: "_blank", rel: "noopener noreferrer" }, children);
}

function span(match, depth) {
  const found = match.groups;
  const inner = (text) => inline(text, depth + 1);
  const address = found.angled ?? found.bare;

  if (found.escaped) return found.escaped;
  if (found.code) return h("code", {}, found.code.replace(/^ (.+) $/, "$1"));
  if (found.target) return link(found.target, inner(found.label || found.target), match[0]);
  if (address) return link(address, address, match[0]);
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
  for (const match of text.matchAll(SPAN)) {
    nodes.push(text.slice(at, match.index), span(match, depth));
    at = match.index + match[0].length;
  }
  return [...nodes, text.slice(at)];
}
