// This tab's chats: those in the history, and those that it holds because they are not there yet.

import { $, say } from "./dom.js";
import * as history from "./history.js";

const unsaved = new Set();
const listeners = [];
let writes = Promise.resolve();
let askedToPersist = false;

// The AbortController of each chat whose reply is under way.
export const running = new Map();

export const onChats = (listener) => listeners.push(listener);
export const isHeld = (chat) => unsaved.has(chat) || running.has(chat);
export const create = () => ({ id: history.newId(), revision: null, title: "", updated: 0, messages: [] });

const held = () => [...new Set([...unsaved, ...running.keys()])].filter((chat) => !chat.deleted);
const changed = () => listeners.forEach((listener) => listener());

const CAUSES = {
  QuotaExceededError: "the browser's storage is full. Delete old chats to make room",
  VersionError: "a later release of this page has upgraded it",
};

export const causeOf = (error) => CAUSES[error.name] ?? error.message;

function complain(error) {
  say($("storage-notice"), `The history is not being saved: ${causeOf(error)}. `
    + "New messages last while this tab is open, and Export includes them.");
}

export async function entries(failed = complain) {
  const stored = (await history.list().catch(failed)) ?? [];
  const byId = new Map([...stored, ...held()].map((chat) => [chat.id, chat]));
  return [...byId.values()].sort((a, b) => b.updated - a.updated);
}

export const find = async (id, failed = complain) =>
  held().find((chat) => chat.id === id) ?? history.load(id).catch(failed);

async function flush() {
  let failure;
  for (const chat of [...unsaved]) {
    const edits = chat.edits;
    try {
      if (!chat.deleted) Object.assign(chat, await history.store(chat));
      if (chat.edits === edits) unsaved.delete(chat);
    } catch (error) {
      failure = error;
    }
  }
  if (failure) complain(failure);
  else say($("storage-notice"), "");
  changed();
}

// One at a time, since each write needs the revision that the last one left.
const queue = (work) => (writes = writes.then(work).catch(complain).then(flush));

export function save(chat) {
  // Or the browser may evict the history. Once, as some ask the user; plain HTTP has no such call.
  if (!askedToPersist) navigator.storage?.persist?.().catch(() => {});
  askedToPersist = true;
  chat.edits = (chat.edits ?? 0) + 1;
  unsaved.add(chat);
  return queue();
}

// Resolves to the failure, if there is one.
export async function remove(id) {
  for (const chat of held().filter((one) => one.id === id)) {
    chat.deleted = true;
    running.get(chat)?.abort();
  }
  let failure;
  await queue(() => history.remove(id).catch((error) => (failure = error)));
  return failure;
}

// A part for each chat, as all of them may not fit in one string. With a `failure`, some are missing.
export async function exportAll() {
  const parts = [];
  let failure;
  const failed = (error) => void (failure = error);
  for (const entry of await entries(failed)) {
    const chat = await find(entry.id, failed);
    if (!chat) continue;
    const { id, title, updated, messages } = chat;
    parts.push(new Blob([parts.length ? "," : "", JSON.stringify({ id, title, updated, messages })]));
  }
  if (failure && !parts.length) throw failure;
  const file = new Blob([`{"format":${history.FORMAT},"chats":[`, ...parts, "]}"], { type: "application/json" });
  return { file, count: parts.length, failure };
}

const isText = (value) => typeof value === "string";
const isImage = (url) => isText(url) && url.startsWith("data:image/");

const isMessage = (message) =>
  ["user", "assistant"].includes(message?.role) && isText(message.content)
  && ["reasoning", "model", "finish", "error"].every((name) => isText(message[name] ?? ""))
  && ["tokens", "rate"].every((name) => Number.isFinite(message[name] ?? 0))
  && Array.isArray(message.images ?? []) && (message.images ?? []).every(isImage);

const isChat = (chat) =>
  isText(chat?.id) && /^\w+$/.test(chat.id) && isText(chat.title) && Number.isFinite(chat.updated)
  && Array.isArray(chat.messages) && chat.messages.every(isMessage);

// Returns how many were new. One that differs from the stored chat of its id is kept beside it.
export async function importAll(text) {
  const file = JSON.parse(text);
  if (file?.format > history.FORMAT) throw new Error(`its format, ${file.format}, is from a later release`);
  if (file?.format !== history.FORMAT || !Array.isArray(file.chats) || !file.chats.every(isChat)) {
    throw new Error("it is not an export of this page");
  }
  let added = 0;
  for (const { id, title, updated, messages } of file.chats) {
    const known = await find(id);
    if (JSON.stringify(known?.messages) === JSON.stringify(messages)) continue;
    await save({ ...create(), ...(!known && { id }), title, updated, messages });
    added++;
  }
  return added;
}

history.onOtherTab(() => (unsaved.size ? queue() : changed()));

addEventListener("beforeunload", (event) => held().length && event.preventDefault());
