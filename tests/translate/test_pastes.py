"""One command, in the forms in which people come by it."""

import os
import random
import re
import subprocess

import pytest

from tests.translate.program import MOECTL, model_block, notes, run, translate

PLAIN = ["-m", "/my models/m.gguf", "--ctx-size", "8192", "--top-k", "-1", "--jinja"]
MODEL, REST = "-m '/my models/m.gguf'", "--ctx-size 8192 --top-k -1 --jinja"

PASTES = {
    "program": f"./build/bin/llama-server {MODEL} {REST}",
    "prompt": f"$ llama-server {MODEL} {REST}",
    "long-prompt": f"me@box:~/src$ llama-server {MODEL} \\\n> {REST}",
    "backslashes": f"llama-server \\\n  {MODEL} \\  \n  {REST} \\\n",
    "joined-lines": f"llama-server \\ {MODEL} \\ {REST}",
    "no-continuations": f"llama-server\n  {MODEL}\n\n  {REST}\n",
    "cmd": f'C:\\llama> llama-server.exe ^\r\n -m "/my models/m.gguf" ^\r\n {REST}\r\n',
    "powershell": f"PS C:\\> & '.\\bin\\llama-server.exe' `\r\n {MODEL} `\r\n {REST}",
    "dashes": "–m '/my models/m.gguf' —ctx‑size 8192 –top-k –1 -–jinja",
    "curly": f"-m “/my models/m.gguf” {REST}",
    "curly-single": f"--model=‘/my models/m.gguf’ {REST}",
    "spaces": f"\ufeffllama-server\u00a0{MODEL}\u202f{REST}\u200b",
    "equals": "--model=/my\\ models/m.gguf --ctx_size=8192 --top_k=-1 --jinja",
    "comments": f"#!/bin/sh\n# it's good\nllama-server {MODEL} \\ # big\n `# fast` {REST} # -c 1",
    "markdown": f"```bash\nllama-server {MODEL} {REST}\n```",
    "wrappers": f"sudo -E nohup taskset -c 0-5 llama-server {MODEL} {REST} > log 2>&1 &",
    "script": f"cmake --build b -t llama-server && cd b; ./llama-server {MODEL} {REST} | tee -a x",
    "variables": 'export D="/my models"\nllama-server -m "$D/m.gguf" -c ${N:-8192} --top-k -1 '
    "--jinja",
    "flags-in-a-variable": f'A="-c 8192 --top-k -1"\nB=""\nllama-server {MODEL} $A $B --jinja',
    "cmd-variables": 'set DIR=/my models\r\nSET A=-c 8192 --top-k -1\r\nset "M=%dir%/m.gguf"\r\n'
    'llama-server.exe -m "%M%" %A% --jinja',
    "background": f"llama-server {MODEL} {REST} --port 8080&",
    "redirection": f"llama-server {MODEL} {REST} --port 8080>log",
    "pipe": f"llama-server {MODEL} {REST} --port 8080|tee log",
    "mark-after-value": f"llama-server {MODEL}\\ -c 8192\\ --top-k -1\\ --jinja",
    "mark-before-flag": f"llama-server \\{MODEL} \\-c 8192 \\--top-k -1\\--jinja",
    "unnamed-program": f"$BIN {MODEL} {REST}",
    "unit": f"[Service]\nExecStart=/opt/llama-server {MODEL} {REST}\nRestart=always\n",
    "environment": "LLAMA_ARG_MODEL='/my models/m.gguf' LLAMA_ARG_CTX_SIZE=1 llama-server " + REST,
}


@pytest.fixture(scope="module")
def plain():
    text = translate(*PLAIN)
    assert 'file "/my models/m.gguf";' in text
    return body(text)


def body(text):
    assert "Unknown" not in notes(text)
    return text.partition("\n\n")[2]


@pytest.mark.parametrize("name", PASTES)
def test_as_a_string_and_on_standard_input(plain, name):
    assert body(translate(PASTES[name])) == plain
    assert body(translate(input=PASTES[name])) == plain


@pytest.mark.parametrize(
    "words",
    [
        ["$", "llama-server", *PLAIN],
        ["-m /my models/m.gguf", "--ctx-size 8192", *PLAIN[4:]],
        [*PLAIN[:3], "8192 --top-k", "-1", "--jinja"],
        ["-m", "“/my", "models/m.gguf”", *PLAIN[2:]],
        [*PLAIN[:2], "—ctx-size\u00a08192", "^", "—top-k", "−1", " ", " --jinja\r"],
    ],
)
def test_as_a_shell_has_split_it(plain, words):
    assert body(translate(*words)) == plain


def test_typography_inside_a_value_stays():
    name = "/Bob’s — “best”.gguf"
    assert f'file "{name}";' in translate("-m", name)
    assert f'file "{name}";' in translate(f'-m "{name}"')
    assert r'file "C:\\models\\new.gguf";' in translate(r"-m C:\models\new.gguf")


@pytest.mark.parametrize(
    "value",
    [
        "‘{“enable_thinking”: false}’",
        r'"{\"enable_thinking\": false}"',
        '{"enable_thinking":false}',
        '{"enable_thinking": false}',
        '"{""enable_thinking"":false}"',
        "{enable_thinking:false}",
    ],
)
def test_json(value):
    assert model_block(translate(f"--chat-template-kwargs {value}")) == ["reasoning off"]


def test_variables():
    text = translate(
        "$env:LLAMA_ARG_N_PARALLEL=2\nset LLAMA_ARG_KV_OFFLOAD=false\n"
        "CUDA_VISIBLE_DEVICES=1,0 LLAMA_ARG_MLOCK=0 LLAMA_ARG_CPU_MOE=1 llama-server"
    )
    assert model_block(text) == ["parallel 2", "# kv_cache auto cpu", "# cpu_experts all"]
    assert "\nenv CUDA_VISIBLE_DEVICES=1,0;\n" in text


