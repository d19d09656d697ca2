// Starts the parts, and shows the view that the address names: #status, #chat or #chat/ID.

import { openChat, startChat } from "./chat.js";
import { $ } from "./dom.js";
import { startImages } from "./images.js";
import { startKey } from "./key.js";
import { poll, startMonitor, watch } from "./monitor.js";
import { startShelf } from "./shelf.js";
import { drawStatus, startStatus } from "./status.js";
import { startTheme } from "./theme.js";

function route() {
  const [name, id] = location.hash.slice(1).split("/");
  const status = name === "status";
  $("chat-view").hidden = $("shelf-toggle").hidden = status;
  $("status-view").hidden = !status;
  $(status ? "to-status" : "to-chat").setAttribute("aria-current", "page");
  $(status ? "to-chat" : "to-status").removeAttribute("aria-current");
  watch("status", status);
  if (status) {
    drawStatus();
    $("status-view").focus();
  } else {
    openChat(id);
  }
}

startTheme();
startKey(poll);
startImages();
startShelf();
startChat();
startStatus();
startMonitor();
addEventListener("hashchange", route);
route();
