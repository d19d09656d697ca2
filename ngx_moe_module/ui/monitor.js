// Polls /status, and owns what follows from it: the chosen model and the notice about the server.
// Each poll is a line in the access log, so an idle chat and a hidden tab make none.

import { getStatus } from "./api.js";
import { $, h, patch, recall, remember } from "./dom.js";
import { askForKey, currentKey } from "./key.js";

export const WINDOW_SECONDS = 120;

// `samples` are earlier answers, each with its time in seconds.
export const server = { status: null, model: null, samples: [] };

const listeners = [];
const reasons = new Set();
let chosen = recall("localStorage", "model");
let timer;
let latest = 0;
let denied = false;

export const onServer = (listener) => listeners.push(listener);

// Polling goes on for as long as some reason is wanted.
export function watch(reason, wanted) {
  if (wanted === reasons.has(reason)) return;
  if (wanted) reasons.add(reason);
  else reasons.delete(reason);
  poll();
}

function notice(...nodes) {
  patch($("server-notice"), nodes);
  $("server-notice").hidden = !nodes.length;
}

function showState(model) {
  if (!model) return notice(h("span", {}, "This key may use no model here."));
  if (model.status === "ok") return notice();
  if (model.status === "loading") {
    return notice(h("span", {}, `Loading ${model.id}: ${model.percent}%`),
      h("progress", { max: 100, value: model.percent, "aria-label": "Loading" }));
  }
  const state = model.status === "failed" ? "has failed" : `is ${model.status}`;
  notice(h("span", {}, `${model.id} ${state}: ${model.cause}`));
}

function publish() {
  const models = server.status?.models ?? [];
  server.model = models.find(({ id }) => id === chosen) ?? models[0] ?? null;
  patch($("model"), models.map(({ id }) => h("option", { value: id }, id)));
  $("model").hidden = !models.length;
  if (server.model && $("model").value !== server.model.id) $("model").value = server.model.id;
  if (server.status) showState(server.model);
  for (const listener of listeners) listener();
}

function refused() {
  const reason = currentKey() ? "The server does not know this key." : "This server needs a key.";
  server.status = null;
  publish();
  notice(h("span", {}, reason));
  askForKey(reason);
}

export async function poll() {
  const turn = ++latest;
  clearTimeout(timer);
  const answer = await getStatus().catch((error) => error);
  if (turn !== latest) return;

  // Asking again would only fill the error log.
  denied = answer.status === 401;
  if (denied) return refused();

  const failed = answer instanceof Error;
  if (failed) {
    notice(h("span", {}, `No status: ${answer.message}`));
  } else {
    const time = performance.now() / 1000;
    server.samples = server.samples.filter((sample) => time - sample.time <= WINDOW_SECONDS);
    server.samples.push({ time, models: answer.models });
    server.status = answer;
    publish();
  }
  const unsettled = failed || answer.models.some((model) => model.status !== "ok");
  if (!document.hidden && (unsettled || reasons.size)) timer = setTimeout(poll, failed ? 3000 : 1000);
}

export function startMonitor() {
  $("model").onchange = () => {
    chosen = $("model").value;
    remember("localStorage", "model", chosen);
    publish();
  };
  document.addEventListener("visibilitychange", () => document.hidden || denied || poll());
  poll();
}
