// Settings to paste for each client. A test holds them to docs/clients.md.

import { API } from "./config.js";
import { codeBlock, h } from "./dom.js";

const CA = "/path/to/ca.pem";
const MOST_OUTPUT = 32000;

const quoted = JSON.stringify;
const shell = (text) => (/^[\w./:@%+[\]-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);
const yaml = (text) => (/^[a-z][\w./:-]*\w$/i.test(text) ? text : quoted(text));
const exported = (pairs) => Object.entries(pairs).map(([name, value]) => `export ${name}=${value}`).join("\n");

// Each gives a file's name and text, variables, the variable that names an authority, and a remark.
export const CLIENTS = {
  "Codex": ({ url, id, context }) => ({
    file: "~/.codex/config.toml",
    text: `model = ${quoted(id)}
model_provider = "moe"
model_context_window = ${context}

[model_providers.moe]
name = "ngx_moe"
base_url = "${url}"
env_key = "MOE_API_KEY"
wire_api = "responses"`,
    authority: { CODEX_CA_CERTIFICATE: CA },
    remark: "It gives up on a 429, so give its key a delay.",
  }),

  "Claude Code": ({ url, id, context }) => ({
    variables: {
      // It adds /v1 itself, and the API routes on the end of a path.
      ANTHROPIC_BASE_URL: shell(url.replace(/\/v1$/, "")),
      ANTHROPIC_AUTH_TOKEN: "$MOE_API_KEY",
      ANTHROPIC_MODEL: shell(id),
      ANTHROPIC_DEFAULT_HAIKU_MODEL: shell(id),
      ANTHROPIC_DEFAULT_SONNET_MODEL: shell(id),
      ANTHROPIC_DEFAULT_OPUS_MODEL: shell(id),
      CLAUDE_CODE_MAX_CONTEXT_TOKENS: context,
    },
    authority: { NODE_EXTRA_CA_CERTS: CA },
  }),

  "hermes-agent": ({ url, id }) => ({
    file: "~/.hermes/config.yaml",
    text: `model:
  provider: custom
  default: ${yaml(id)}
  base_url: ${yaml(url)}
  api_key: \${MOE_API_KEY}`,
    authority: { HERMES_CA_BUNDLE: CA },
    remark: "It refuses a window under 64,000 tokens.",
  }),

  "OpenClaw": ({ url, id, context, output }) => ({
    file: "~/.openclaw/openclaw.json",
    text: `{
  "models": {"providers": {"moe": {
    "baseUrl": "${url}",
    "apiKey": "\${MOE_API_KEY}",
    "api": "openai-completions",
    "timeoutSeconds": 1800,
    "models": [{"id": ${quoted(id)}, "name": ${quoted(id)}, "reasoning": true,
                "contextWindow": ${context}, "maxTokens": ${output}}]
  }}},
  "agents": {"defaults": {"model": {"primary": ${quoted(`moe/${id}`)}}}}
}`,
    authority: { NODE_EXTRA_CA_CERTS: CA },
  }),

  "OpenCode": ({ url, id, context, output }) => ({
    file: "~/.config/opencode/opencode.json",
    text: `{
  "model": ${quoted(`moe/${id}`)},
  "provider": {"moe": {
    "npm": "@ai-sdk/openai-compatible",
    "options": {"baseURL": "${url}", "apiKey": "{env:MOE_API_KEY}"},
    "models": {${quoted(id)}: {"limit": {"context": ${context}, "output": ${output}}}}
  }}
}`,
    authority: { NODE_EXTRA_CA_CERTS: CA },
  }),

  "Open WebUI": ({ url }) => ({
    variables: { OPENAI_API_BASE_URL: shell(url), OPENAI_API_KEY: "$MOE_API_KEY", AIOHTTP_CLIENT_TIMEOUT: 3600 },
    authority: { SSL_CERT_FILE: "/path/to/bundle.pem" },
    remark: "Its SSL_CERT_FILE replaces the system's authorities, so a bundle needs those too.",
  }),
};

export function settings(client, { id, plan: { context } }, needsKey) {
  const url = location.origin + API.slice(0, -1);
  const output = Math.min(MOST_OUTPUT, Math.floor(context / 2));
  const { file, text, variables, authority, remark } = CLIENTS[client]({ url, id, context, output });
  const secure = location.protocol === "https:";
  const lines = exported({ ...variables, ...(secure && authority) });
  const notes = [
    needsKey ? "Set MOE_API_KEY to your key." : "Set MOE_API_KEY to any word: this server needs no key.",
    secure && "The last line is only for a private certificate.",
    remark,
  ];
  return [
    file && codeBlock(file, text),
    lines && codeBlock("Environment", lines),
    h("p", { class: "muted" }, notes.filter(Boolean).join(" ")),
  ];
}
