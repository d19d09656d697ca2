// Requests to the API. A failure is an Error whose message is fit to show.

import { API } from "./config.js";
import { currentKey } from "./key.js";

async function request(path, options) {
  // Not Authorization, which auth_basic may be using.
  const headers = { ...options.headers, ...(currentKey() && { "x-api-key": currentKey() }) };
  const response = await fetch(API + path, { ...options, headers }).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  if (response.ok) return response;

  const body = await response.json().catch(() => null);
  const message = body?.error?.message ?? `${API}${path} answered with status ${response.status}.`;
  throw Object.assign(new Error(message), { status: response.status });
}

export async function getStatus() {
  const response = await request("status", { signal: AbortSignal.timeout(10000) });
  const status = await response.json().catch(() => null);
  if (!Array.isArray(status?.models)) throw new Error(`${API} is not a moe_pass location.`);
  return status;
}

// Yields the chunks of a chat completion.
export async function* streamChat(fields, signal) {
  const response = await request("chat/completions", {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ ...fields, stream: true, stream_options: { include_usage: true } }),
    signal,
  });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (;;) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) throw new Error("The connection was lost before the reply ended.");
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    for (const line of lines.filter((text) => text.startsWith("data: "))) {
      if (line.startsWith("data: [DONE]")) return;
      const chunk = JSON.parse(line.slice("data: ".length));
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
}
