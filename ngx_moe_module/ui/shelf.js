// The list of chats, with export and import.

import * as chats from "./chats.js";
import { $, h, patch } from "./dom.js";

let latest = 0;

const note = (text) => ($("shelf-note").textContent = text);

function entry({ id, title }, current) {
  const onclick = async () => {
    if (!confirm(`Delete "${title}"?`)) return;
    const failure = await chats.remove(id);
    note(failure ? `"${title}" was not deleted from storage: ${chats.causeOf(failure)}.` : "Chat deleted.");
    $("new-chat").focus();
  };
  return h("li", {},
    h("a", { href: `#chat/${id}`, title, "aria-current": id === current ? "true" : null }, title),
    h("button", { class: "quiet", "aria-label": `Delete ${title}`, onclick }, "×"));
}

export async function drawShelf(current) {
  const turn = ++latest;
  const entries = await chats.entries();
  if (turn === latest) patch($("chats"), entries.map((chat) => entry(chat, current)));
}

function setOpen(open) {
  $("shelf").classList.toggle("open", open);
  $("shelf-toggle").setAttribute("aria-expanded", open);
}

// A partial file is still offered, since it is the only way out for chats that storage refused.
async function exportFile() {
  try {
    const { file, count, failure } = await chats.exportAll();
    const href = URL.createObjectURL(file);
    h("a", { href, download: `ngx_moe-chats${failure ? "-partial" : ""}.json` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60000);
    note(failure
      ? `The export is partial, as storage could not be read: ${chats.causeOf(failure)}. Chats in it: ${count}.`
      : `Chats exported: ${count}.`);
  } catch (error) {
    note(`Nothing was exported: ${chats.causeOf(error)}.`);
  }
}

async function importFile({ target }) {
  const [file] = target.files;
  if (!file) return;
  await file.text().then(chats.importAll).then(
    (added) => note(`Chats imported: ${added}.`),
    (error) => note(`${file.name} was not imported: ${error.message}.`));
  target.value = "";
}

export function startShelf() {
  $("shelf-toggle").onclick = () => setOpen(!$("shelf").classList.contains("open"));
  $("shelf").onclick = ({ target }) => target.closest("#chats a, #new-chat") && setOpen(false);
  $("talk").onclick = () => setOpen(false);
  addEventListener("keydown", ({ key }) => key === "Escape" && setOpen(false));
  $("export").onclick = exportFile;
  $("import").onclick = () => $("import-file").click();
  $("import-file").onchange = importFile;
}
