// The status view, for the chosen model.

import { CLIENTS, settings } from "./clients.js";
import { $, h, patch } from "./dom.js";
import { bytes, count, percent } from "./format.js";
import { memory } from "./memory.js";
import { onServer, server } from "./monitor.js";
import { plot, timeAxis } from "./plot.js";
import { usage } from "./usage.js";

const SHORTEST_SECONDS = 0.5;
const LONGEST_SECONDS = 5;

const STATES = { ok: "Ready", loading: "Loading", waiting: "Waiting", restarting: "Restarting", failed: "Failed" };

// The unbroken runs of measure(model, the model a sample earlier, seconds between them).
function series(measure) {
  const now = server.samples.at(-1).time;
  const runs = [[]];
  let before;
  for (const { time, models } of server.samples) {
    const model = models.find(({ id }) => id === server.model.id);
    const seconds = time - before?.time;
    if (seconds < SHORTEST_SECONDS) continue;
    // A pause in polling is a gap, and so is a restart, which takes counters back.
    const value = model && before?.model && seconds < LONGEST_SECONDS ? measure(model, before.model, seconds) : -1;
    if (value >= 0) runs.at(-1).push([now - time, value]);
    else runs.push([]);
    before = { time, model };
  }
  return runs.filter((run) => run.length);
}

const growth = (name) => series((model, before, seconds) => (model.totals[name] - before.totals[name]) / seconds);
const level = (name) => series((model) => model.load[name]);

const tile = (name, value, remark) =>
  h("div", { class: "card" }, h("p", { class: "muted" }, name), h("strong", {}, value), h("p", { class: "muted" }, remark));

function tiles({ status, percent: loaded, load, totals, cache, plan }) {
  return [
    tile("Engine", status === "loading" ? `Loading ${loaded}%` : STATES[status],
      `${plan.architecture}, ngx_moe ${server.status.version}`),
    tile("Cache hit rate", percent(totals.cached_tokens, totals.prompt_tokens),
      `${count(totals.cached_tokens)} of ${count(totals.prompt_tokens)} prompt tokens`),
    tile("Context in use", percent(load.kv_cache_used_tokens, load.kv_cache_tokens),
      `${count(load.kv_cache_used_tokens)} of ${count(load.kv_cache_tokens)} tokens`),
    tile("Saved prompts", bytes(cache.ram_bytes),
      `of ${bytes(plan.cache_bytes)}${cache.disk_bytes ? `, and ${bytes(cache.disk_bytes)} on disk` : ""}`),
  ];
}

export function drawStatus() {
  const { model, status } = server;
  $("panels").hidden = !model;
  if (!model || $("status-view").hidden) return;

  patch($("tiles"), tiles(model));
  patch($("throughput"), [
    plot("Generated", "tokens/s", 0, growth("completion_tokens")),
    plot("Prompts read", "tokens/s", 1, growth("prefill_tokens")),
    timeAxis(),
  ]);
  patch($("queue"), [
    plot("Requests running", "", 4, level("running")),
    plot("Requests waiting", "", 3, level("waiting")),
    timeAxis(),
  ]);
  patch($("memory"), memory(model));
  patch($("usage"), usage(status));
  patch($("client-settings"), settings($("client").value, model, status.key !== null));
}

export function startStatus() {
  $("client").append(...Object.keys(CLIENTS).map((name) => h("option", {}, name)));
  $("client").onchange = drawStatus;
  onServer(drawStatus);
}
