"""What each flag becomes."""

import re
import subprocess
from collections import Counter

import pytest

from tests.models.standin import write_gguf
from tests.needs import named
from tests.probe import BUILD, ROOT
from tests.translate.program import PUBLISHED, model_block, notes, run, switched_on, translate

EXPECTED = {
    "small-card": "context 131072|parallel 1|kv_cache q4_0|# gpu_layers 35|# cpu_experts 36|"
    "# threads 6 batch=12|# batch 1024|# mlock on",
    "two-cards": "context 90112|kv_cache q8_0|# kv_cache q8_0 cpu|# tensor_split 1 1|"
    "# gpu_layers all|# cpu_experts all",
    "long-dashes": "parallel 2|kv_cache q8_0|mmproj /mmproj-f16.gguf|reasoning off|"
    "# mmproj /mmproj-f16.gguf cpu|# devices 0|# gpu_layers all|# cpu_experts 28|# batch 512",
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_commands(name):
    text = translate(*PUBLISHED[name].split(), cwd="/")
    assert model_block(text) == EXPECTED[name].split("|")
    assert not {"Unknown", "Not supported"} & notes(text).keys()
    assert switched_on(text) == translate(PUBLISHED[name], keep=True, cwd="/")


@pytest.mark.parametrize(
    ("command", "block"),
    [
        ("-c 0 -np -1", ""),
        ("-c 4096 -c 8192 -np 4", "context 8192|parallel 4"),
        ("-a one,two -a one,three", "alias two three"),
        ("-ctk q8_0", "kv_cache q8_0 f16"),
        ("-ctk bf16 -ctv q5_1", "kv_cache f16 q8_0"),
        ("-ctk tbqp3_0 -ctv tbqp3", "kv_cache tbqp3 tbq3"),
        ("-nkvo", "# kv_cache auto cpu"),
        ("-nkvo -kvo", ""),
        ("--temp 0.6 --top-k -1 --min-p 0", "sampling temperature=0.6 top_k=0 min_p=0"),
        ("--top-p .9 --presence-penalty -1", "sampling top_p=.9 presence_penalty=-1"),
        ("--repeat-penalty 1.1", "sampling repetition_penalty=1.1"),
        ("--frequency-penalty 1", "sampling frequency_penalty=1"),
        ("--reasoning-budget 0", "reasoning off"),
        ("--reasoning-budget -1", ""),
        ("-rea on --reasoning-budget 99", "reasoning on budget=99"),
        ("""--chat-template-kwargs '{"enable_thinking":false}'""", "reasoning off"),
        ("""--chat-template-kwargs '{"preserve_thinking":true}'""", "reasoning auto preserve"),
        ("--chat-template-file /t.jinja", "template /t.jinja"),
        ("--spec-type draft-mtp --spec-draft-n-max 3 -md /d", "speculate mtp depth=3 file=/d"),
        ("--spec-type ngram-mod:n_max=64,n_min=2 --spec-type mtp", "speculate auto depth=31"),
        ("--spec-type ngram-mod", "speculate ngram"),
        ("--spec-type none", "speculate off"),
        ("-md /small.gguf --draft-max 8", ""),
        ("-mm /v --image-max-tokens 512", "mmproj /v max_tokens=512"),
        ("--no-mmproj", "mmproj off"),
        ("-cram 4096 --slot-save-path /slots", "cache_size 4096m|cache_path /slots"),
        ("-cram 0", ""),
        ("--no-cache-prompt --slot-save-path /slots", "cache_size 0"),
        ("-ngl 0 -ts 1,1 -ncmoe 0", "# devices none"),
        ("-dev none -ngl 99", "# devices none"),
        ("-ngl auto", ""),
        ("-ngl all -ncmoe 999", "# gpu_layers all|# cpu_experts all"),
        ("-ot .ffn_.*_exps.=CPU", "# cpu_experts all"),
        ("-ot .ffn_(up|down)_exps.=CPU", ""),
        (r"-ot blk\.1[0-9]\.ffn_.*_exps=CPU", ""),
        ("-dev CUDA2,CUDA0 -ts 3/1/0", "# devices 2 0|# tensor_split 3 1"),
        ("-sm none -mg 1 -ts 1,1", "# devices 1"),
        ("-sm none -mg 1 -dev CUDA0,CUDA3", "# devices 3"),
        ("-t -1 -tb 8", "# threads auto batch=8"),
        ("-b 4096", ""),
        ("-b 256", "# batch 256"),
        ("-b 1024 -ub 2048", "# batch 1024"),
        ("-ub 2 -np 4", "parallel 4|# batch 4"),
    ],
)
def test_meanings(command, block):
    assert "|".join(model_block(translate(command))) == block


def test_layers_are_counted_in_the_file(tmp_path):
    model = write_gguf(tmp_path / "m.gguf", layers=8, hollow=True)
    for command, block in {
        "-ngl 9 -ncmoe 8": ["gpu_layers all", "cpu_experts all"],
        "-ngl 8 -ncmoe 3": ["gpu_layers 7", "cpu_experts 3"],
        "-ngl 4 -ncmoe 2": ["gpu_layers 3", "cpu_experts 5"],
    }.items():
        assert model_block(translate("-m", model, *command.split(), keep=True)) == block
        subprocess.run([BUILD / "moectl", "plan", model, "--gpu", "6g", *block], check=True)
    assert "at least" in notes(translate("-ngl 4 -ncmoe 2"))["Works differently"]["-ncmoe"]


def test_notes():
    command = "-hf a/b --jinja --lora x -sm row -dev Vulkan0 --novel 1 2 -c 8192 -np 2 stray"
    assert {title: set(found) for title, found in notes(translate(command)).items()} == {
        "To do": {"file"},
        "Works differently": {"-c"},
        "No longer needed": {"--jinja"},
        "Not supported": {"-hf", "--lora", "-sm", "-dev Vulkan0"},
        "Unknown": {"--novel", 'a word after "np"'},
    }


@pytest.mark.parametrize(
    ("command", "listen", "warning"),
    [
        ("--jinja", "127.0.0.1:8080", ""),
        ("--host localhost --port 9", "127.0.0.1:9", ""),
        ("--host ::1", "[::1]:8080", ""),
        ("--host /run/a.sock", "unix:/run/a.sock", ""),
        ("--host 0.0.0.0", "0.0.0.0:8080", "anyone"),
        ("--host ::", "[::]:8080", "anyone"),
        ("--host 0.0.0.0 --api-key k", "0.0.0.0:8080", "in the clear"),
        ("--host a.lan --api-key k --ssl-cert-file c --ssl-key-file k", "a.lan:8080 ssl", ""),
    ],
)
def test_addresses(command, listen, warning):
    text = translate(command)
    assert f"listen {listen};" in text
    said = notes(text)["To do"].get(listen.split()[0], "")
    assert warning in said
    assert bool(said) == bool(warning)


def test_no_secret_is_printed():
    text = translate(
        "LLAMA_API_KEY=secret HF_TOKEN=secret LLAMA_NEW=secret llama-server --api-key=secret "
        "--api-key secret,secret secret -hft secret --apikey secret --token=secret "
        "-mu https://me:secret@host/m"
    )
    assert not re.search(r"secret(?!s are left out)", text)
    assert "moe_keys moe.keys;" in text


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("-c", "-c lacks a value"),
        ("-m --jinja", "-m lacks a value"),
        ("-m ''", "the path is empty"),
        ("-c lots", '-c: "lots" is not a whole number'),
        ("-c 99999999999999999999", "is not a whole number"),
        ("-np 1000", "-np: parallel: .* from 1 to 256"),
        ("-ctk q3", '"q3" is not f16'),
        ("--temp hot", "temperature must be a number"),
        ("--reasoning maybe", '"maybe" is not auto, on or off'),
        ("-ts a,b", "-ts: tensor_split"),
        ("-ts " + "1," * 99, "more than 64 items"),
        ("-sm none -mg 1 -dev CUDA0", "no card 1"),
        ("--mlock=false", "--mlock takes no value"),
        ("--port 70000", "not from 1 to 65535"),
        ("--host 'a;b'", "not an address"),
        ("--api-prefix '/a{'", "not a path"),
        ("--path '/$uri'", 'cannot take a "\\$"'),
        ("--ssl-key-file k", "TLS needs both"),
        ("--chat-template-kwargs [1]", "not a JSON object"),
        ("-a default=x", "a model's id"),
        (f"-m /{'a/' * 1500}m", "too long for nginx"),
    ],
    ids=lambda value: value[:24],
)
def test_bad_values(command, cause):
    done = run(command)
    assert (done.returncode, done.stdout) == (2, "")
    assert re.search(cause, done.stderr), done.stderr


