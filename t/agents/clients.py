"""Real agents, each in an empty home, set up by the very blocks of docs/clients.md."""

import os
import re
import subprocess
from pathlib import Path
from typing import ClassVar

from t.agents.site import WINDOW, Request, Site
from t.harness import wait_for
from tests.probe import ROOT

# Only a hang takes this long.
PATIENCE = 300


def installed(pattern: str) -> Path:
    (path,) = Path(os.environ["MOE_AGENTS"]).glob(pattern)
    return path


class Agent:
    """`project` is where it works. Its requests come with the key `name`."""

    title: ClassVar[str]  # of its section in the manual
    path: ClassVar[str]  # where it asks for replies
    quiet_settings: ClassVar[str] = ""  # these two turn off telemetry, updates and downloads
    quiet_environment: ClassVar[dict[str, str]] = {}

    def __init__(self, site: Site, folder: Path) -> None:
        self.site, self.name = site, folder.name
        self.home, self.project = folder / "home", folder / "project"
        temporary = folder / "tmp"
        for each in self.home, self.project, temporary:
            each.mkdir(parents=True)
        self.environment = self.quiet_environment | {
            "HOME": str(self.home),
            "TMPDIR": str(temporary),
            "PATH": os.defpath,
            "LANG": "C.UTF-8",
            "MOE_API_KEY": site.add_key(self.name),
        }
        section = self._section()
        (self.exports,) = re.findall(r"```sh\n(.*?)```", section, re.S)
        for name, text in re.findall(r"`~/(\S+)`:\n\n```\w+\n(.*?)```", section, re.S):
            (self.home / name).parent.mkdir()
            (self.home / name).write_text(self.quiet_settings + text)

    def _section(self) -> str:
        manual = (ROOT / "docs/clients.md").read_text()
        text = manual.partition(f"\n## {self.title}\n")[2].partition("\n## ")[0]
        text = text.replace("https://llm.lan:8443", self.site.server.url)
        text = text.replace("/path/to/ca.pem", str(self.site.authority))
        return text.replace("131072", str(WINDOW))

    def command(self, prompt: str, resume: bool) -> list[str | Path]:
        raise NotImplementedError

    def run(self, prompt: str, resume: bool = False) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            ["sh", "-c", self.exports + 'exec "$@"', "sh", *self.command(prompt, resume)],
            cwd=self.project,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            check=False,
        )

    def ask(self, prompt: str, resume: bool = False) -> str:
        """The last line of the answer that ends its turn."""
        result = self.run(prompt, resume)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout.strip().rpartition("\n")[2]

    def turns(self, count: int) -> list[Request]:
        """Its requests that offered tools, once nginx has logged at least `count` of them."""

        def logged() -> list[Request] | None:
            asked = (each for each in self.site.requests(self.name) if each.path == self.path)
            found = [each for each in asked if each.body.get("tools")]
            return found if len(found) >= count else None

        return wait_for(logged, f"{count} requests of {self.name}")


class Codex(Agent):
    title, path = "Codex", "/v1/responses"
    quiet_settings = """
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features.plugins = false
features.apps = false
"""

    def command(self, prompt: str, resume: bool) -> list[str | Path]:
        program = installed("lib/*/site-packages/codex_cli_bin/bin/codex")
        options = ["--skip-git-repo-check", "--sandbox", "danger-full-access"]
        return [program, "exec", *options, *["resume", "--last"] * resume, prompt]


class ClaudeCode(Agent):
    title, path = "Claude Code", "/v1/messages"
    quiet_environment: ClassVar = {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}

    def command(self, prompt: str, resume: bool) -> list[str | Path]:
        program = installed("lib/*/site-packages/claude_agent_sdk/_bundled/claude")
        options = ["--permission-mode", "acceptEdits", *["--continue"] * resume]
        return [program, *options, "--print", prompt]


class Hermes(Agent):
    title, path = "hermes-agent", "/v1/chat/completions"
    quiet_settings = """
display: {show_reasoning: false}
model_catalog: {enabled: false}
security: {allow_lazy_installs: false, tirith_enabled: false}
"""

    def command(self, prompt: str, resume: bool) -> list[str | Path]:
        return [installed("bin/hermes"), "chat", "--quiet", *["--continue"] * resume, "-q", prompt]
