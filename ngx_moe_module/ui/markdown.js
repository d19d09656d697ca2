// Markdown's blocks, as elements. HTML in the text stays text.
// A reader takes the lines from `at` on, and returns an element and where it stopped, or nothing.

import { codeBlock, h } from "./dom.js";
import { inline } from "./inline.js";

const DEEPEST = 12;
const MOST_COLUMNS = 64;

const FENCE = /^( *)(`{3,}(?!.*`)|~{3,})\s*(\S*)/;
const HEADING = /^ {0,3}(#{1,6}) +(.*)/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( *)(?:[-*+]|(\d{1,9})[.)]) {1,4}/;

const indentOf = (line) => line.search(/[^ ]|$/);
const dedent = (line, width) => line.slice(Math.min(indentOf(line), width));

function runEnd(lines, at, belongs) {
  while (at < lines.length && belongs(lines[at], at)) at++;
  return at;
}

// One that is not closed runs to the end, as it does while it streams.
function fence(lines, at) {
  const [, indent, mark, language] = FENCE.exec(lines[at]) ?? [];
  if (!mark) return null;
  const closes = (line) =>
    indentOf(line) < indent.length + 4 && line.trim().startsWith(mark) && /^(`+|~+)$/.test(line.trim());
  const end = runEnd(lines, at + 1, (line) => !closes(line));
  const body = lines.slice(at + 1, end).map((line) => dedent(line, indent.length));
  return [codeBlock(language, body.join("\n")), end + 1];
}

function heading(lines, at) {
  const [, marks, text] = HEADING.exec(lines[at]) ?? [];
  return marks && [h(`h${Math.min(marks.length + 1, 6)}`, {}, inline(text)), at + 1];
}

const rule = (lines, at) => RULE.test(lines[at]) && [h("hr"), at + 1];

function quote(lines, at, depth) {
  const end = runEnd(lines, at, (line) => QUOTE.test(line));
  const body = lines.slice(at, end).map((line) => line.replace(QUOTE, ""));
  return end > at && [h("blockquote", {}, blocks(body, depth + 1)), end];
}

function list(lines, at, depth) {
  const first = ITEM.exec(lines[at]);
  if (!first) return null;
  const node = first[2] ? h("ol", { start: Number(first[2]) }) : h("ul");
  for (let item = first; item && !item[2] === !first[2]; item = ITEM.exec(lines[at] ?? "")) {
    // Models often indent by less than the marker's width.
    const end = runEnd(lines, at + 1, (line) => !line.trim() || indentOf(line) > item[1].length + 1);
    const rest = lines.slice(at + 1, end).map((line) => dedent(line, item[0].length));
    const lead = lines[at].slice(item[0].length).replace(/^\[ \] /, "☐ ").replace(/^\[x\] /i, "☑ ");
    node.append(h("li", {}, blocks([lead, ...rest], depth + 1)));
    at = end;
  }
  return [node, at];
}

const cellsOf = (line) =>
  line.trim().replace(/^\||(?<!\\)\|$/g, "").split(/(?<!\\)\|/).map((cell) => cell.trim().replaceAll("\\|", "|"));

function startsTable(lines, at) {
  if (!lines[at].includes("|") || !lines[at + 1]?.includes("|")) return false;
  const rules = cellsOf(lines[at + 1]);
  return rules.length <= MOST_COLUMNS && rules.every((cell) => /^:?-+:?$/.test(cell));
}

function table(lines, at) {
  if (!startsTable(lines, at)) return null;
  const sides = cellsOf(lines[at + 1]).map((cell) =>
    !cell.endsWith(":") ? null : cell.startsWith(":") ? "center" : "right");
  const row = (tag, line) =>
    h("tr", {}, cellsOf(line).map((cell, i) => h(tag, { class: sides[i] }, inline(cell))));
  const end = runEnd(lines, at + 2, (line) => line.includes("|"));
  const body = h("tbody", {}, lines.slice(at + 2, end).map((line) => row("td", line)));
  return [h("div", { class: "table" }, h("table", {}, h("thead", {}, row("th", lines[at])), body)), end];
}

function paragraph(lines, at) {
  const goesOn = (line, i) =>
    line.trim() && ![FENCE, HEADING, RULE, QUOTE, ITEM].some((start) => start.test(line)) && !startsTable(lines, i);
  const end = runEnd(lines, at + 1, goesOn);
  return [h("p", {}, inline(lines.slice(at, end).join("\n"))), end];
}

function blocks(lines, depth) {
  if (depth > DEEPEST) return [h("p", {}, lines.join("\n"))];
  const nodes = [];
  for (let at = 0; (at = runEnd(lines, at, (line) => !line.trim())) < lines.length; ) {
    let read;
    for (const reader of [fence, heading, rule, quote, list, table, paragraph]) {
      read ||= reader(lines, at, depth);
    }
    nodes.push(read[0]);
    at = read[1];
  }
  return nodes;
}

export const markdown = (text) => blocks(text.split(/\r?\n/), 0);
