// One message on the screen.

import { copyButton, h, patch, say } from "./dom.js";
import { count, rate } from "./format.js";
import { markdown } from "./markdown.js";

const ENDINGS = { stop: "", stopped: "stopped", length: "cut off at the token limit" };

function userView({ content, images }) {
  const pictures = (images ?? []).map((src) => h("img", { src, alt: "Attached image" }));
  const node = h("article", { class: "message user", "aria-label": "You", dir: "auto" }, pictures, content);
  return { node, update() {} };
}

function figuresOf(message, live) {
  if (live && !message.tokens) return "Waiting for the model…";
  return [
    message.model,
    message.tokens && `${count(message.tokens)} tokens`,
    message.rate && `${rate(message.rate)} tokens/s`,
    !live && !message.error && (ENDINGS[message.finish] ?? "unfinished"),
  ].filter(Boolean).join(" · ");
}

function replyView(message, actions) {
  const summary = h("summary");
  const thought = h("div", { class: "thought muted", dir: "auto" });
  const folded = h("details", {}, summary, thought);
  const prose = h("div", { class: "prose", dir: "auto" });
  const error = h("p", { class: "error" });
  const figures = h("span", { class: "muted" });
  const copy = copyButton(() => message.content);
  const buttons = Object.entries(actions).map(([name, onclick]) => h("button", { class: "quiet", onclick }, name));
  const node = h("article", { class: "message assistant", "aria-label": "Model" },
    folded, prose, error, h("footer", {}, figures, copy, buttons));
  let drawn;

  function update(live, last) {
    node.setAttribute("aria-busy", live);
    folded.hidden = !message.reasoning;
    say(summary, live && !message.content ? "Thinking…" : "Thought");
    say(thought, message.reasoning ?? "");
    if (drawn !== message.content) patch(prose, markdown((drawn = message.content)));
    say(error, message.error ?? "");
    say(figures, figuresOf(message, live));
    copy.hidden = live || !message.content;
    for (const button of buttons) button.hidden = live || !last;
  }
  return { node, update };
}

// `actions` are the buttons of a chat's last reply, by name.
export const messageView = (message, actions) =>
  (message.role === "user" ? userView(message) : replyView(message, actions));
