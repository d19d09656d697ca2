"""Images in each API, what is remembered of them, and what is refused."""

import base64
import socket
from concurrent.futures import ThreadPoolExecutor

import anthropic
import numpy as np
import openai
import pytest

from t.harness import wait_for
from t.images import FORCED, ask, encoded, favourites, seeing, text_part
from t.jobs import CHAT, post, restart
from t.monitoring import Scrape
from tests.images import scenes
from tests.models.vision import data_url, drawn, image_part, png, saved, seeing_model

MARK = "<|vision_start|><|image_pad|><|vision_end|>"
RED, BLUE = saved(drawn(96, 64, 1)), saved(drawn(96, 64, 2))
CODED = base64.b64encode(RED).decode()
GREEDY = {"temperature": 0, "max_tokens": 12}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return scenes.write_seeing(tmp_path_factory.mktemp("seeing") / "m", scenes.model("tied"))


@pytest.fixture(scope="module")
def server(module_nginx, folder):
    return module_nginx(seeing(folder, location="client_max_body_size 64m;"))


def user(*parts):
    return [{"role": "user", "content": list(parts)}]


def prompt_of(server, messages, **fields):
    return post(server, "/v1/apply-template", {"messages": messages} | fields)["prompt"]


def refusal(server, messages):
    response = server.once("POST", CHAT, json={"messages": messages})
    assert response.status_code == 400, response.text
    return response.json()["error"]


def anthropic_image(file):
    source = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(file).decode()}
    return {"type": "image", "source": source}


def in_each_api(server, file, as_result):
    """The reply and the prompt's length. The picture follows a question, or is a tool's result."""
    question = {"role": "user", "content": "look"}
    chat = [text_part("here"), image_part(file)]
    items = [
        {"type": "input_text", "text": "here"},
        {"type": "input_image", "image_url": data_url(file)},
    ]
    blocks = [text_part("here"), anthropic_image(file)]
    if as_result:
        call = {"name": "shot", "arguments": "{}"}
        chat = [
            question,
            {
                "role": "assistant",
                "tool_calls": [{"id": "c", "type": "function", "function": call}],
            },
            {"role": "tool", "tool_call_id": "c", "content": chat},
        ]
        items = [
            question,
            {"type": "function_call", "call_id": "c", **call},
            {"type": "function_call_output", "call_id": "c", "output": items},
        ]
        use = {"type": "tool_use", "id": "c", "name": "shot", "input": {}}
        result = {"type": "tool_result", "tool_use_id": "c", "content": blocks}
        blocks = [question, {"role": "assistant", "content": [use]}, *user(result)]
    else:
        chat, items, blocks = user(*chat), user(*items), user(*blocks)

    first = server.openai.chat.completions.create(model="test", messages=chat, **GREEDY)
    second = server.openai.responses.create(
        model="test", input=items, temperature=0, max_output_tokens=12
    )
    third = server.anthropic.messages.create(
        model="test", messages=blocks, max_tokens=12, extra_body={"temperature": 0}
    )
    counted = server.anthropic.messages.count_tokens(model="test", messages=blocks).input_tokens
    assert third.usage.input_tokens + third.usage.cache_read_input_tokens == counted
    assert first.usage.prompt_tokens == second.usage.input_tokens == counted
    assert first.choices[0].message.content == second.output_text == third.content[0].text
    return second.output_text


@pytest.mark.parametrize("as_result", [False, True])
def test_the_three_apis_see_the_same(server, as_result):
    assert in_each_api(server, RED, as_result) != in_each_api(server, BLUE, as_result)


