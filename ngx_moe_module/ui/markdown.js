// Markdown's blocks, as elements. HTML in the text stays text.
// A reader takes the lines from `at` on, and returns an element and where it stopped, or nothing.

import { codeBlock, h } from "./dom.js";
import { inline } from "./inline.js";
import { FENCE, afterProse, dedent, dedentCode, fenceClose, indentOf, runEnd, widthOf } from "./lines.js";
import { mask } from "./verbatim.js";

const DEEPEST = 12;
const MOST_COLUMNS = 64;

const HEADING = /^ {0,3}(#{1,6}) +(.*)/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^[ \t]*(?:[-*+]|(\d{1,9})[.)])(?: {1,4}|\t)/;

function fence(lines, at) {
  const [, mark, language] = FENCE.exec(lines[at]) ?? [];
  if (!mark) return null;
  const end = fenceClose(lines, at);
  return [codeBlock(language, dedentCode(lines.slice(at + 1, end), indentOf(lines[at])).join("\n")), end + 1];
}

function indentedCode(lines, at) {
  if (indentOf(lines[at]) < 4) return null;
  const end = runEnd(lines, at, (line) => !line.trim() || indentOf(line) >= 4);
  return [codeBlock("", dedentCode(lines.slice(at, end), 4).join("\n").trimEnd()), end];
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

// An item's lines without their indentation, and where it ends.
function itemBody(lines, at, marker) {
  const width = widthOf(marker);
  // Models often indent by less than the marker's width.
  const least = indentOf(marker) + 2;
  const lead = lines[at].slice(marker.length).replace(/^\[ \] /, "☐ ").replace(/^\[x\] /i, "☑ ");
  const parts = [];
  let inProse = false;
  for (let line = " ".repeat(width) + lead; at < lines.length; line = lines[at]) {
    // A fence may open on an inner item's first line.
    const opener = line.replace(ITEM, (inner) => " ".repeat(widthOf(inner)));
    let end = at + 1;
    if (line.trim() && indentOf(line) < least) {
      if (!inProse || !isProse(lines, at)) break;
      end = afterProse(lines, at);
      parts.push(lines.slice(at, end));
    } else if (FENCE.test(opener)) {
      // The code is the item's however it is indented.
      const close = fenceClose(lines, at, opener);
      end = close + 1;
      parts.push(dedent(line, width), dedentCode(lines.slice(at + 1, close), width));
      if (close < lines.length) parts.push(dedent(lines[close], width));
      inProse = false;
    } else {
      parts.push(dedent(line, width));
      inProse = Boolean(line.trim());
    }
    at = end;
  }
  return [parts.flat(), at];
}

function list(lines, at, depth) {
  const first = ITEM.exec(lines[at]);
  if (!first) return null;
  const node = first[1] ? h("ol", { start: Number(first[1]) }) : h("ul");
  const itemOf = (line = "") => !RULE.test(line) && ITEM.exec(line);
  for (let item = first; item && !item[1] === !first[1]; item = itemOf(lines[at])) {
    const [body, end] = itemBody(lines, at, item[0]);
    node.append(h("li", {}, blocks(body, depth + 1)));
    at = end;
  }
  return [node, at];
}

// Bars in code or LaTeX are spared only in a row with too many cells: two cells' stray marks may look like a span.
function cellsOf(line, columns = Infinity) {
  const text = line.trim().replace(/^\||(?<!\\)\|$/g, "");
  let cells = text.split(/(?<!\\)\|/);
  if (cells.length > columns) {
    let at = 0;
    cells = mask(text).split("|").map(({ length }) => text.slice(at, (at += length + 1) - 1));
  }
  return cells.map((cell) => cell.trim().replaceAll("\\|", "|"));
}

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
    h("tr", {}, cellsOf(line, sides.length).map((cell, i) => h(tag, { class: sides[i] }, inline(cell))));
  const end = runEnd(lines, at + 2, (line) => line.includes("|"));
  const body = h("tbody", {}, lines.slice(at + 2, end).map((line) => row("td", line)));
  return [h("div", { class: "table" }, h("table", {}, h("thead", {}, row("th", lines[at])), body)), end];
}

const isProse = (lines, at) =>
  lines[at].trim() && ![FENCE, HEADING, RULE, QUOTE, ITEM].some((start) => start.test(lines[at]))
  && !startsTable(lines, at);

function paragraph(lines, at) {
  let end = afterProse(lines, at);
  while (end < lines.length && isProse(lines, end)) end = afterProse(lines, end);
  return [h("p", {}, inline(lines.slice(at, end).join("\n"))), end];
}

function blocks(lines, depth) {
  if (depth > DEEPEST) return [h("p", {}, lines.join("\n"))];
  const nodes = [];
  for (let at = 0; (at = runEnd(lines, at, (line) => !line.trim())) < lines.length; ) {
    let read;
    for (const reader of [fence, heading, rule, quote, list, table, indentedCode, paragraph]) {
      read ||= reader(lines, at, depth);
    }
    nodes.push(read[0]);
    at = read[1];
  }
  return nodes;
}

export const markdown = (text) => blocks(text.split(/\r?\n/), 0);
