"""What a model says of itself, the text routes, and real templates and weights."""

import json

import jinja2
import pytest
from tokenizers import Tokenizer

from t.harness import serving
from tests.needs import published_template


@pytest.fixture(scope="module")
def smol(module_nginx, real_model):

    return module_nginx(serving(real_model, "context 1024;"))


def post(server, route, **body):
    response = server.http.post(f"/v1/{route}", json=body)
    assert response.status_code == 200, response.text
    return response.json()


def test_every_field_gives_the_served_window(nginx, standin):
    settings = "context 768; parallel 3; sampling temperature=0.25 top_k=7;"
    server = nginx(serving(standin(template="{{ 1 }}"), settings))
    (model,) = server.openai.models.list().data
    assert model == server.openai.models.retrieve("test")
    props = server.http.get("/v1/props").json()
    defaults = props["default_generation_settings"]
    assert {
        model.context_length,
        model.context_window,
        model.context_size,
        model.max_model_len,
        model.n_ctx,
        model.meta["n_ctx_train"],
        props["n_ctx"],
        defaults["n_ctx"],
    } == {768}
    assert (model.id, props["total_slots"], props["chat_template"]) == ("test", 3, "{{ 1 }}")
    assert (defaults["params"]["temperature"], defaults["params"]["top_k"]) == (0.25, 7)


def test_tokenize_agrees_with_the_tokenizers_library(smol, real_model):
    text = "<|im_start|>def f():\r\n\treturn 'naïve 中文 😀' * 1234"
    ids = Tokenizer.from_file(str(real_model / "tokenizer.json")).encode(text).ids
    assert post(smol, "tokenize", content=text, add_special=True) == {"tokens": ids}
    assert post(smol, "detokenize", tokens=ids) == {"content": text}

    tokens = post(smol, "tokenize", content=text, with_pieces=True)["tokens"]
    assert [token["id"] for token in tokens] == ids
    pieces = [token["piece"] for token in tokens]
    assert {type(piece) for piece in pieces} == {str, list}
    assert b"".join(p.encode() if isinstance(p, str) else bytes(p) for p in pieces) == text.encode()


def test_a_real_model_answers(smol):
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    request = {"model": "test", "messages": messages, "temperature": 0, "max_tokens": 16}
    reply = smol.openai.chat.completions.create(**request)
    assert "Paris" in reply.choices[0].message.content

    chunks = smol.openai.chat.completions.create(stream=True, **request)
    streamed = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    assert streamed == reply.choices[0].message.content

    prompt = post(smol, "apply-template", messages=messages)["prompt"]
    raw = post(smol, "completions", prompt=prompt, temperature=0, max_tokens=16)
    assert raw["choices"][0]["text"] == streamed
    assert raw["usage"]["prompt_tokens"] == reply.usage.prompt_tokens


def history(arguments, first, late):
    call = {"id": "c", "type": "function", "function": {"name": "ls", "arguments": arguments}}
    return [
        *first,
        {"role": "user", "content": "List it."},
        {"role": "assistant", "content": "", "reasoning_content": "Easy.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": "a.txt"},
        {"role": late, "content": "Now be kind."},
    ]


@pytest.mark.parametrize(
    ("name", "late_role"),
    [("qwen3.6", "user"), ("unsloth-qwen3.6", "user"), ("qwen3-coder", "system")],
)
def test_an_agents_history_renders_as_in_jinja2(nginx, standin, name, late_role):
    path = published_template(name)
    parameters = {"type": "object", "properties": {"path": {"type": "string"}}}
    tools = [{"type": "function", "function": {"name": "ls", "parameters": parameters}}]
    arguments = {"path": "é", "depth": 2}

    environment = jinja2.Environment(trim_blocks=True, lstrip_blocks=True)
    environment.filters["tojson"] = lambda value: json.dumps(value, ensure_ascii=False)
    merged = [{"role": "system", "content": "Be brief.\n\nBe exact."}]
    # Late system text is no new question, so the thought before it stays.
    expected = environment.from_string(path.read_text("utf-8")).render(
        messages=history(arguments, merged, late_role),
        tools=tools,
        add_generation_prompt=True,
        preserve_thinking=True,
    )

    apart = [
        {"role": "system", "content": [{"type": "text", "text": "Be brief."}]},
        {"role": "developer", "content": "Be exact."},
    ]
    sent = history(json.dumps(arguments), apart, "developer")
    server = nginx(serving(standin(template=path)))
    assert post(server, "apply-template", messages=sent, tools=tools) == {"prompt": expected}
