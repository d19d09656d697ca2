"""The page, in a browser."""

import base64
import contextlib
import json
import os
import re
import shutil
import time

import pytest
from playwright.sync_api import Error, expect

from t.gpu import on
from t.harness import configuration, serving, wait_for
from t.images import encoded, seeing
from t.jobs import HELLO, QUICK, frozen, health, kill_engine, wait_load
from t.monitoring import METRICS
from t.page import PHONE, UI, Visitor, ask, chromium, send, stored, stored_texts
from tests.images import scenes
from tests.models.scripts import AGAIN, cue
from tests.models.vision import drawn, saved
from tests.probe import ROOT

CODE = 'if a < b:\n    print("<b>")'
HOSTILE = (
    '<img src=x onerror="alert(1)"> <script>alert(1)</script> [run](javascript:alert(1)) '
    "![pixel](https://images.example/p.png)"
)
SCRIPTS = {
    "rich": ["<think>", "Let me ", "see.", "</think>", "Use **this**:\n", f"```py\n{CODE}\n```"],
    "hostile": ["<think>", "<i>so</i>", "</think>", HOSTILE],
    "endless": ["<think>", "Hm.", "</think>", "Start", AGAIN, " on", " and on"],
}
KEYS = "alice alice-secret requests=2r/d tokens=50000t/d concurrent=3\n"


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="module")
def server(browser, scripted):
    return scripted(SCRIPTS, "context 128k; mlock off;", locations=UI)


@pytest.fixture
def visit(browser, nginx):
    """visit(server, **options) is a new Visitor. Asking for `nginx` makes servers outlast it."""
    with contextlib.ExitStack() as stack:
        yield lambda to, **options: stack.enter_context(
            contextlib.closing(Visitor(browser, to, **options))
        )


@pytest.fixture
def page(visit, server):
    return visit(server).tab()


def wait_stored(page, texts):
    wait_for(lambda: stored_texts(page) == texts, f"{texts} in the history")


