"""The MTP block's logits, and the trunk's after drafts are accepted or rejected, against NumPy."""

from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
import pytest

from tests.agreement.cases import F32_LIMIT, ROUTER_MARGIN, Case, divergence, limit, recorded_json
from tests.agreement.placements import PLACEMENTS, TWO_CARDS, placement
from tests.agreement.programs import convert, run
from tests.agreement.reference import Reference
from tests.models.folder import write_folder
from tests.models.geometry import role
from tests.models.gguf_form import MIX, encode_weights, gguf_weights, read_weights
from tests.models.mtp import with_mtp, write_block, write_trunk, write_whole
from tests.models.noise import Noise
from tests.probe import BUILD

PROBE, SANITIZED_PROBE = BUILD / "tests/probes/drafts", BUILD / "asan/tests/probes/drafts"
FUSED, SEPARATE, DENSE = "qwen35moe-2", "qwen35moe-3", "qwen35-3"


@cache
def model_of(name):
    return with_mtp(recorded_json("configs")[name], fused=name != SEPARATE)


@cache
def tensors_of(name, storage="F32"):
    return encode_weights(gguf_weights(model_of(name)), storage)


@dataclass
class Session:
    """Commands for the probe, and beside them what each should print, computed from the start."""

    name: str
    weights: dict
    commands: list = field(default_factory=list)
    logits: list = field(default_factory=list)  # whether it is the block's, and the row
    texts: dict = field(default_factory=lambda: {slot: [] for slot in range(4)})
    drafts: list = field(default_factory=list)

    def draw(self, count, margins_of):
        """Tokens at which no router is so near a tie that rounding could decide it."""
        noise, vocab = Noise(len(self.logits), f"{count}"), model_of(self.name).geometry.vocab
        tokens = np.array(noise.integers(count, vocab))
        while (ties := margins_of(tokens.tolist())[0, -count:] < ROUTER_MARGIN).any():
            tokens[ties] = noise.integers(int(ties.sum()), vocab)
        return tokens.tolist()

    def continuation(self, text, count):
        return self.draw(count, lambda tokens: self.reference(text + tokens).router_margins)

    def guess(self, tokens, followed):
        """Adds a token and the block's hidden row. Returns the block's logits."""
        block = self.reference([0])

        def margins_of(last):
            block.mtp(np.array([tokens + last]), np.array([followed]))
            return block.router_margins

        tokens += self.draw(1, margins_of)
        followed.append(block.mtp(np.array([tokens]), np.array([followed]))[0, -1])
        return block.head(followed[-1])

    def reference(self, tokens):
        return Reference(model_of(self.name).geometry, self.weights, np.array([tokens]))

    def step(self, *chunks):
        """Each is a slot, its certain tokens, its drafts, and maybe where to save into which."""
        written, self.drafts = [], []
        for slot, count, drafts, *save in chunks:
            text = self.texts[slot]
            tokens = self.continuation(text, count + drafts)
            written.append([slot, len(text), drafts, *(save or (0, 0)), *tokens])
            rows = self.reference(text + tokens).logits[0, len(text) :]
            self.logits += [(False, row) for row in rows]
            if save:
                self.texts[save[1]] = text + tokens[: save[0]]
            text += tokens[:count]
            self.drafts.append((text, tokens[count:]))
        self.say("s", *written)

    def accept(self, *counts):
        for (text, drafts), count in zip(self.drafts, counts, strict=True):
            text += drafts[:count]
        self.say("a", counts)

    def draft(self, *rounds):
        """Each round lists the slots that are still in it."""
        chains = {}
        for slot in rounds[0]:
            hidden = self.reference(self.texts[slot]).hidden[0]
            chains[slot] = list(self.texts[slot]), [np.zeros_like(hidden[0]), *hidden]
        for depth, slots in enumerate(rounds):
            written = []
            for slot in slots:
                tokens, followed = chains[slot]
                self.logits.append((True, self.guess(tokens, followed)))
                written.append([slot, len(tokens) - 1, int(depth > 0), 0, 0, tokens[-1]])
            self.say("d", *written)

    def say(self, command, *lists):
        self.commands += [command, "/".join(",".join(map(str, each)) for each in lists)]

    def divergences(self, *arguments, program=PROBE, env=None):
        """The trunk's and the block's. The block's is over the tokens that passed the sieve."""
        lines = run(program, *arguments, *self.commands, env=env).splitlines()
        found = [[], []]
        for (of_block, expected), line in zip(self.logits, lines, strict=True):
            numbers = np.array(line.split(), float)
            tokens = numbers[::2].astype(int) if of_block else slice(None)
            logits = numbers[1::2] if of_block else numbers
            found[of_block].append(divergence(expected[tokens], logits))
        return [float(np.mean(each)) for each in found]


