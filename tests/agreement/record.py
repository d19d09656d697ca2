"""Records what transformers and llama.cpp say of the agreement models.

Needs torch and transformers. Run it after changing a model, its weights or a case.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from tests.agreement.cases import (
    EXACT_CASES,
    LOGIT_STEP,
    REAL_CASES,
    REAL_MODEL,
    RECORDED,
    ROUNDED_CASES,
    ROUTER_MARGIN,
    Case,
    coarsen,
    divergence,
    divergences,
)
from tests.agreement.programs import LlamaCpp, spellable
from tests.agreement.reference import Array, Reference
from tests.agreement.scaling import scaled_configs
from tests.agreement.workshop import Workshop
from tests.models.gguf_form import read_weights
from tests.models.noise import Noise

LENGTH = 120  # three pages and most of a fourth
REAL_TOP_TOKENS = 128

REAL_TEXT = (
    "A web server spends most of its life waiting. It accepts a connection, reads a request, and "
    "sends a file that somebody else has written. The capital of France is Paris, and the capital "
    "of Italy is Rome. When the ferry left the harbour, Marta counted the lights along the shore, "
    "one after another, until the fog had taken them all.\n"
    "def mean(values):\n    return sum(values) / len(values)\n"
    "Water is made of hydrogen and oxygen. It freezes in winter, boils in a kettle, and falls as "
    "rain. Question: who counted the lights along the shore? Answer: Marta did, from the ferry."
)


def transformers_logits(folder: Path, tokens: Array) -> Array:
    whole = "vision_config" in json.loads((folder / "config.json").read_bytes())
    loader: Any = (
        transformers.AutoModelForImageTextToText if whole else transformers.AutoModelForCausalLM
    )
    model, report = loader.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    if any(report.values()):
        raise ValueError(f"{folder} did not load cleanly: {report}")
    with torch.no_grad():
        return np.asarray(model(input_ids=torch.tensor(tokens)).logits.numpy())


def sequence_count(case: Case, routed: bool) -> int:
    """Rounding changes some of a router's choices; a mean over many of those is steady."""
    if case.exact:
        return 1
    return 8 if routed else 2


class Recorder:
    def __init__(self, workshop: Workshop, llama_cpp: Path) -> None:
        self.workshop, self.llama_cpp = workshop, llama_cpp
        self.tokens: dict[str, Array] = {}
        self.cases: dict[str, dict[str, Any]] = {}

    def choose_tokens(self, case: Case) -> tuple[Array, Array]:
        """Returns random tokens and the dequantized model's logits for them.

        At 16 bits and more a router changes its choice so seldom that one near tie would decide
        the mean, so there a token that meets one is drawn again.
        """
        model, weights = self.workshop.model(case.model), read_weights(self.workshop.gguf(case))
        ids, noise = np.array(spellable(model.vocabulary)), Noise(0, str(case))
        count = sequence_count(case, model.geometry.routed)
        tokens = ids[noise.integers(count * LENGTH, len(ids))].reshape(count, LENGTH)
        margin = ROUTER_MARGIN if case.storage in ("F32", "F16") and case.plain_cache else 0
        while True:
            reference = Reference(model.geometry, weights, tokens)
            near_ties = reference.router_margins < margin
            if not near_ties.any():
                return tokens, reference.logits
            tokens[near_ties] = ids[noise.integers(int(near_ties.sum()), len(ids))]

    def llama_cpp_logits(self, case: Case, tokens: Array) -> Array:
        """An exact case gets an F32 cache, so that llama.cpp adds no error of its own."""
        program = LlamaCpp(self.llama_cpp, self.workshop.model(case.model).vocabulary)
        cache = ("f32", "f32") if case.exact else (case.keys, case.values)
        return program.logits(self.workshop.gguf(case), tokens, *cache)

    def note(self, case: Case, tokens: Array, each: Array) -> None:
        self.tokens[str(case)] = tokens.astype(np.uint16)
        self.cases[str(case)] = {
            "weights": self.workshop.digest(case),
            "divergence": float(f"{each.mean():.4g}"),
            "standard_error": float(f"{each.std() / np.sqrt(each.size):.2g}"),
        }
        print(case, self.cases[str(case)], flush=True)

    def exact(self, case: Case) -> None:
        tokens, _ = self.choose_tokens(case)
        logits = {
            "transformers": transformers_logits(self.workshop.folder(case.model), tokens),
            "llama.cpp": self.llama_cpp_logits(case, tokens),
        }
        steps: dict[str, Any] = {
            name: np.round(x / LOGIT_STEP).astype(np.int16) for name, x in logits.items()
        }
        np.savez_compressed(RECORDED / f"{case.model}.npz", **steps)
        self.note(case, tokens, divergences(logits["transformers"], logits["llama.cpp"]))

    def rounded(self, case: Case) -> None:
        tokens, expected = self.choose_tokens(case)
        self.note(case, tokens, divergences(expected, self.llama_cpp_logits(case, tokens)))

    def real(self) -> None:
        folder, geometry = (
            self.workshop.folder(REAL_MODEL),
            self.workshop.model(REAL_MODEL).geometry,
        )
        tokens = np.array([transformers.AutoTokenizer.from_pretrained(folder).encode(REAL_TEXT)])
        logits = transformers_logits(folder, tokens)
        ids = np.argsort(-logits)[..., :REAL_TOP_TOKENS]
        np.savez_compressed(
            RECORDED / f"{REAL_MODEL}.npz",
            ids=ids.astype(np.uint16),
            transformers=coarsen(logits, ids).astype(np.float32),
        )
        for case in REAL_CASES:
            expected = Reference(geometry, read_weights(self.workshop.gguf(case)), tokens).logits
            actual = self.llama_cpp_logits(case, tokens)
            self.note(case, tokens, divergences(expected, actual))
            if case.storage == "BF16":
                coarse = divergence(coarsen(logits, ids), coarsen(actual, ids))
                self.cases[str(case)]["coarse_divergence"] = float(f"{coarse:.4g}")


def write_json(name: str, entries: dict[str, Any]) -> None:
    lines = [f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items()]
    (RECORDED / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")


def oracle_versions(llama_cpp: Path) -> dict[str, str]:
    command = [str(llama_cpp / "llama-results"), "--version"]
    said = subprocess.run(command, capture_output=True, check=True, text=True).stderr
    return {
        "transformers": transformers.__version__,
        "torch": torch.__version__,
        "llama.cpp": said.partition("version: ")[2].splitlines()[0],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", type=Path, help="a folder of Qwen*.config.json")
    parser.add_argument("real_model", type=Path, help="the SmolLM2-135M-Instruct folder")
    parser.add_argument("llama_cpp", type=Path, help="a folder that holds llama-results")
    args = parser.parse_args()

    write_json("configs", scaled_configs(args.configs, args.real_model / "config.json"))
    with tempfile.TemporaryDirectory() as scratch:
        recorder = Recorder(Workshop(Path(scratch), args.real_model), args.llama_cpp)
        for case in EXACT_CASES:
            recorder.exact(case)
        for case in ROUNDED_CASES:
            recorder.rounded(case)
        recorder.real()
    tokens: dict[str, Any] = recorder.tokens
    np.savez_compressed(RECORDED / "tokens.npz", **tokens)
    write_json("cases", recorder.cases)
    write_json("oracles", oracle_versions(args.llama_cpp))


if __name__ == "__main__":
    main()
