// The status view's pictures: plots over time, bars and tables of figures.

import { h, svg } from "./dom.js";
import { duration, rate } from "./format.js";
import { WINDOW_SECONDS } from "./monitor.js";

const swatch = (colour, text) => h("li", {}, h("i", { class: `c${colour}` }), text);

export const legend = (items) => h("ul", { class: "legend" }, items.map((item) => swatch(...item)));

export const ends = (left, right) => h("div", { class: "ends" }, left, h("span", { class: "muted" }, right));

export const timeAxis = () => ends(h("span", { class: "muted" }, `${duration(WINDOW_SECONDS)} ago`), "now");

export const facts = (pairs) =>
  h("dl", { class: "facts" }, pairs.map(([name, value]) =>
    h("div", {}, h("dt", { class: "muted" }, name), h("dd", {}, value))));

// `parts` are pairs of a colour and a share of the whole.
export function bar(label, parts) {
  return h("div", { class: "bar", role: "img", "aria-label": label }, parts.map(([colour, share]) => {
    const part = h("span", { class: `c${colour}` });
    part.style.width = `${(100 * Math.min(share, 1)).toFixed(2)}%`;
    return part;
  }));
}

function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 5, 10].find((step) => step * power >= value);
}

// `runs` are unbroken series of [seconds ago, value], oldest first.
export function plot(name, unit, colour, runs) {
  const values = runs.flat().map(([, value]) => value);
  const top = roundUp(Math.max(1, ...values));
  const x = (age) => (100 * (1 - age / WINDOW_SECONDS)).toFixed(2);
  const paths = runs.map((run) => {
    const line = run.map(([age, value]) => `${x(age)},${(100 * (1 - value / top)).toFixed(2)}`).join(" ");
    return [
      svg("path", { class: "area", d: `M${x(run[0][0])},100 ${line} V100z` }),
      svg("path", { class: "line", d: `M${line} h0` }),
    ];
  });
  const label = `${name}: ${values.length ? rate(values.at(-1)) : "–"} ${unit}`.trim();
  return h("div", { class: "plot" },
    ends(legend([[colour, label]]), `0 to ${rate(top)}`),
    svg("svg", { class: `c${colour}`, viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": label },
      svg("path", { class: "grid", d: "M0,0H100M0,50H100M0,100H100" }), paths));
}