def test_no_flag_is_in_the_table_twice():
    source = (ROOT / "tools/moectl/translate_flags.c").read_text()
    source = re.sub(r'(NOT_\w+\(|SETS_TO\(\w+, )(\s*"(\\.|[^"\\])*")+', "", source)
    lists = re.findall(r'"(.*?)"', source[source.index("groups[]") : source.index("\n};")])
    counts = Counter(name.rstrip("=?") for names in lists for name in names.split())
    assert len(counts) > 500
    assert [name for name, count in counts.items() if count > 1] == []


# ik_llama.cpp gives these a value more, or less, and both forms are taken.
LONGER_IN_IK = {"--webui", "--context-shift", "--lora-scaled", "--control-vector-scaled"}
SHORTER_IN_IK = {"-dr"}


@pytest.fixture(scope="module")
def llama_help():
    line = [named("MOE_LLAMA_CPP") / "llama-server", "--help"]
    return subprocess.run(line, capture_output=True, text=True, check=True).stdout


@pytest.mark.slow
def test_every_flag_of_llama_server_is_known_with_its_values(llama_help):
    def quickly(*words):
        done = run("llama-server", *words, program=BUILD / "moectl")
        return done.stdout + done.stderr

    # A description starts in this column, unless the flags reach it.
    column = llama_help.index("print usage") - llama_help.index("-h, ")
    checked = 0
    for line in re.findall(r"(?m)^-[\w-]*\w.*", llama_help):
        head = line[:column] if line[column - 2 : column] == "  " else line
        names, values = re.fullmatch(r"((?:-[\w.-]+,? *)+)(.*)", head.strip()).groups()
        optional = values.startswith("[on")
        count = 2 if values == "START END" else int(bool(values))
        for name in re.findall(r"-[\w.-]+", names):
            # A stray word tells how many were taken, unless the value is refused first.
            assert "Unknown" not in quickly(name, *["1"] * count), name
            if name not in LONGER_IN_IK:
                said = quickly(name, *["1"] * count, "stray")
                assert "a word after" in said or said.startswith("moectl translate:"), name
            if count and not optional and name not in SHORTER_IN_IK:
                assert "lacks a value" in quickly(name, *["1"] * (count - 1)), name
            checked += 1
    assert checked > 350

    for variable in re.findall(r"\(env: (\w+)\)", llama_help):
        done = run(f"{variable}=1 llama-server", program=BUILD / "moectl")
        assert "Unknown" not in done.stdout, variable
