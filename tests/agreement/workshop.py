"""Builds the cases' files in a scratch folder, each once."""

import hashlib
from pathlib import Path

from gguf import GGMLQuantizationType as Type

from tests.agreement.cases import (
    EXPERTS_ONE_BY_ONE,
    REAL_MODEL,
    Case,
    recorded_json,
    recorded_tokens,
)
from tests.agreement.reference import Array, Reference
from tests.models.folder import Model, read_folder, write_folder
from tests.models.gguf_file import Tensor, write_file
from tests.models.gguf_form import encode_weights, gguf_weights, read_weights
from tests.models.seeded import seeded_model
from tests.models.vocabulary import CHATML


class Workshop:
    def __init__(self, scratch: Path, real_model: Path | None = None) -> None:
        self.scratch = scratch
        self._real_model = real_model
        self._models: dict[str, Model] = {}
        self._digests: dict[Path, str] = {}
        self._references: dict[Case, Array] = {}

    def model(self, name: str) -> Model:
        if name not in self._models:
            if name == REAL_MODEL and self._real_model:
                self._models[name] = read_folder(self._real_model, "smollm")
            else:
                config = recorded_json("configs")[name]
                self._models[name] = seeded_model(config, fused=name not in EXPERTS_ONE_BY_ONE)
        return self._models[name]

    def folder(self, name: str, storage: str = "F32") -> Path:
        if name == REAL_MODEL and self._real_model:
            return self._real_model
        path = self.scratch / f"{name}-{storage}"
        if not path.exists():
            model = self.model(name)
            write_folder(path, model, Type[storage], shards=3 if model.geometry.routed else 1)
        return path

    def tensors(self, case: Case) -> list[Tensor]:
        return encode_weights(gguf_weights(self.model(case.model)), case.storage)

    def gguf(self, case: Case) -> Path:
        path = self.scratch / f"{case.model}-{case.storage}.gguf"
        if path not in self._digests:
            model, tensors = self.model(case.model), self.tensors(case)
            write_file(path, model.geometry, model.vocabulary, CHATML, tensors)
            self._digests[path] = _digest(tensors)
        return path

    def digest(self, case: Case) -> str:
        return self._digests[self.gguf(case)]

    def reference(self, case: Case) -> Array:
        """The dequantized model's logits for the case's tokens."""
        if case not in self._references:
            geometry, weights = self.model(case.model).geometry, read_weights(self.gguf(case))
            self._references[case] = Reference(geometry, weights, recorded_tokens(case)).logits
        return self._references[case]


def _digest(tensors: list[Tensor]) -> str:
    """Leaves out the two tensors made with exp or pow, whose last bit depends on the platform."""
    digest = hashlib.sha256()
    for tensor in tensors:
        if not tensor.name.endswith(("ssm_a", "rope_freqs.weight")):
            for piece in tensor.pieces:
                digest.update(piece.tobytes())
    return digest.hexdigest()[:16]
