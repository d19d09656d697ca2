// Light, dark, or as the system has it.

import { $, recall, remember } from "./dom.js";

export function startTheme() {
  const choice = $("theme");
  choice.value = recall("localStorage", "theme");
  choice.value ||= "auto";
  document.documentElement.dataset.theme = choice.value;
  choice.onchange = () => {
    document.documentElement.dataset.theme = choice.value;
    remember("localStorage", "theme", choice.value);
  };
}
