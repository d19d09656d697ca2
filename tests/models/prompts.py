"""The prompt of a chat request by Jinja2 and `tokenizers`, with no part of the engine."""

import json
from typing import Any

from tokenizers import Tokenizer

from tests.jinja.engines import compiled
from tests.models.folder import tokenizer_file
from tests.models.vocabulary import Vocabulary

Json = dict[str, Any]

MESSAGE_START = "<|im_start|>"


def _with_parsed_arguments(message: Json) -> Json:
    functions = (call["function"] for call in message.get("tool_calls", []))
    calls = [{"function": f | {"arguments": json.loads(f["arguments"])}} for f in functions]
    return message | {"tool_calls": calls}


class Prompter:
    """For a template in ChatML, and messages that spell no special token."""

    def __init__(self, template: str, vocabulary: Vocabulary) -> None:
        self._template = compiled(template)
        self._tokenizer = Tokenizer.from_str(json.dumps(tokenizer_file(vocabulary)))
        # The library numbers added tokens anew, after all the others.
        self._ids = {token: number for number, token in enumerate(vocabulary.tokens)}
        self._known: dict[str, list[int]] = {}

    def messages(self, request: Json) -> list[str]:
        """The text of each, and last that of the reply's opening."""
        text = self._template.render(
            messages=[_with_parsed_arguments(message) for message in request["messages"]],
            tools=request.get("tools"),
            add_generation_prompt=True,
            **request.get("chat_template_kwargs", {}),
        )
        return [MESSAGE_START + part for part in text.split(MESSAGE_START)[1:]]

    def encode(self, message: str) -> list[int]:
        if message not in self._known:
            self._known[message] = [self._ids[t] for t in self._tokenizer.encode(message).tokens]
        return self._known[message]

    def tokens(self, request: Json) -> list[int]:
        return [token for message in self.messages(request) for token in self.encode(message)]
