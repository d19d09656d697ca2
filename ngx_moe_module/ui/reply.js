// Asks the model for a chat's next message, and fills that in as it arrives.

import { streamChat } from "./api.js";
import { running, save } from "./chats.js";
import { watch } from "./monitor.js";

const SAVE_EVERY_MS = 3000;

function wire({ role, content, reasoning, images }) {
  if (!images?.length) return { role, content, reasoning_content: reasoning || undefined };
  const parts = images.map((url) => ({ type: "image_url", image_url: { url } }));
  return { role, content: [...parts, { type: "text", text: content }] };
}

async function receive(reply, chunks, progress) {
  let first;
  for await (const { choices, usage, timings } of chunks) {
    const { delta, finish_reason: finish } = choices?.[0] ?? {};
    if (delta?.content || delta?.reasoning_content) {
      reply.content += delta.content ?? "";
      reply.reasoning += delta.reasoning_content ?? "";
      // A chunk is about a token. The server's own figures replace these at the end.
      first ??= performance.now();
      const seconds = (performance.now() - first) / 1000;
      if (seconds > 0.2) reply.rate = reply.tokens / seconds;
      reply.tokens++;
    }
    if (finish) reply.finish = finish;
    if (usage) reply.tokens = usage.completion_tokens;
    if (timings) reply.rate = timings.predicted_per_second;
    progress();
  }
}

// Calls `progress` at each change. A failure ends up in the message.
// The reply that it `replaces` stays stored until this one has content, and comes back if it gets none.
export async function answer(chat, model, progress, replaces) {
  const messages = chat.messages.filter(({ role, content }) => role === "user" || content).map(wire);
  const reply = { role: "assistant", content: "", reasoning: "", model, tokens: 0 };
  const controller = new AbortController();
  const isWorse = () => replaces?.content && !reply.content;
  const saveProgress = () => isWorse() || save(chat);
  const saver = setInterval(saveProgress, SAVE_EVERY_MS);

  chat.messages.push(reply);
  chat.updated = Date.now();
  running.set(chat, controller);
  saveProgress();
  watch(reply, true);
  progress();
  try {
    await receive(reply, streamChat({ model, messages }, controller.signal), progress);
  } catch (error) {
    if (controller.signal.aborted) reply.finish = "stopped";
    else reply.error = error.message;
  }
  clearInterval(saver);
  if (isWorse()) chat.messages.splice(-1, 1, replaces);
  running.delete(chat);
  save(chat);
  watch(reply, false);
  progress();
  return reply;
}
