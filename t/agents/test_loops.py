"""Each agent reads its task from a file, writes another, and reports.

The model is scripted. It writes only when the task's cue has come back in a tool's result.
"""

import json
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor

import pytest

from t.agents.clients import ClaudeCode, Codex, Hermes
from t.agents.site import Site
from t.harness import wait_for
from t.jobs import frozen
from tests.models.scripts import FORMS, RESULT, cue, cut

pytestmark = pytest.mark.slow

AGENTS = [Codex, Hermes, ClaudeCode]


def text_for(kind):
    return f'\tif a < b:\n    print("{kind.title}: é😀\\n</parameter>", {{"n": 1.0}})\n\n123\n'


def scripts(call):
    heredoc = f"cat > out.txt <<'END'\n{text_for(Codex)}END"
    steps = {
        "Codex": call("exec_command", cmd="cat task.txt", login=False, yield_time_ms=30000),
        "Codex writes": call("exec_command", yield_time_ms=30000, login=False, cmd=heredoc),
        "hermes-agent": call("read_file", limit=10, path="task.txt"),
        "hermes-agent writes": call("write_file", content=text_for(Hermes), path="out.txt"),
        "Claude Code": call("Read", limit=10, file_path="task.txt"),
        "Claude Code writes": call("Write", content=text_for(ClaudeCode), file_path="out.txt"),
    }
    turn = "<think>\nNext step.\n</think>\n\n{}"
    return {name: cut(turn.format(step), 7) for name, step in steps.items()} | {RESULT: "Done."}


@pytest.fixture(scope="module", params=FORMS)
def site(request, module_nginx, standin, tmp_path_factory):
    template, call = FORMS[request.param]
    model = standin(scripts=scripts(call), template=template)
    return Site(module_nginx, model, tmp_path_factory.mktemp("site"))


@pytest.fixture
def hire(site, tmp_path_factory):
    def make(kind):
        agent = kind(site, tmp_path_factory.mktemp(kind.__name__))
        (agent.project / "task.txt").write_text(cue(f"{kind.title} writes"))
        return agent

    return make


def work(agent):
    assert agent.ask(f"{agent.name}: {cue(agent.title)}") == "Done."
    assert (agent.project / "out.txt").read_text() == text_for(type(agent))
    turns = agent.turns(3)
    assert [(turn.status, turn.finish) for turn in turns] == [
        ("200", "tool_calls"),
        ("200", "tool_calls"),
        ("200", "stop"),
    ]
    return turns


@pytest.mark.parametrize("kind", AGENTS)
def test_alone(hire, kind):
    last = json.dumps(work(hire(kind))[-1].body)
    # Claude Code has its thoughts omitted, and so sealed. hermes-agent never sends them back.
    thought = b64encode(b"Next step.").decode() if kind is ClaudeCode else "Next step."
    assert (thought in last) == (kind is not Hermes)


def test_all_at_once(site, hire):
    agents = [hire(kind) for kind in AGENTS]
    with ThreadPoolExecutor() as pool:
        with frozen(site.server.engine_pid()):
            working = [pool.submit(work, agent) for agent in agents]
            for agent in agents:
                wait_for(lambda name=agent.name: site.has_received(f"{name}: "), agent.name)
        for each in working:
            each.result()
