"""A model of random weights, forced to call tools, is judged by the `jsonschema` package."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from t.harness import serving
from t.jobs import CHAT, QUICK, chat
from tests.grammar.judge import assert_valid
from tests.grammar.schemas import PIECES, tool_schema
from tests.models.scripts import JSON_TEMPLATE, XML_TEMPLATE
from tests.models.standin import SHAPES
from tests.models.vocabulary import make_vocabulary

SCHEMAS = 200

# Left to itself it would hardly ever end a string.
NUDGES = dict.fromkeys(PIECES, 2) | dict.fromkeys(['"', ",", ":", "}", "]", ">"], 5)
NUDGES |= dict.fromkeys(["\n</parameter>\n</function>", "\n</parameter>\n<parameter="], 6)


def closed(part):
    """Where any key is allowed, it would never happen to spell one that is required."""
    return part | {"additionalProperties": False} if part.get("required") else part


@pytest.mark.parametrize("template", [XML_TEMPLATE, JSON_TEMPLATE], ids=lambda path: path.stem)
def test_no_finished_call_is_invalid(nginx, standin, template):
    # The tools' schemas would only lengthen the prompt of a model that cannot read them.
    source = template.read_text().replace("tool | tojson", "tool.function.name")
    model = standin(template=source, pieces=[*NUDGES], **QUICK)
    server = nginx(serving(model, "context 4k; parallel 4;"))
    vocabulary = make_vocabulary(SHAPES["tiny"].vocab, [*NUDGES])
    nudges = {vocabulary.id(piece): bias for piece, bias in NUDGES.items()}

    def finishes(schema, seed):
        body = chat(
            tools=[{"type": "function", "function": {"name": "f", "parameters": schema}}],
            tool_choice="required",
            parallel_tool_calls=False,
            reasoning_effort="none",
            max_tokens=500,
            logit_bias=nudges,
            **{"seed": seed, "temperature": 1, "top_k": 0, "top_p": 1},
        )
        (choice,) = server.http.post(CHAT, json=body).raise_for_status().json()["choices"]
        calls = choice["message"].get("tool_calls", [])
        if choice["finish_reason"] == "length":
            return False
        assert (choice["finish_reason"], [c["function"]["name"] for c in calls]) == (
            "tool_calls",
            ["f"],
        )
        assert_valid(calls[0]["function"]["arguments"], schema)
        return True

    def ever_finishes(number):
        schema = json.loads(json.dumps(tool_schema(number)[0]), object_hook=closed)
        return any(finishes(schema, 100 * number + seed) for seed in range(10))

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(ever_finishes, range(SCHEMAS))) >= 0.95 * SCHEMAS
