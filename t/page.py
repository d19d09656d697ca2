"""The page in headless Chromium. MOE_BROWSER names another executable.

A script's uncaught error, a breach of the page's policy or a request to another origin fails the
test that owns the browser.
"""

import contextlib
import os
import shutil
import subprocess
from collections.abc import Iterator
from typing import Any

import pytest
from playwright.sync_api import Browser, BrowserContext, Locator, Page, expect, sync_playwright

from t.harness import PATIENCE, Nginx

UI = "location /chat/ { moe_ui /v1/; }"
PHONE = {"viewport": {"width": 375, "height": 720}, "has_touch": True, "is_mobile": True}


@contextlib.contextmanager
def chromium() -> Iterator[Browser]:
    path = os.environ.get("MOE_BROWSER") or shutil.which("chromium")
    if not path or subprocess.run([path, "--version"], capture_output=True).returncode:
        pytest.skip("there is no working chromium on PATH, and MOE_BROWSER names no other")
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--no-proxy-server"])


class Visitor:
    """One person's browser, with storage of its own."""

    def __init__(self, browser: Browser, server: Nginx, **options: Any) -> None:
        self.url = server.url
        self.faults: list[str] = []
        self.context: BrowserContext = browser.new_context(
            ignore_https_errors=True, permissions=["clipboard-read", "clipboard-write"], **options
        )
        self.context.set_default_timeout(PATIENCE * 1000)
        self.context.on("weberror", lambda found: self.faults.append(str(found.error)))
        self.context.on("console", lambda message: self._logged(message.text))
        self.context.on("request", lambda request: self._requested(request.url))

    def _logged(self, text: str) -> None:
        if "Content Security Policy" in text or "Trusted" in text:
            self.faults.append(text)

    def _requested(self, url: str) -> None:
        if not url.startswith((self.url + "/", "data:", "blob:")):
            self.faults.append(f"a request for {url}")

    def tab(self, path: str = "/chat/", ready: bool = True) -> Page:
        page = self.context.new_page()
        page.on("dialog", lambda dialog: dialog.accept())
        page.goto(self.url + path)
        if ready:
            expect(page.get_by_label("Model", exact=True).first).to_be_visible()
        return page

    def close(self) -> None:
        self.context.close()
        assert not self.faults


def send(page: Page, text: str) -> Locator:
    """Returns the reply, which may still be running."""
    replies = page.locator(".assistant")
    earlier = replies.count()
    page.locator("#draft").fill(text)
    page.locator("#send").click()
    return replies.nth(earlier)


def ask(page: Page, text: str) -> Locator:
    reply = send(page, text)
    expect(reply).to_have_attribute("aria-busy", "false")
    return reply


def stored(page: Page) -> list[dict[str, Any]]:
    """The history as docs/page.md describes it, oldest first, read without the page's code."""
    chats = page.evaluate("""async () => {
        const done = (call) => new Promise((ok) => (call.onsuccess = () => ok(call.result)));
        const base = await done(indexedDB.open("ngx_moe"));
        const both = base.transaction(["chats", "messages"]);
        const [chats, messages] = await Promise.all(
            ["chats", "messages"].map((name) => done(both.objectStore(name).getAll())));
        base.close();
        return chats.map((chat, i) => ({...chat, messages: messages[i]}));
    }""")
    return sorted(chats, key=lambda chat: chat["updated"])


def stored_texts(page: Page) -> list[list[str]]:
    return [[message["content"] for message in chat["messages"]] for chat in stored(page)]
