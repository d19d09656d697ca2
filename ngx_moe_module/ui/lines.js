// Measures Markdown's lines: their indentation, and how far a fence or a formula reaches.

import { awaitedCloser } from "./verbatim.js";

const TAB = 4;
const LONGEST_FORMULA = 60;

export const FENCE = /^[ \t]*(`{3,}(?![^`]*`)|~{3,})\s*(\S*)/;

export const widthOf = (text) => text.replaceAll("\t", " ".repeat(TAB)).length;
export const indentOf = (line) => widthOf(/^[ \t]*/.exec(line)[0]);

// Tabs beyond `width` stay tabs.
export function dedent(line, width) {
  let at = 0;
  while (width > 0 && (line[at] === " " || line[at] === "\t")) width -= line[at++] === " " ? 1 : TAB;
  return " ".repeat(Math.max(-width, 0)) + line.slice(at);
}

// Every line loses the same, so code that is indented less than its fence keeps its shape.
export function dedentCode(lines, most) {
  const width = lines.reduce((least, line) => (line.trim() ? Math.min(least, indentOf(line)) : least), most);
  return lines.map((line) => dedent(line, width));
}

export function runEnd(lines, at, belongs) {
  while (at < lines.length && belongs(lines[at], at)) at++;
  return at;
}

// The line that closes the fence opened at `at`. One that is not closed runs to the end, as while it streams.
export function fenceClose(lines, at, opener = lines[at]) {
  const [, mark, language] = FENCE.exec(opener);
  const deepest = indentOf(opener) + TAB;
  // Models put fences in a Markdown sample without lengthening the outer one.
  const nests = /^(markdown|md)$/i.test(language);
  let open = 1;
  return runEnd(lines, at + 1, (line) => {
    const [, found, label] = FENCE.exec(line) ?? [];
    if (!found?.startsWith(mark) || indentOf(line) >= deepest) return true;
    if (!label) open--;
    else if (nests) open++;
    return open > 0;
  });
}

// The line after this one, or after the display formula that it opens.
export function afterProse(lines, at) {
  const closer = awaitedCloser(lines[at]);
  if (!closer) return at + 1;
  const last = runEnd(lines, at + 1, (line, i) =>
    i < at + LONGEST_FORMULA && line.trim() && !FENCE.test(line) && !line.includes(closer));
  return (lines[last]?.includes(closer) ? last : at) + 1;
}
