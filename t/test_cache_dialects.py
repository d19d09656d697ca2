"""What each API says of cached tokens, as its own SDK reads it."""

import pytest

from t.cache import HYBRID, SLACK, Witness, caching, message, words

pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")


def chat(server, system, history, stream):
    messages = [message("system", system), *history]
    create = server.openai.chat.completions.create
    return openai_counts(create, stream, messages=messages)


def completions(server, system, history, stream):
    prompt = " ".join([system, *(entry["content"] for entry in history)])
    return openai_counts(server.openai.completions.create, stream, prompt=prompt)


def openai_counts(create, stream, **fields):
    if stream:
        fields |= {"stream": True, "stream_options": {"include_usage": True}}
    answer = create(model="test", max_tokens=1, **fields)
    answer = list(answer)[-1] if stream else answer
    cached = answer.usage.prompt_tokens_details.cached_tokens
    assert answer.timings["cache_n"] == cached
    return answer.usage.prompt_tokens, cached


def responses(server, system, history, stream):
    answer = server.openai.responses.create(
        model="test", instructions=system, input=history, max_output_tokens=1, stream=stream
    )
    usage = (list(answer)[-1].response if stream else answer).usage
    return usage.input_tokens, usage.input_tokens_details.cached_tokens


def messages(server, system, history, stream):
    fields = {"model": "test", "system": system, "messages": history, "max_tokens": 1}
    if stream:
        with server.anthropic.messages.stream(**fields) as events:
            usage = events.get_final_message().usage
    else:
        usage = server.anthropic.messages.create(**fields).usage
    cached = usage.cache_read_input_tokens
    return usage.input_tokens + usage.cache_creation_input_tokens + cached, cached


@pytest.fixture(scope="module")
def witness(module_nginx, standin):
    return Witness(module_nginx(caching(standin(**HYBRID))))


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("dialect", [chat, completions, responses, messages])
def test_cached_tokens_are_those_that_were_not_computed(witness, dialect, stream):
    def ask(history):
        before = [witness.metric(f"{kind}_tokens_total") for kind in ("prefill", "cached")]
        prompt, cached = dialect(witness.server, words((dialect.__name__, stream)), history, stream)
        assert witness.computed_since(before[0], prompt - cached) == prompt - cached
        assert witness.metric("cached_tokens_total") - before[1] == cached
        return prompt, cached

    history = [message("user", words("question"))]
    first, cached = ask(history)
    assert cached < 32

    again, cached = ask(history)
    assert again == first
    assert first - SLACK <= cached <= first

    longer, cached = ask([*history, message("assistant", "So."), message("user", words("more"))])
    assert first - SLACK <= cached <= first + 1 < longer


def test_claude_codes_attribution_and_marks_change_nothing(witness):
    def block(text, marked=False):
        return {"type": "text", "text": text} | (
            {"cache_control": {"type": "ephemeral"}} if marked else {}
        )

    def ask(stamp, history):
        attribution = block(f"x-anthropic-billing-header: cc_version=2.1.9; cch={stamp};")
        return messages(witness.server, [attribution, block(words("code"), True)], history, True)

    first, _ = ask("1a2b3", [message("user", [block(words("task"), True)])])
    history = [message("user", words("task")), message("assistant", "So.")]
    _, cached = ask("4c5d6", [*history, message("user", [block("More", True)])])
    assert cached >= first - SLACK
