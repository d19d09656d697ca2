"""Whatever a seeded corruption does to a header, the model loads within its files or is refused."""

import os
import random
import re
from pathlib import Path

import gguf
import pytest
from gguf import GGMLQuantizationType as Type

from tests.files.samples import SMALL_FIELDS, copied, make_folder, make_gguf, reports

ROUNDS, BATCH = 6, 40
EDGES = [0, 1, 2, 3, 7, 31, 32, 33, 255, 256, 4097, 2**16, 2**31 - 1, 2**31, 2**32 - 1, 2**63]


def assert_survives(models):
    outcomes = reports(models, Path(os.devnull))
    for model, report in zip(models, outcomes, strict=True):
        if "error" in report:
            assert report["error"].startswith(str(model))
        else:
            assert copied(report) <= SMALL_FIELDS
    return {"error" in report for report in outcomes}


def number_fields(path):
    """The offset and size of every count, type, value and dimension in the header."""
    reader = gguf.GGUFReader(path)
    for field in [*reader.fields.values(), *(tensor.field for tensor in reader.tensors)]:
        offset = field.offset
        for part in field.parts[:8]:
            if part.dtype.itemsize > 1:
                yield from ((offset + i * part.itemsize, part.itemsize) for i in range(part.size))
            offset += part.nbytes


def test_gguf(tmp_path):
    rng = random.Random(1)
    whole = make_gguf(tmp_path / "whole.gguf")
    fields, content = list(number_fields(whole)), whole.read_bytes()
    paths = [tmp_path / f"{i}.gguf" for i in range(BATCH)]
    seen = set()
    for _ in range(2 * ROUNDS):
        for path in paths:
            changed = bytearray(content)
            for offset, size in rng.sample(fields, rng.randint(1, 2)):
                if rng.random() < 0.5:
                    changed[offset : offset + size] = rng.choice(EDGES).to_bytes(8, "little")[:size]
                else:
                    changed[offset + rng.randrange(size + 8)] ^= 1 << rng.randrange(8)
            path.write_bytes(changed)
        seen |= assert_survives(paths)
    assert seen == {True, False}


def corrupt_json(rng, text):
    if rng.random() < 0.2:
        at = rng.randrange(len(text))
        return text[:at] + rng.randbytes(1) + text[at + 1 :]
    value = rng.choice(list(re.finditer(rb'(?<=[ \[])([\d.e-]+|true|false|"\w+")(?=[,\]}])', text)))
    others = ["-1", "0.5", "1e308", "null", "true", '""', '"F16"', "[]", "{}"]
    return text[: value.start()] + str(rng.choice(EDGES + others)).encode() + text[value.end() :]


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_folder(tmp_path, name):
    rng = random.Random(2)
    whole = make_folder(tmp_path / "whole", fused=False, kind=Type.BF16)
    folders = [tmp_path / str(i) for i in range(BATCH)]
    for folder in folders:
        folder.mkdir()
        for file in whole.iterdir():
            if file.name != name:
                (folder / file.name).symlink_to(file)

    content = (whole / name).read_bytes()
    end = 8 + int.from_bytes(content[:8], "little")
    seen = set()
    for _ in range(ROUNDS):
        for folder in folders:
            if name == "config.json":
                changed = corrupt_json(rng, content)
            else:
                header = corrupt_json(rng, content[8:end])
                changed = len(header).to_bytes(8, "little") + header + content[end:]
            (folder / name).write_bytes(changed)
        seen |= assert_survives(folders)
    assert seen == {True, False}
