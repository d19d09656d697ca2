// The caller's own usage against its limits.

import { h } from "./dom.js";
import { count, duration, percent } from "./format.js";
import { bar, ends, facts } from "./plot.js";

function gauge(name, used, limit, remark) {
  const amount = `${count(used)} of ${count(limit)} used${remark}`;
  return h("div", { class: "gauge" },
    ends(h("span", {}, name), amount), bar(`${name}: ${amount}`, [[used < limit ? 0 : 3, used / limit]]));
}

function bucket(name, state) {
  if (!state) return null;
  const { limit, remaining, period_seconds: period, reset_seconds: reset } = state;
  const remark = reset > 0 ? `, refilled in ${duration(Math.ceil(reset))}` : "";
  return gauge(`${name} in ${duration(period)}`, limit - remaining, limit, remark);
}

export function usage({ key, usage: used, limits }) {
  const gauges = [
    bucket("Requests", limits.requests),
    bucket("Tokens", limits.tokens),
    limits.concurrent && gauge("Requests at once", used.active, limits.concurrent, ""),
  ].filter(Boolean);
  const who = key === null ? "No key is needed, so the totals are of all callers without one." : `Key: ${key}.`;
  return [
    h("p", { class: "muted" }, who, !gauges.length && " No limits apply."),
    ...gauges,
    facts([
      ["Requests", count(used.requests)],
      ["Refused", count(used.refusals)],
      ["Delayed now", count(used.delayed)],
      ["Prompt tokens", count(used.prompt_tokens)],
      ["From the cache", percent(used.cached_tokens, used.prompt_tokens)],
      ["Generated tokens", count(used.completion_tokens)],
    ]),
  ];
}