def play(name, weights, long=True):
    session = Session(name, weights)
    session.step((1, 3, 0), (0, 29, 0, 20, 2))
    session.draft([0, 1], [1, 0], [0], [0])
    session.step((0, 1, 4), (1, 1, 2))  # the first crosses the end of a page
    session.accept(2, 0)
    session.draft([0, 1])
    session.step((3, 2, 0), (1, 1, 1), (0, 1, 3))
    session.accept(0, 1, 3)
    session.say("p", (2, 0))  # a saved state resumes on a copy of the pages
    session.draft([2, 0, 3, 1], [2])
    session.step((2, 1, 0), (0, 1, 1), (1, 1, 0))
    if long:
        session.step((1, 1, 31), (0, 1, 5))  # the drafts of the step before are all rejected
        session.accept(30, 1)
        session.say("p", (3, 1))
        session.say("m", (3, 1))
        session.texts[3] = list(session.texts[1])
        session.draft([3], [3])
        session.step((3, 2, 0), (0, 1, 0))
    return session


@cache
def exact_session(name, long=True):
    return play(name, gguf_weights(model_of(name)), long)


@pytest.mark.parametrize("form", ["gguf", "own file", "folder", "converted"])
@pytest.mark.parametrize("name", [FUSED, SEPARATE, DENSE])
def test_every_form_of_the_block_agrees(tmp_path, name, form):
    model, tensors, path = model_of(name), tensors_of(name), tmp_path / "model.gguf"
    if form == "gguf":
        arguments = [write_whole(path, model, tensors)]
    elif form == "own file":
        block = write_block(tmp_path / "mtp.gguf", model, tensors)
        arguments = [f"--mtp={block}", write_trunk(path, model, tensors)]
    else:
        arguments = [write_folder(tmp_path / "folder", model)]
    if form == "converted":
        arguments = [convert(arguments[0], path, "BF16")]
    program = SANITIZED_PROBE if name == SEPARATE else PROBE
    assert max(exact_session(name).divergences(*arguments, program=program)) < F32_LIMIT


@pytest.mark.parametrize("storage", ["Q8_0", "Q4_K", MIX])
def test_a_quantized_block_is_within_the_trunks_limit(tmp_path, storage):
    path = write_whole(tmp_path / "model.gguf", model_of(FUSED), tensors_of(FUSED, storage))
    session = play(FUSED, read_weights(path))
    assert max(session.divergences(path)) <= limit(Case(FUSED, storage))


def swapped_halves(values):
    return np.roll(values, values.shape[-1] // 2, -1)


@pytest.mark.parametrize(
    ("part", "fault"),
    [
        ("nextn.eh_proj", swapped_halves),
        ("nextn.enorm", lambda gain: gain - 1),
        ("nextn.hnorm", lambda gain: gain - 1),
        ("nextn.shared_head_norm", lambda gain: gain - 1),
        ("output_norm", np.ones_like),  # as if it were given the hidden row from before the norm
    ],
)
def test_a_faulty_block_is_caught(tmp_path, part, fault):
    tensors = [
        replace(t, pieces=[fault(t.pieces[0])]) if role(t.name) == part else t
        for t in tensors_of(SEPARATE)
    ]
    path = write_whole(tmp_path / "model.gguf", model_of(SEPARATE), tensors)
    assert exact_session(SEPARATE).divergences(path)[1] > F32_LIMIT


def test_a_state_that_keeps_a_rejected_draft_is_caught(tmp_path):
    path = write_whole(tmp_path / "model.gguf", model_of(SEPARATE), tensors_of(SEPARATE))
    sound = exact_session(SEPARATE)
    faulty = replace(sound, commands=list(sound.commands))
    faulty.commands[faulty.commands.index("a") + 1] = "3,0"
    assert min(faulty.divergences(path)) > F32_LIMIT


def placings():
    quick = ("cpu-experts", "everything")
    for where in PLACEMENTS:
        marks = () if where in quick else pytest.mark.slow
        yield pytest.param(SEPARATE, where, 75, marks=marks)
    for name, where, arch in (DENSE, "whole", 75), (FUSED, "whole", 86), (DENSE, "two-gpus", 120):
        yield pytest.param(name, where, arch, marks=pytest.mark.slow)


@pytest.mark.parametrize(("name", "where", "arch"), list(placings()))
def test_every_placement_agrees(tmp_path, emulator, name, where, arch):
    model = model_of(name)
    path = write_whole(tmp_path / "model.gguf", model, tensors_of(name))
    cards = {75: ["gtx1660ti", "rtx2060"], 86: ["rtx3060"] * 2, 120: ["rtx5060ti"] * 2}[arch]
    machine = emulator(arch=arch, cards=cards, streams="shuffled", races=where == "whole")
    options = [f"--backend={machine.library}", *placement(where, model.geometry.layers).options]
    session = exact_session(name, long=where == "whole")
    assert max(session.divergences(*options, path, env=machine.environment)) < F32_LIMIT


@pytest.mark.parametrize("where", ["cpu-experts", "two-gpus-cpu-experts"])
def test_drafts_agree_beside_a_cache_of_experts(tmp_path, emulator, where):
    model = model_of(SEPARATE)
    path = write_whole(tmp_path / "model.gguf", model, tensors_of(SEPARATE))
    machine = emulator(cards=TWO_CARDS, streams="shuffled", races=False)
    options = [f"--backend={machine.library}", *placement(where, model.geometry.layers).options]
    session = exact_session(SEPARATE, long=True)
    assert (
        max(session.divergences("--offload", *options, path, env=machine.environment)) < F32_LIMIT
    )