def test_a_scripts_variable_is_not_the_flag_of_that_name():
    text = translate("path=/srv/models\nport=9\nC=4096\nllama-server -m $path/m.gguf -c $C")
    assert text == translate("llama-server -m /srv/models/m.gguf -c 4096")


def test_paths_start_where_the_command_would(tmp_path):
    (tmp_path / "m.gguf").touch()
    for path in ("m.gguf", "./m.gguf", "~/m.gguf", "$HOME/m.gguf", "$(pwd)/m.gguf"):
        text = translate(f"-m {path}", cwd=tmp_path, env=os.environ | {"HOME": str(tmp_path)})
        assert f"file {tmp_path}/m.gguf;" in text
        assert not notes(text)
    assert "not found" in notes(translate("-m $MODELS/m.gguf"))["To do"]["-m"]


@pytest.mark.parametrize(
    "words",
    [
        "-t $(nproc)",
        '-t "$(nproc --all)"',
        "-t `nproc`",
        "--port ${PORT}",
        "--host %HOST%",
        "-c $((128*1024))",
        "-c $(( 1 << 17 ))",
        "--temp $T",
    ],
)
def test_a_value_that_needs_a_shell_is_left_to_the_default(plain, words):
    text = translate(f"llama-server {words} {MODEL} {REST}")
    assert body(text) == plain
    assert "default" in notes(text)["To do"][words.split()[0]]


def test_unknown_flags_in_a_variable_are_noted():
    assert 'a variable after "c"' in notes(translate("llama-server -c 9 $MORE"))["To do"]


def test_operators_inside_a_value_stay():
    assert "/<a>|b&c.gguf;" in translate("-m /<a>|b&c.gguf")


@pytest.mark.parametrize("prompt", ["", "(base) me@box:~$", "[me@box llama]$", "me@box llama %"])
def test_prompts_and_folders(prompt):
    text = translate(f"{prompt} docker run -p8000:8080 -v/data:/m image -m /m/a.gguf")
    assert "file /data/a.gguf;" in text
    assert "listen 0.0.0.0:8000;" in text
    text = translate(f"{prompt} cd /opt/; cd llama && ./llama-server -m models/a.gguf; cd /")
    assert "file /opt/llama/models/a.gguf;" in text


def test_a_folder_that_is_not_known():
    assert "cd" in notes(translate('cd "$(dirname "$0")"\nllama-server -m a.gguf'))["To do"]


def test_what_is_around_the_command_is_not_lost_in_silence():
    text = translate("numactl -N 0 llama-server -t 4\nbroken line --ctx-size 9")
    assert set(notes(text)["To do"]) == {"file", "numactl", '"ctx-size"'}


def test_docker():
    text = translate(
        """docker run --rm -it --gpus '"device=1"' -v /data/:/models:ro -p 127.0.0.1:9000:8000 \\
        --mount type=bind,src=/eyes,dst=/models/v -e LLAMA_ARG_CTX_SIZE=4096 --name=llm \\
        ghcr.io/ggml-org/llama.cpp:full-cuda --server -m /models/m.gguf --mmproj /models/v/p.gguf \\
        --host 0.0.0.0 --port 8000"""
    )
    assert model_block(text) == ["context 4096", "mmproj /eyes/p.gguf"]
    for line in ("file /data/m.gguf;", "listen 127.0.0.1:9000;", "env CUDA_VISIBLE_DEVICES=1;"):
        assert line in text
    assert "docker run" in notes(translate("docker run <image> -c 9"))["No longer needed"]
    assert "anyone" in notes(translate("podman run -p 81:8080 image"))["To do"]["0.0.0.0:81"]
    for publish in ("-dp ", "-itp", "-dp=", "-p"):
        assert "listen 127.0.0.1:81;" in translate(f"docker run {publish}127.0.0.1:81:8080 image")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no llama-server command"),
        ("hello world", "no llama-server command"),
        ("-m 'open", "never closed"),
        ("llama-server -c 1\nllama-server -c 2", "one at a time"),
        ('A=(\n-c 9\n)\nllama-server "${A[@]}"', "a bash array"),
        ("docker run --rm", "no image"),
        ("-m \udcff", "not UTF-8"),
        ("-\0m\0", "not UTF-8"),
        ("-v " * 3000, "over 2048 words"),
        ("A=aa\n" + "A=$A$A\n" * 40, "a word has over"),
        (" " * 2**20, "too long"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_what_is_no_command(text, cause):
    done = run(input=text)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr


def test_a_full_disk_is_an_error():
    with open("/dev/full", "w") as full:
        done = subprocess.run([MOECTL, "translate", "-c", "9"], stdout=full, stderr=subprocess.PIPE)
    assert (done.returncode, b"cannot write" in done.stderr) == (1, True)


@pytest.mark.parametrize("count", [30, pytest.param(1000, marks=pytest.mark.slow)])
def test_damaged_pastes_are_translated_or_refused(count):
    chance = random.Random(count)
    texts = [*PASTES.values(), "docker run -v /a:/ -p 1:8080 -e A=1 --gpus device=0 image -m /m"]
    pieces = re.findall(r"[a-z]+|.", " ".join(texts), re.S)
    for _ in range(count):
        text = chance.choice(texts)
        for _ in range(3):
            at = chance.randrange(len(text) + 1)
            text = text[:at] + chance.choice(pieces) + text[at + chance.choice([0, 1, 5, 99]) :]
        done = run(*chance.choice([[text], text.split(" ")]))
        assert (done.returncode, bool(done.stdout)) in ((0, True), (2, False)), (text, done.stderr)