LINES = base64.encodebytes(RED).decode().replace("\n", "\r\n")
SPELLINGS = {
    "a-bare-url": {"type": "image_url", "image_url": data_url(RED)},
    "bare-base64": {"type": "image_url", "image_url": {"url": CODED, "detail": "high"}},
    "the-wrong-type": {"type": "image_url", "image_url": {"url": data_url(RED, "image/jpeg")}},
    "lines": {"type": "image_url", "image_url": {"url": f" DATA:image/png;base64,{LINES}"}},
    "url-safe": {"type": "image", "image": base64.urlsafe_b64encode(RED).decode().rstrip("=")},
    "mcp": {"type": "image", "data": CODED, "mimeType": "image/png"},
    "a-file": {"type": "file", "file": {"filename": "a.png", "file_data": data_url(RED)}},
    "a-bare-file": {"type": "input_file", "file_data": CODED},
    "null-text": {"type": "image_url", "image_url": data_url(RED), "text": None},
    "empty-text": {"type": "image_url", "image_url": data_url(RED), "text": ""},
    "webp": image_part(saved(drawn(96, 64, 1), "WEBP", lossless=True)),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_spellings(server, name):
    expected = favourites(ask(server, user(image_part(RED))))
    np.testing.assert_allclose(favourites(ask(server, user(SPELLINGS[name]))), expected, atol=0.01)


def test_the_prompt_has_qwens_form(server):
    messages = user(text_part("a"), image_part(RED), image_part(BLUE), text_part("b"))
    assert f"user\na{MARK}{MARK}b<|im_end|>" in prompt_of(server, messages)
    numbered = prompt_of(server, messages, chat_template_kwargs={"add_vision_id": True})
    assert f"user\naPicture 1: {MARK}Picture 2: {MARK}b<|im_end|>" in numbered
    assert server.once("GET", "/v1/props").json()["modalities"]["vision"] is True


def test_a_users_image_tokens_stay_text(server):
    plain, spelled = (ask(server, user(text_part(t), image_part(RED))) for t in ("", MARK))
    assert spelled["usage"]["prompt_tokens"] - plain["usage"]["prompt_tokens"] > 30


def test_penalties_and_choices_pass_over_an_image(server):
    reply = ask(server, user(image_part(RED)), repetition_penalty=1.3, n=2)
    assert reply["choices"][0]["logprobs"] == reply["choices"][1]["logprobs"]


def cached(reply):
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def test_an_image_is_encoded_once(nginx, folder):
    server = nginx(seeing(folder))
    first = ask(server, user(image_part(RED), image_part(RED)))
    assert (encoded(server), cached(first)) == (1, 0)
    elsewhere = ask(server, user(text_part("another start"), image_part(RED)))
    assert (encoded(server), cached(elsewhere)) == (1, 0)
    assert Scrape(server)("moe_image_seconds_total") > 0


def test_saved_prompts_tell_images_apart_and_outlast_a_restart(nginx, folder):
    def about(file):
        return user(text_part("x " * 40), image_part(file), text_part("y " * 120))

    server = nginx(seeing(folder, "cache_path saved;"))
    red, blue = ask(server, about(RED)), ask(server, about(BLUE))
    assert cached(blue) < 90
    alone = ask(nginx(seeing(folder, "cache_size 0;")), about(BLUE))
    np.testing.assert_allclose(favourites(blue), favourites(alone), atol=0.01)
    assert np.abs(favourites(blue) - favourites(red)).max() > 0.1

    restart(server)
    again = ask(server, about(RED))
    assert cached(again) > 320
    assert encoded(server) == 0
    np.testing.assert_allclose(favourites(again), favourites(red), atol=0.01)


def test_more_images_than_are_kept_from_several_clients(nginx, folder):
    def about(client):
        return user(*(image_part(saved(drawn(256, 256, 20 * client + i))) for i in range(15)))

    server = nginx(seeing(folder, "parallel 3; cache_size 0;"))
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda client: ask(server, about(client)), range(4)))
    assert encoded(server) >= 60
    for client in (0, 3):
        alone = ask(server, about(client))
        np.testing.assert_allclose(favourites(together[client]), favourites(alone), atol=0.02)


@pytest.mark.parametrize("seats", [1, 4])
def test_a_long_encoding_holds_up_nobody(nginx, tmp_path, seats):
    """This tower takes minutes over the large image, and the two prompts overflow the context."""
    model = seeing_model(scenes.model("tied").config, depth=40)
    path = scenes.write_seeing(tmp_path / "m", model)
    (path / "preprocessor_config.json").unlink()
    config = seeing(path, f"mmproj auto max_tokens=4096; parallel {seats};")
    server = nginx(config.replace("context 2k", "context 4400"))
    body = {"messages": user(image_part(saved(drawn(2048, 2048), "JPEG"))), "stream": True}
    with server.http.stream("POST", CHAT, json=body):
        wait_for(lambda: Scrape(server)("moe_requests_running") == 1, "the image's request")
        reply = ask(server, user(text_part("x" * 400)), max_tokens=40)
        assert reply["usage"]["completion_tokens"] == 40
        assert encoded(server) == 0
    ask(server, user(image_part(RED)))
    assert encoded(server) == 1


