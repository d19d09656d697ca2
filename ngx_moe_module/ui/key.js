// The caller's key. It lasts as long as the tab, unless the user asks for more.

import { API } from "./config.js";
import { $, recall, remember } from "./dom.js";

// Two APIs of one origin may have different keys.
const NAME = `key:${API}`;

let secret = recall("sessionStorage", NAME) ?? recall("localStorage", NAME) ?? "";

export const currentKey = () => secret;

export function askForKey(reason) {
  $("key-reason").textContent = reason;
  if ($("key-dialog").open) return;
  $("key").value = secret;
  $("key-remember").checked = recall("localStorage", NAME) !== null;
  $("key-dialog").showModal();
}

export function startKey(changed) {
  const use = (value, lasting) => {
    secret = value;
    remember("sessionStorage", NAME, lasting ? "" : value);
    remember("localStorage", NAME, lasting ? value : "");
    $("key-dialog").close();
    changed();
  };
  $("key-open").onclick = () => askForKey("It is sent only to this server.");
  $("key-cancel").onclick = () => $("key-dialog").close();
  $("key-forget").onclick = () => use("", false);
  $("key-form").onsubmit = (event) => {
    event.preventDefault();
    const value = $("key").value.trim();
    if (/^[!-~]*$/.test(value)) use(value, $("key-remember").checked);
    else askForKey("A key has only printable ASCII characters, and no spaces.");
  };
}
