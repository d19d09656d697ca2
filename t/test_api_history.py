"""What a template is shown of a history that a client has replayed."""

import pytest

from t.harness import serving

# Like Qwen's, it splits an answer at the closing tag, and takes a system message only at the start.
TEMPLATE = (
    "{% for m in messages %}"
    "{% if m.role == 'system' and not loop.first %}{{ raise_exception('late') }}{% endif %}"
    "[{{ m.role }}:"
    "{{ m.content if m.reasoning_content is string else m.content.split('</think>')[-1] }}"
    "{% for call in m.tool_calls %}{{ call.function.arguments | tojson }}{% endfor %}]"
    "{% endfor %}"
)


@pytest.fixture(scope="module")
def shown(module_nginx, standin):
    server = module_nginx(serving(standin(say=["Yes"], template=TEMPLATE), "context 256;"))

    def render(*messages):
        return server.http.post("/v1/apply-template", json={"messages": messages}).json()["prompt"]

    return render


@pytest.mark.parametrize(
    ("content", "kept"),
    [
        ("Close it with `</think>`.", "Close it with `</think>`."),
        ("Write <think>, then </think>", "Write <think>, then </think>"),
        (" <think>Hm.</think>Yes.", "Yes."),
        ("Hm.\n</think>Yes.", "Yes."),
        ("</think>Yes.", "Yes."),
    ],
)
def test_only_a_thought_is_cut_from_an_old_answer(shown, content, kept):
    assert shown({"role": "assistant", "content": content}) == f"[assistant:{kept}]"


@pytest.mark.parametrize("blank", [None, "", " \n", []])
def test_a_blank_late_system_message_is_no_new_question(shown, blank):
    late = [{"role": "system", "content": content} for content in (blank, "b")]
    assert shown({"role": "user", "content": "a"}, *late) == "[user:a][user:b]"


@pytest.mark.parametrize("arguments", [None, "", " \n", "null", "{}"])
def test_a_call_without_arguments_gains_none(shown, arguments):
    call = {"function": {"name": "f", "arguments": arguments}}
    history = {"role": "assistant", "tool_calls": [call]}, {"role": "tool"}
    assert shown(*history) == "[assistant:{}][tool:]"