def test_checking_large_images_holds_up_nobody(nginx, folder):
    """Each request is a few seconds' work, in a small body."""
    server = nginx(seeing(folder))

    def flood(client):
        files = [png(8192, 8192 - 16 * client - i, bytes(1025 * 8192), 1, 0) for i in range(5)]
        return refusal(server, user(*map(image_part, [*files, RED[:-200]])))["param"]

    with ThreadPoolExecutor(3) as pool:
        floods = [pool.submit(flood, client) for client in range(3)]
        wait_for(lambda: Scrape(server)("moe_requests_waiting") == 3, "three requests")
        ask(server, user(text_part("hello")))
        assert not any(each.done() for each in floods)
        assert {each.result() for each in floods} == {"messages[0].content[5].image_url.url"}


def test_a_link_is_refused_and_not_fetched(server):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        link = f"http://127.0.0.1:{listener.getsockname()[1]}/a.png"
        error = refusal(server, user({"type": "image_url", "image_url": {"url": link}}))
        assert error["param"] == "messages[0].content[0].image_url.url"
        assert "fetches nothing" in error["message"]
        with pytest.raises(openai.BadRequestError, match="fetches nothing"):
            server.openai.responses.create(
                model="test", input=user({"type": "input_image", "image_url": link})
            )
        with pytest.raises(anthropic.BadRequestError, match="fetches nothing"):
            server.anthropic.messages.create(
                model="test",
                max_tokens=1,
                messages=user({"type": "image", "source": {"type": "url", "url": link}}),
            )
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


REFUSED = {
    "cut": (image_part(RED[:-200]), "a damaged PNG image"),
    "huge": (image_part(png(60_000, 60_000, b"")), "60000 x 60000 pixels"),
    "gif": (image_part(saved(drawn(9, 9), "GIF")), "only PNG, JPEG and WebP"),
    "ico": (image_part(saved(drawn(16, 16), "ICO")), "no known format"),
    "thin": (image_part(saved(drawn(1000, 4))), "at most 200 times"),
    "a-word": ({"type": "image", "image": "ubuntu"}, "no known format"),
    "not-base64": ({"type": "image_url", "image_url": "data:image/png;base64,a*b"}, "not valid"),
    "not-coded": ({"type": "image_url", "image_url": "data:image/svg+xml,<svg/>"}, "not in base64"),
    "empty": ({"type": "image_url", "image_url": ""}, "is empty"),
    "a-path": ({"type": "image_url", "image_url": "file:///etc/hosts"}, "fetches nothing"),
    "a-file-id": ({"type": "input_image", "file_id": "file-1"}, "stores no files"),
    "a-number": ({"type": "image_url", "image_url": {"url": 7}}, "holds no image data"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_bad_image_gets_a_400_that_names_it(server, name):
    part, cause = REFUSED[name]
    error = refusal(server, user(image_part(RED), part))
    assert error["param"].startswith("messages[0].content[1]")
    assert cause in error["message"]


def test_limits_of_a_request(server):
    assert "at most 1024 images" in refusal(server, user(*[image_part(RED)] * 1025))["message"]
    too_long = refusal(server, user(*[image_part(png(256, 256, b""))] * 40))
    assert too_long["code"] == "context_length_exceeded"
    vast = [image_part(png(8192, 8192 - i, b"")) for i in range(17)]
    assert "pixels together" in refusal(server, user(*vast))["message"]


@pytest.mark.parametrize("name", ["gif", "ico", "thin", "a-word", "a-path", "a-file-id"])
def test_what_a_tool_returned_and_cannot_be_read_leaves_a_note(server, name):
    messages = [*user("go"), {"role": "tool", "content": [REFUSED[name][0], text_part("rest")]}]
    assert "[An image was left out here: this model reads only text, and" in prompt_of(
        server, messages
    )


def test_without_a_tower_an_image_leaves_a_note(nginx, folder):
    server = nginx(seeing(folder, "mmproj off;"))
    assert "reads only text.]" in prompt_of(server, user(image_part(RED)))
    assert server.once("POST", CHAT, json=FORCED | {"messages": user(image_part(RED))}).is_success
    assert server.once("GET", "/v1/props").json()["modalities"]["vision"] is False
