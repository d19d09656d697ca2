// The memory plan: a bar for each GPU, against the card's size, and one for RAM.

import { h } from "./dom.js";
import { bytes, count } from "./format.js";
import { bar, ends, facts, legend } from "./plot.js";

const OTHER = 5;

// `parts` are [colour, name, bytes]; what they leave of `used` is shown as the rest.
function device(name, used, size, parts) {
  const rest = used - parts.reduce((sum, part) => sum + part[2], 0);
  const shown = [...parts, [OTHER, "Other", rest]].filter((part) => part[2] > 0);
  const amount = size > used ? `${bytes(used)} of ${bytes(size)}` : bytes(used);
  return h("div", { class: "gauge" },
    ends(h("strong", {}, name), amount),
    bar(`${name}: ${amount}`, shown.map(([colour, , n]) => [colour, n / size])),
    legend(shown.map(([colour, label, n]) => [colour, `${label} ${bytes(n)}`])));
}

const card = (gpu) =>
  device(`GPU ${gpu.id}: ${gpu.name}`, gpu.bytes, gpu.total_bytes, [
    [0, "Dense weights", gpu.dense_bytes],
    [1, "Experts", gpu.expert_bytes],
    [2, "Expert cache", gpu.expert_cache_bytes],
    [3, "KV cache", gpu.kv_bytes],
    [4, "States", gpu.state_bytes],
  ]);

export function memory({ plan, load }) {
  const kvOnCards = plan.gpus.reduce((sum, gpu) => sum + gpu.kv_bytes, 0);
  return [
    ...plan.gpus.map(card),
    device("RAM", plan.ram_bytes, plan.ram_bytes, [
      [0, "Weights", plan.ram_weight_bytes],
      [3, "KV cache", Math.max(load.kv_cache_bytes - kvOnCards, 0)],
      [2, "Saved prompts", plan.cache_bytes],
    ]),
    plan.reason && h("p", { class: "muted" }, `Not on ${plan.gpus.length ? "every" : "a"} GPU: ${plan.reason}`),
    facts([
      ["Context", `${count(plan.context)} tokens`],
      ["KV type", plan.kv_cache],
      ["Parallel", count(plan.parallel)],
      ["Layers on a GPU", `${plan.gpu_layers} of ${plan.layers}`],
      ["Experts in RAM", plan.cpu_expert_layers ? `${plan.cpu_expert_layers} of ${plan.layers} layers` : "none"],
      ["Speculation", plan.speculate],
    ]),
  ];
}
