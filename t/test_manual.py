"""The manual names all that there is, its links lead somewhere, and its configurations work."""

import re
import subprocess

import pytest

from t.harness import configuration
from tests.images import scenes
from tests.models.gguf_form import write_model
from tests.models.vision import write_mmproj
from tests.probe import BUILD, ROOT

PAGES = {path: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
REFERENCE = PAGES[ROOT / "docs/directives.md"]
MODULE = "".join(path.read_text() for path in ROOT.glob("ngx_moe_module/*.c"))


def documented(in_model):
    entry = (
        r"### (\w+)\n\n    Syntax:  \1\b.*\n(?: {13}.*\n)*    Default: .+\n    Context: (.+)\n\n\S"
    )
    found = re.findall(entry, REFERENCE)
    return {name for name, context in found if (context == "moe_model") == in_model}


def test_every_directive_of_the_module_has_its_entry():
    assert documented(False) == set(re.findall(r'ngx_string\("(\w+)"\),\s+\.type', MODULE))


def test_every_directive_of_a_model_has_its_entry():
    table = (ROOT / "engine/run/settings.c").read_text().split("} directives[] = {")[1]
    engines = re.findall(r'^    \{"(\w+)", "', table.split("};")[0], re.MULTILINE)
    assert documented(True) == {*engines, "file", "alias"}


def test_every_variable_has_its_row():
    names = re.findall(r'ngx_string\("(moe_\w+)"\),\s+\.get_handler', MODULE)
    assert set(re.findall(r"^\| `\$(\w+)`", REFERENCE, re.MULTILINE)) == {*names, "moe_key"}


def anchors(text):
    titles = re.findall(r"^#+ (.+)", re.sub(r"(?s)```.*?```", "", text), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", PAGES[page])
    for file, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
        target = (page.parent / file).resolve() if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(PAGES[target]), f"{file}#{anchor}"
    assert page.name == "README.md" or f"(docs/{page.name})" in PAGES[ROOT / "README.md"]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("manual"), scenes.model("routed")
    write_model(folder / "m.gguf", model, "Q8_0")
    write_mmproj(folder / "mmproj.gguf", model)
    return folder


def as_whole(text, model):
    """Puts an excerpt where it belongs, and defines the models that it only names."""
    text = re.sub(r"(?m)^(load_module .*|\.\.\.)$", "", text)
    named = set(re.findall(r"moe_pass (\w+);", text)) - set(re.findall(r"moe_model (\w+)", text))
    models = "".join(f"moe_model {name} {{ file {model}; }}" for name in named)
    if re.search(r"(?m)^(moe_model|server|upstream|map|log_format|limit_req_zone) ", text):
        return configuration("", text + models)
    return configuration(text, models)


EXCERPTS = {
    f"{page.name}-{number}": text
    for page in PAGES
    for number, text in enumerate(re.findall(r"(?s)```nginx\n(.*?)```", PAGES[page]))
}


@pytest.mark.parametrize("name", EXCERPTS)
def test_a_configuration_passes(nginx, files, name):
    text = re.sub(r"(mmproj +)/[^\s;]+", rf"\1{files}/mmproj.gguf", EXCERPTS[name])
    text = re.sub(r"/srv/models/[^\s;]+", f"{files}/m.gguf", text)
    text = text.replace("/var/cache/", "@PREFIX@/")
    text = re.sub(r"(listen +)[\d.:]+", r"\g<1>unix:@PREFIX@/socket", text)
    server = nginx(as_whole(text, files / "m.gguf"), start=False)
    with (server.prefix / "moe.keys").open("w") as keys:
        subprocess.run([BUILD / "moectl", "key", "reader"], stdout=keys, check=True)
    done = server.command("-t")
    assert done.returncode == 0, done.stderr