def test_a_reply_with_a_thought_and_code(page):
    reply = ask(page, cue("rich"))
    expect(reply.locator("strong")).to_have_text("this")
    expect(reply.locator("footer span")).to_have_text(
        re.compile(r"^test · \d+ tokens · [\d,.]+ tokens/s$")
    )
    expect(reply.locator(".thought")).to_be_hidden()
    reply.get_by_text("Thought").click()
    expect(reply.get_by_text("Let me see.")).to_be_visible()

    reply.locator(".code").get_by_role("button").click()
    expect(reply.get_by_text("Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == CODE

    # Plain HTTP beyond loopback has no such object.
    page.evaluate("window.clipboard = navigator.clipboard; delete Navigator.prototype.clipboard")
    reply.locator("footer").get_by_role("button", name="Copy").click()
    assert page.evaluate("clipboard.readText()").startswith("Use **this**")

    with page.expect_request("**/chat/completions") as sent:
        ask(page, "More")
    assert sent.value.post_data_json["messages"] == [
        {"role": "user", "content": cue("rich")},
        {
            "role": "assistant",
            "content": f"Use **this**:\n```py\n{CODE}\n```",
            "reasoning_content": "Let me see.",
        },
        {"role": "user", "content": "More"},
    ]
    expect(page.locator("#attach")).to_be_hidden()


def test_text_stays_text(page):
    text = f"<b>{cue('hostile')}</b>"
    reply = ask(page, text)
    expect(page.locator(".user")).to_have_text(text)
    expect(page.locator("#chats a")).to_have_text(text)
    expect(reply).to_contain_text("<script>alert(1)</script> [run](javascript:alert(1)) pixel")
    expect(page.locator("#messages, #chats").locator("img, script, b, i")).to_have_count(0)
    expect(reply.locator("a")).to_have_text(["pixel"])


@pytest.mark.slow
def test_the_browser_enforces_the_policy(visit, server):
    visitor = visit(server)
    with pytest.raises(Error, match="TrustedHTML"):
        visitor.tab().evaluate("document.body.innerHTML = '<b>'")
    wait_for(lambda: visitor.faults, "the browser's report")
    visitor.faults.clear()


MARKDOWN = {
    "# A\n## B": "<h2>A</h2><h3>B</h3>",
    "a\nb\n\nc\n\n---": "<p>a\nb</p><p>c</p><hr>",
    "*a* __b b__ ***c*** ~~d~~": "<p><em>a</em> <strong>b b</strong> <strong><em>c</em></strong> "
    "<del>d</del></p>",
    "**a *b* c** **d *e***": "<p><strong>a <em>b</em> c</strong> <strong>d <em>e</em></strong></p>",
    "*a **b** c*": "<p><em>a <strong>b</strong> c</em></p>",
    r"snake_case_name 2 * 3 * 4 \*a\*": "<p>snake_case_name 2 * 3 * 4 *a*</p>",
    "`*a*` `` ` ``": "<p><code>*a*</code> <code>`</code></p>",
    "3. a\n  - b\n\n4. c\n\nd": '<ol start="3"><li><p>a</p><ul><li><p>b</p></li></ul></li>'
    "<li><p>c</p></li></ol><p>d</p>",
    "> a\n> > b": "<blockquote><p>a</p><blockquote><p>b</p></blockquote></blockquote>",
    "a|b\n-|-:\n1\\|2|3": '<div class="table"><table><thead><tr><th>a</th><th class="right">b</th>'
    '</tr></thead><tbody><tr><td>1|2</td><td class="right">3</td></tr></tbody></table></div>',
    "[a](data:text/html,x) [b](//x) [c](/v1/)": "<p>[a](data:text/html,x) [b](//x) [c](/v1/)</p>",
    "这是*重点*吗": "<p>这是<em>重点</em>吗</p>",
    "$5 *or* $6, **$7**-$8": "<p>$5 <em>or</em> $6, <strong>$7</strong>-$8</p>",
    "**a $b^**c$**": "<p><strong>a $b^**c$</strong></p>",
    "**Use `**kwargs` or `a**` here**": "<p><strong>Use <code>**kwargs</code> or <code>a**</code> "
    "here</strong></p>",
    "***Bold** rest*": "<p><em><strong>Bold</strong> rest</em></p>",
    "- a\n\t- b": "<ul><li><p>a</p><ul><li><p>b</p></li></ul></li></ul>",
    "- a\nb\n- c\n\nd": "<ul><li><p>a\nb</p></li><li><p>c</p></li></ul><p>d</p>",
    "- a\n$$\nb\n- c\n$$": "<ul><li><p>a\n$$\nb\n- c\n$$</p></li></ul>",
    "* a\n\n* * *\nb": "<ul><li><p>a</p></li></ul><hr><p>b</p>",
    "a $$\n- b": "<p>a $$</p><ul><li><p>b</p></li></ul>",
}
AS_WRITTEN = [
    "2*3*4 and a*b + c*d",
    "__init__.py and __main__",
    "$$\na \\\\ *b*\n- c\n+ d\n$$",
    "So \\[ a\n- \\{b\\} \\\\[2pt] \\] holds",
    r"\(a^* + b^*\) and $\{x\}_1 *y*$",
]
CODE_BLOCKS = {
    "1. Step\n   ```py\nif x:\n    y\n# c\n   ```\n2. Next": ["if x:\n    y\n# c"],
    "1. a\n   - ```go\nf {\n\tx\n}\n     ```\n2. Next": ["f {\n\tx\n}"],
    "- a\n\t```\n\tb\n\t\tc\n\t```\nNext": ["b\n\tc"],
    "\t```\n\tb\n\t\tc\n\t```\nNext": ["b\n\tc"],
    "```make\n\tb\n```\nNext": ["\tb"],
    "```markdown\n```py\nx\n```\n# a\n```\nNext": ["```py\nx\n```\n# a"],
    "a\n\n    *b*\n\n      c\n\nNext": ["*b*\n\n  c"],
}


def render(page, text, reading="box.innerHTML"):
    return page.evaluate(
        f"""async (text) => {{
            const box = document.createElement("div");
            for (const node of (await import("./markdown.js")).markdown(text)) box.append(node);
            return {reading};
        }}""",
        text,
    )


def test_markdown(page):
    assert {text: render(page, text) for text in MARKDOWN} == MARKDOWN

    links = "[...box.querySelectorAll('a')].map((a) => a.href)"
    found = render(page, 'See https://a.example/x_(y). Or [it](https://b.example/ "t")', links)
    assert found == ["https://a.example/x_(y)", "https://b.example/"]
    found = render(page, "[https://a.example/short](https://a.example/the/whole)", links)
    assert found == ["https://a.example/the/whole"]

    code = "[...box.querySelectorAll('pre')].map((pre) => pre.textContent)"
    fenced = "1. a\n   ```\n   b\n\n    c\n   ```\n\n````\n```\n````\n```open\n# d"
    assert render(page, fenced, code) == ["b\n\n c", "```", "# d"]
    assert {text: render(page, text, code) for text in CODE_BLOCKS} == CODE_BLOCKS
    for text in CODE_BLOCKS:
        assert render(page, text, "[...box.querySelectorAll('p')].at(-1).textContent") == "Next"

    assert [render(page, text) for text in AS_WRITTEN] == [f"<p>{text}</p>" for text in AS_WRITTEN]
    assert render(page, "见https://a.example/x\u3002然后", links) == ["https://a.example/x"]
    cells = "[...box.querySelectorAll('td')].map((cell) => cell.textContent)"
    assert render(page, "a|b\n-|-\n|`x|y`|z|\n|`|`|", cells) == ["x|y", "z", "`", "`"]


@pytest.mark.slow
def test_a_model_that_loops_on_a_mark_does_not_hang_the_tab(page):
    marks = ("> ", "- ", "*a ", "[", "[a](", "`", "_a ", " ", "|", "http://", "a|b\n")
    for mark in (*marks, "\\[", "\\[\n", "\\(", " $a", "***a", "\t", "- a\nb\n", "- ```md\n"):
        start = time.monotonic()
        assert "end" in render(page, mark * 20000 + "end", "box.textContent")
        assert time.monotonic() - start < 10, mark


def test_by_keyboard_a_reply_streams_and_stops(page, server):
    expect(page.locator("#draft")).to_be_focused()
    page.keyboard.type("a")
    page.keyboard.press("Shift+Enter")
    page.keyboard.type(cue("endless") + "\n")
    reply = page.locator(".assistant")
    expect(reply).to_contain_text("Start on and on")
    expect(reply.locator("footer")).to_contain_text("tokens/s")
    expect(reply).to_have_attribute("aria-busy", "true")

    page.keyboard.press("Escape")
    expect(reply.locator("footer")).to_contain_text("stopped")
    wait_load(server, 0)
    wait_for(lambda: stored(page)[0]["messages"][1].get("finish") == "stopped", "the save")
    assert stored_texts(page)[0][0] == f"a\n{cue('endless')}"

    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#draft")).to_have_value(f"a\n{cue('endless')}")
    expect(reply).to_have_count(0)


def test_a_retry_without_an_answer_keeps_the_old_reply(page):
    reply = ask(page, "Hi")
    wait_stored(page, [["Hi", "Hello"]])
    held = []
    page.route("**/chat/completions", lambda route: held.append(route))
    reply.get_by_role("button", name="Retry").click()
    expect(reply).to_contain_text("Waiting")
    wait_for(lambda: stored(page) and held, "the request")
    assert stored_texts(page) == [["Hi", "Hello"]]
    held[0].fulfill(status=503, json={"error": {"message": "Too busy."}})
    expect(page.locator("#composer-error")).to_contain_text("Too busy")
    expect(reply).to_contain_text("Hello")

    reply.get_by_role("button", name="Retry").click()
    wait_for(lambda: stored_texts(page) == [["Hi", "Hello"]] and held[1:], "the request")
    chunk = {"choices": [{"delta": {"content": "New"}, "finish_reason": "stop"}]}
    held[1].fulfill(body=f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n")
    wait_stored(page, [["Hi", "New"]])


def test_an_edit_can_be_cancelled(page):
    ask(page, "Hi")
    draft, cancel = page.locator("#draft"), page.locator("#cancel")
    draft.fill("Unsent")
    for leave in (cancel.click, lambda: page.keyboard.press("Escape")):
        page.get_by_role("button", name="Edit").click()
        expect(page.locator(".message")).to_have_count(0)
        leave()
        expect(page.locator(".message")).to_contain_text(["Hi", "Hello"])
        expect(draft).to_have_value("Unsent")

    page.get_by_role("button", name="Edit").click()
    ask(page, "Other")
    expect(cancel).to_be_hidden()
    wait_stored(page, [["Other", "Hello"]])


def test_a_failed_export_or_delete_is_told(page):
    page.evaluate("window.asked = 0; navigator.storage.persist = async () => ++asked; null")
    for title in ("One", "Two"):
        page.get_by_role("button", name="New chat").click()
        ask(page, title)
    wait_stored(page, [["One", "Hello"], ["Two", "Hello"]])
    assert page.evaluate("asked") == 1

    def fail(method, key):
        page.evaluate(
            """([method, key]) => {
                const real = IDBObjectStore.prototype[method];
                IDBObjectStore.prototype[method] = function (given) {
                    if (given === key) throw new Error("bad disk");
                    return real.call(this, given);
                };
            }""",
            [method, key],
        )

    def export():
        with page.expect_download() as download:
            page.locator("#export").click()
        chats = json.loads(download.value.path().read_text())["chats"]
        return download.value.suggested_filename, [chat["title"] for chat in chats]

    one, two = (chat["id"] for chat in stored(page))
    note = expect(page.locator("#shelf-note"))
    assert export() == ("ngx_moe-chats.json", ["Two", "One"])
    fail("delete", one)
    page.get_by_label("Delete One").click()
    note.to_have_text('"One" was not deleted from storage: bad disk.')
    fail("get", one)
    assert export() == ("ngx_moe-chats-partial.json", ["Two"])
    note.to_contain_text("partial")
    fail("get", two)
    page.locator("#export").click()
    note.to_have_text("Nothing was exported: bad disk.")


def test_the_history_survives_a_reload_and_has_its_format(page):
    ask(page, "First")
    wait_stored(page, [["First", "Hello"]])
    [chat] = stored(page)
    assert chat.keys() == {"format", "id", "revision", "title", "updated", "messages"}
    assert (chat["format"], chat["title"]) == (1, "First")
    page.reload()
    expect(page.locator(".message")).to_contain_text(["First", "Hello"])

    page.get_by_role("button", name="New chat").click()
    expect(page.locator(".message")).to_have_count(0)
    ask(page, "Second")
    expect(page.locator("#chats a")).to_have_text(["Second", "First"])
    page.get_by_role("link", name="First").click()
    expect(page.locator(".user")).to_have_text("First")
    page.get_by_label("Delete First").click()
    expect(page.locator(".message")).to_have_count(0)
    wait_stored(page, [["Second", "Hello"]])


@pytest.mark.slow
def test_two_tabs_lose_nothing(visit, server):
    visitor = visit(server)
    one = visitor.tab()
    ask(one, "Both")
    wait_stored(one, [["Both", "Hello"]])
    two = visitor.tab(f"/chat/#chat/{stored(one)[0]['id']}")
    expect(two.locator(".assistant")).to_have_count(1)
    ask(two, "Seen")
    expect(one.locator(".user")).to_have_text(["Both", "Seen"])
    start = ["Both", "Hello", "Seen", "Hello"]
    wait_stored(one, [start])

    with frozen(server.engine_pid()):
        send(one, "One")
        expect(two.locator(".user")).to_have_count(3)
        send(two, "Two")
        wait_for(lambda: any("Two" in chat for chat in stored_texts(one)), "the second write")
    wait_for(lambda: [chat[-1] for chat in stored_texts(one)] == ["Hello"] * 2, "both replies")
    assert stored_texts(one) == [[*start, "One", "Hello"], [*start, "One", "", "Two", "Hello"]]
    for tab in (one, two):
        expect(tab.locator("#chats a")).to_have_count(2)


@pytest.mark.slow
def test_full_storage_loses_nothing(visit, server):
    visitor = visit(server)
    page = visitor.context.new_page()
    debugger = visitor.context.new_cdp_session(page)
    debugger.send("Storage.overrideQuotaForOrigin", {"origin": server.url, "quotaSize": 300_000})
    page = visitor.tab()
    ask(page, "Old")
    wait_stored(page, [["Old", "Hello"]])

    # Random, since the browser compresses. The server refuses it, which does not matter here.
    large = base64.b64encode(os.urandom(600_000)).decode()
    page.get_by_role("button", name="New chat").click()
    page.locator("#draft").evaluate("(draft, text) => { draft.value = text }", large)
    page.locator("#send").click()
    expect(page.locator("#storage-notice")).to_contain_text("storage is full")
    assert stored_texts(page) == [["Old", "Hello"]]

    page.get_by_role("link", name="Old").click()
    expect(page.locator("#chats a")).to_have_count(2)
    with page.expect_download() as download:
        page.get_by_role("button", name="Export").click()
    assert large in download.value.path().read_text()

    debugger.send("Storage.overrideQuotaForOrigin", {"origin": server.url})
    page.get_by_label("Delete Old").click()
    expect(page.locator("#storage-notice")).to_be_hidden()
    assert [chat[0] for chat in stored_texts(page)] == [large]


def test_format_1_is_imported_and_exported(page):
    def upload(text):
        file = {"name": "c.json", "mimeType": "application/json", "buffer": text.encode()}
        page.locator("#import-file").set_input_files(file)
        return expect(page.locator("#shelf-note"))

    kept = (ROOT / "t/stored/page-history-1.json").read_text()
    upload(kept).to_have_text("Chats imported: 1.")
    upload(kept).to_have_text("Chats imported: 0.")
    upload('{"format": 2}').to_contain_text("from a later release")
    upload(kept.replace("data:image", "https://x.example/")).to_contain_text("not an export")

    page.get_by_role("link", name="A dot").click()
    expect(page.locator(".user img")).to_have_js_property("naturalWidth", 1)
    expect(page.locator(".assistant")).to_contain_text("qwen · 9 tokens · 41.5 tokens/s")
    with page.expect_download() as download:
        page.get_by_role("button", name="Export").click()
    assert json.loads(download.value.path().read_text()) == json.loads(kept)


@pytest.mark.slow
def test_a_later_release_s_history_is_left_alone(page):
    ask(page, "Old")
    wait_stored(page, [["Old", "Hello"]])
    page.evaluate("""new Promise((ok) => {
        indexedDB.open("ngx_moe", 2).onsuccess = (event) => ok(event.target.result.close());
    })""")
    expect(ask(page, "New")).to_contain_text("Hello")
    expect(page.locator("#storage-notice")).to_contain_text("a later release")
    assert stored_texts(page) == [["Old", "Hello"]]


def test_keys_models_and_limits(visit, nginx, standin, tmp_path):
    (tmp_path / "keys").write_text(KEYS)
    models = "".join(
        f"moe_model {name} {{ file {standin(say=say, **QUICK)}; devices none; threads 1; "
        "context 1k; cache_size 16m; }"
        for name, say in [("one", HELLO), ("two", ["Oth", "er"])]
    )
    locations = "location /api/ { moe_pass one two; } location /ui { moe_ui /api; }"
    visitor = visit(nginx(configuration(locations, f"{models} moe_keys {tmp_path}/keys;")))
    page = visitor.tab("/ui", ready=False)
    for reason, key in [("needs a key", "é"), ("ASCII", "no"), ("not know", "alice-secret")]:
        expect(page.locator("#key-reason")).to_contain_text(reason)
        page.locator("#key").fill(key)
        page.keyboard.press("Enter")
    expect(page.locator("#model option")).to_have_text(["one", "two"])
    assert "secret" not in page.evaluate("JSON.stringify(localStorage)")

    expect(ask(page, "Hi")).to_contain_text("Hello there")
    page.locator("#model").select_option("two")
    expect(ask(page, "Hi")).to_contain_text("Other")
    expect(ask(page, "Hi").locator(".error")).to_contain_text("2 per day")

    page.get_by_role("link", name="Status").click()
    for text in ("Key: alice", "Requests in 1 d2 of 2 used", "of 50,000 used", "0 of 3 used"):
        expect(page.locator("#usage")).to_contain_text(text)
    expect(page.locator("#memory")).to_contain_text(re.compile(r"KV cache \d"))
    expect(page.locator("#client-settings")).not_to_contain_text("secret")

    page.get_by_role("button", name="Key").click()
    page.get_by_label("Remember").check()
    page.get_by_role("button", name="Use key").click()
    other = visitor.tab("/ui/")
    expect(other.locator("#model")).to_have_value("two")
    other.get_by_role("button", name="Key").click()
    other.get_by_role("button", name="Forget").click()
    expect(other.locator("#key-reason")).to_contain_text("needs a key")
    assert "secret" not in other.evaluate("JSON.stringify([localStorage, sessionStorage])")


def give(page, event, name, kind, content):
    page.locator("#draft").evaluate(
        """(draft, [event, name, type, bytes]) => {
            const data = new DataTransfer();
            data.items.add(new File([new Uint8Array(bytes)], name, {type}));
            draft.dispatchEvent(event === "paste" ? new ClipboardEvent(event, {clipboardData: data})
                : new DragEvent(event, {dataTransfer: data, bubbles: true}));
        }""",
        [event, name, kind, list(content)],
    )


@pytest.mark.slow
def test_images(visit, nginx, server, tmp_path):
    folder = scenes.write_seeing(tmp_path / "m", scenes.model("tied"))
    sighted = nginx(seeing(folder).replace(METRICS, METRICS + UI))
    page = visit(sighted).tab()
    pictures = [saved(drawn(96, 64, seed)) for seed in range(3)]
    with page.expect_file_chooser() as chooser:
        page.get_by_label("Attach images").click()
    chooser.value.set_files({"name": "a.png", "mimeType": "image/png", "buffer": pictures[0]})
    for shown, event in [(1, "paste"), (2, "drop")]:
        expect(page.locator("#attachments img")).to_have_count(shown)
        give(page, event, "b.png", "image/png", pictures[shown])
    expect(page.locator("#attachments img")).to_have_count(3)
    page.get_by_label("Remove image 2").click()
    for kind, fault in [("text/plain", "not a PNG"), ("image/png", "damaged")]:
        give(page, "drop", "bad", kind, b"text")
        expect(page.locator("#composer-error")).to_contain_text(fault)

    with page.expect_request("**/chat/completions") as sent:
        send(page, "What?")
    parts = sent.value.post_data_json["messages"][0]["content"]
    files = [base64.b64decode(part["image_url"]["url"].split(",")[1]) for part in parts[:-1]]
    assert files == [pictures[0], pictures[2]]
    wait_for(lambda: encoded(sighted) == 2, "the tower")
    expect(page.locator(".user img")).to_have_count(2)

    blind = visit(server).tab()
    give(blind, "paste", "a.png", "image/png", pictures[0])
    expect(blind.locator("#composer-error")).to_contain_text("does not read images")


@pytest.mark.slow
def test_the_status_is_live(visit, server):
    page = visit(server).tab()
    ask(page, "word " * 100)
    send(page, cue("endless"))
    page.get_by_role("link", name="Status").click()
    expect(page.locator("#throughput")).to_contain_text(re.compile("Generated: [1-9]"))
    expect(page.locator("#queue")).to_contain_text("Requests running: 1")
    expect(page.locator("#queue .line").first).to_be_attached()
    expect(page.locator("#memory .legend li")).to_contain_text(["Weights", "Saved prompts"])
    totals = server.http.get("/v1/status").json()["models"][0]["totals"]
    hits = f"{totals['cached_tokens']:,} of {totals['prompt_tokens']:,} prompt tokens"
    expect(page.locator("#tiles")).to_contain_text(hits)

    page.get_by_role("link", name="Chat", exact=True).click()
    page.get_by_role("button", name="Stop").click()
    expect(page.locator(".assistant").last).to_contain_text("stopped")


def test_client_settings_are_those_of_the_manual(visit, nginx, standin):
    model = standin(say=HELLO, **QUICK)
    server = nginx(serving(model, "context 128k; mlock off;", locations=UI, protocol="h2"))
    page = visit(server).tab("/chat/#status")
    manual = (ROOT / "docs/clients.md").read_text()
    names = re.findall(r"^\| \[([^]]+)\]\(#", manual, re.M)
    expect(page.locator("#client option")).to_have_text(names)

    manual = manual.replace("https://llm.lan:8443", server.url).replace("qwen", "test")
    for name in names:
        section = manual.split(f"\n## {name}\n")[1].split("\n## ")[0]
        page.locator("#client").select_option(name)
        shown = page.locator("#client-settings pre").all_text_contents()
        assert shown == re.findall(r"```\w+\n(.*?)\n```", section, re.S)


@pytest.mark.slow
def test_themes_and_a_phone(visit, server):
    page = visit(server, color_scheme="dark", **PHONE).tab()
    expect(page.locator("body")).not_to_have_css("background-color", "rgb(255, 255, 255)")
    page.get_by_label("Theme").select_option("light")
    page.reload()
    expect(page.locator("#model")).to_be_visible()
    expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")

    overflow = "[...document.querySelectorAll('html, main, #scroller')]"
    overflow += ".some((box) => box.scrollWidth > Math.min(box.clientWidth, 375))"
    ask(page, cue("rich") + " " + "wide" * 100)
    assert not page.evaluate(overflow)
    expect(page.locator("#shelf")).to_be_hidden()
    page.get_by_role("button", name="History").tap()
    page.get_by_role("button", name="New chat").tap()
    expect(page.locator("#shelf")).to_be_hidden()
    page.get_by_role("link", name="Status").tap()
    expect(page.locator("#memory .bar")).to_be_visible()
    assert not page.evaluate(overflow)


@pytest.mark.slow
def test_a_crash_a_failure_and_a_wrong_prefix_are_told(visit, nginx, standin, tmp_path):
    path = shutil.copy(standin(scripts=SCRIPTS), tmp_path)
    locations = UI + "location /lost/ { moe_ui /nothing/; }"
    server = nginx(serving(path, "context 128k; mlock off;", locations=locations))
    visitor = visit(server)
    page = visitor.tab()
    reply = send(page, cue("endless"))
    expect(reply).to_contain_text("Start on")
    kill_engine(server)
    expect(reply.locator(".error")).to_contain_text("engine")
    expect(reply).to_contain_text("Start on")

    server.wait_healthy()
    os.utime(path)
    reply.get_by_role("button", name="Retry").click()
    expect(page.locator("#server-notice")).to_contain_text(re.compile("has failed: .*rewritten"))
    expect(page.locator("#composer-error")).to_contain_text("The earlier reply is kept")
    expect(reply).to_contain_text("Start on")

    lost = visitor.tab("/lost/", ready=False)
    expect(lost.locator("#server-notice")).to_contain_text("/nothing/status answered with status")


@pytest.mark.slow
def test_loading_and_a_card_s_memory(visit, nginx, emulator, standin):
    model = standin(shape="35b-a3b", layers=1, hollow=True)
    config = on(emulator(), model, "cpu_experts 0; context 256; batch 8;", locations=UI)
    server = nginx(config, wait=False)
    engine = server.engine_pid()
    wait_for(lambda: health(server).get("percent"), "progress")
    with frozen(engine):
        percent = health(server)["percent"]
        page = visit(server).tab("/chat/#status")
        expect(page.locator("#server-notice")).to_have_text(f"Loading test: {percent}%")
        expect(page.locator("progress")).to_have_js_property("value", percent)
    expect(page.locator("#server-notice")).to_be_hidden()

    [gpu] = server.http.get("/v1/status").json()["models"][0]["plan"]["gpus"]
    bar = page.get_by_label(f"GPU 0: {gpu['name']}")
    filled = sum(part.bounding_box()["width"] for part in bar.locator("span").all())
    share = filled / bar.bounding_box()["width"]
    assert share == pytest.approx(gpu["bytes"] / gpu["total_bytes"], abs=0.01)
