// What Markdown's marks do not reach into: code spans, LaTeX and escapes. Each is bounded.

import { h } from "./dom.js";

const VERBATIM = new RegExp([
  /(?<!`)(?<ticks>`{1,8})(?!`)(?<code>[^]{1,1000}?)(?<!`)\k<ticks>(?!`)/,
  /\$\$[^`]{1,4000}?\$\$/,
  /\\\[(?:[^\\`]|\\[^[\]]){1,4000}\\\]/,
  /\\\((?:[^\\`]|\\[^()]){1,1000}\\\)/,
  // Tight, so that prices are not taken for it.
  /(?<![\w$])\$(?![\s)])(?:[^\\$`\n]|\\.){1,1000}(?<!\s)\$(?![\w$])/,
  /\\(?<escaped>[!-/:-@[-`{-~])/,
].map((part) => part.source).join("|"), "g");

// The text with those parts blanked, at the same offsets. Code stays backticks, which end a bare URL.
export const mask = (text) => text.replace(VERBATIM, (part) => (part[0] === "`" ? "`" : "\0").repeat(part.length));

// What would close the display formula that this line leaves open, if it leaves one.
export function awaitedCloser(line) {
  const rest = line.replace(VERBATIM, (part) => (part === "\\[" ? part : " "));
  return rest.includes("$$") ? "$$" : rest.includes("\\[") ? "\\]" : null;
}

// Text with no other marks, as nodes and strings.
export function plain(text) {
  const nodes = [];
  let at = 0;
  for (const { 0: source, index, groups: { code, escaped } } of text.matchAll(VERBATIM)) {
    nodes.push(text.slice(at, index), code ? h("code", {}, code.replace(/^ (.+) $/, "$1")) : escaped ?? source);
    at = index + source.length;
  }
  return [...nodes, text.slice(at)];
}
