"""Using what `make run` prints."""

import subprocess

from t.harness import events


def streamed_answer(result: subprocess.CompletedProcess[str]) -> str:
    assert result.returncode == 0, result.stderr
    [line] = [line for line in result.stdout.splitlines() if line.startswith("curl ")]
    stream = subprocess.run(line, shell=True, capture_output=True, text=True, check=True).stdout
    *chunks, last = events(stream.splitlines())
    assert last == "[DONE]"
    return "".join(c["delta"].get("content") or "" for chunk in chunks for c in chunk["choices"])
