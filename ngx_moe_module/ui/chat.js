// The chat view: the open chat and the composer.

import * as chats from "./chats.js";
import { $, say } from "./dom.js";
import { count } from "./format.js";
import { attachments, sees, setAttachments } from "./images.js";
import { messageView } from "./message.js";
import { onServer, poll, server } from "./monitor.js";
import { answer } from "./reply.js";
import { drawShelf } from "./shelf.js";

const TITLE_LENGTH = 60;
const views = new WeakMap();

let chat = chats.create();
let opening = 0;
let drawing = false;
let pause = 0;
// During an Edit: its chat, and what the composer held before.
let editing = null;

function draw() {
  const scroller = $("scroller");
  const following = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
  const live = chats.running.has(chat);
  if (editing?.chat !== chat) editing = null;
  const nodes = (editing ? chat.messages.slice(0, -2) : chat.messages).map((message) => {
    if (!views.has(message)) views.set(message, messageView(message, { Retry: retry, Edit: edit }));
    const last = message === chat.messages.at(-1);
    views.get(message).update(live && last, last);
    return views.get(message).node;
  });
  const shown = $("messages").children;
  if (nodes.length !== shown.length || nodes.some((node, i) => node !== shown[i])) {
    $("messages").replaceChildren(...nodes);
  }
  $("welcome").hidden = nodes.length > 0;
  if (document.activeElement === $(live ? "send" : "stop")) focusDraft();
  $("cancel").hidden = !editing;
  $("send").hidden = live;
  $("stop").hidden = !live;
  if (following) scroller.scrollTop = scroller.scrollHeight;
}

// A long reply is drawn less often, so that typing and Stop stay quick.
function drawSoon() {
  if (drawing) return;
  drawing = true;
  setTimeout(() => {
    const start = performance.now();
    drawing = false;
    draw();
    pause = 4 * (performance.now() - start);
  }, Math.max(pause, 30));
}

function drawEnd() {
  draw();
  $("scroller").scrollTop = $("scroller").scrollHeight;
}

// On a phone it would cover half of the reply with a keyboard.
const hasKeyboard = () => !matchMedia("(pointer: coarse)").matches;
const focusDraft = () => hasKeyboard() && $("draft").focus();

function setDraft(text) {
  $("draft").value = text;
  fitDraft();
}

function fitDraft() {
  $("draft").style.height = "auto";
  $("draft").style.height = `${$("draft").scrollHeight}px`;
}

function refuse(reason) {
  say($("composer-error"), reason);
  return Boolean(reason);
}

function lacksModel() {
  if (!server.model) poll();
  return refuse(server.model ? "" : "There is no model to send this to yet.");
}

async function ask(replaces) {
  const asked = chat;
  const pending = answer(chat, server.model.id, drawSoon, replaces);
  say($("announcer"), "");
  drawEnd();
  const reply = await pending;
  say($("announcer"), reply.error ?? reply.content);
  if (chat === asked && !chat.messages.includes(reply) && reply.finish !== "stopped") {
    refuse(`The earlier reply is kept. ${reply.error ?? "The new one had no answer."}`);
  }
}

function send(event) {
  event.preventDefault();
  const content = $("draft").value;
  const images = attachments();
  if (chats.running.has(chat) || (!content.trim() && !images.length) || lacksModel()) return;
  if (refuse(images.length && !sees() ? `${server.model.id} does not read images.` : "")) return;

  chat.title ||= [...content.trim().replace(/\s+/g, " ")].slice(0, TITLE_LENGTH).join("") || "Image";
  if (editing) chat.messages.splice(-2);
  editing = null;
  chat.messages.push({ role: "user", content, images });
  setDraft("");
  setAttachments([]);
  ask();
}

function retry() {
  if (chats.running.has(chat) || lacksModel()) return;
  focusDraft();
  ask(chat.messages.pop());
}

// The last exchange is only hidden until the new one is sent.
function edit() {
  const [question] = chat.messages.slice(-2);
  editing = { chat, draft: $("draft").value, images: attachments() };
  setDraft([question.content, $("draft").value].filter(Boolean).join("\n"));
  setAttachments([...(question.images ?? []), ...attachments()]);
  draw();
  $("draft").focus();
}

function cancelEdit() {
  setDraft(editing.draft);
  setAttachments(editing.images);
  editing = null;
  drawEnd();
  focusDraft();
}

function showAddress() {
  const address = chat.messages.length ? `#chat/${chat.id}` : "#chat";
  $("to-chat").href = address;
  if (!$("chat-view").hidden) history.replaceState(null, "", address);
  drawShelf(chat.id);
}

// After any write, of this tab or another.
async function refresh() {
  if (opening) return;
  const { id, revision } = chat;
  const stored = revision && !chats.isHeld(chat) ? await chats.find(id) : chat;
  if (opening || chat.id !== id || chat.revision !== revision) return;
  if (chat.deleted || (!chats.isHeld(chat) && stored?.revision !== revision)) {
    chat = (!chat.deleted && stored) || chats.create();
    draw();
  }
  showAddress();
}

// Without an id, or with an unknown one, it starts a new chat.
export async function openChat(id) {
  if (id !== chat.id) {
    const turn = (opening = Symbol());
    const found = id && (await chats.find(id));
    if (turn !== opening) return;
    opening = 0;
    chat = found || chats.create();
  }
  drawEnd();
  showAddress();
  if (!$("key-dialog").open) focusDraft();
}

export function startChat() {
  const stop = () => chats.running.get(chat)?.abort();
  chats.onChats(refresh);
  onServer(() => {
    const { model } = server;
    say($("welcome-model"), model ? `${model.id} · ${count(model.plan.context)} tokens of context` : "");
  });
  $("new-chat").onclick = () => openChat();
  $("composer").onsubmit = send;
  $("stop").onclick = stop;
  $("cancel").onclick = cancelEdit;
  $("talk").onkeydown = ({ key, isComposing }) => {
    if (key === "Escape" && !isComposing) (editing ? cancelEdit : stop)();
  };
  $("draft").oninput = fitDraft;
  $("draft").onkeydown = (event) => {
    // Safari ends a composition before its Enter arrives, and marks that only by the code.
    const composing = event.isComposing || event.keyCode === 229;
    if (event.key === "Enter" && !event.shiftKey && !composing && hasKeyboard()) send(event);
  };
}
