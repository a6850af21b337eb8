"""A model that matches two embeddings, and proof files that lie consistently."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from jst.artifacts.folder import read_folder
from jst.artifacts.proof import CircuitProof
from tests.quantize.helpers import normal, parse

FLAGS = [
    *("--input-visibility", "enrolled=hashed", "--input-visibility", "bias=public"),
    *("--reveal", "score >= 0.62", "--reveal", "argmax(terms)", "--bind-context"),
]


def matcher():
    text = """(float[1,6] probe, float[1,6] enrolled, float[1,1] bias)
        => (float[1,1] score, float[1,6] terms) {
        terms = Mul(probe, enrolled)
        total = MatMul(terms, w)
        score = Add(total, bias)
    }"""
    return parse(text, w=np.linspace(0.5, 1, 6).reshape(6, 1))


def sample(seed):
    enrolled = normal(1, 6, seed=seed)
    values = {
        "probe": enrolled + normal(1, 6, seed=seed + 50) / 4,
        "enrolled": enrolled,
        "bias": normal(1, 1, seed=seed + 100) / 8,
    }
    return {name: x.astype(np.float32) for name, x in values.items()}


def restated(circuit, path, changes, *, context=None, only=None):
    """The proof with some elements of its statement replaced, and all its text made to agree."""
    proof = CircuitProof.read(path, read_folder(Path(circuit)).manifest)
    slices = []
    for number, (entry, each) in enumerate(zip(proof.manifest.slices, proof.slices, strict=True)):
        publics = list(each.publics)
        for index, place in enumerate(place for run in entry.shows for place in range(*run)):
            if only in (None, number):
                publics[index] = changes.get(place, publics[index])
        slices.append(replace(each, publics=publics))
    return CircuitProof(proof.manifest, slices, context or proof.context)


def lies(circuit, path):
    """For each thing that a proof states, one that states another, and the context to expect."""
    from jst.circuit.layout import context_elements

    honest = restated(circuit, path, {})
    layout = honest.manifest.layout
    for section in layout.sections:
        first = layout.first(section)
        for place in range(first, first + section.count):
            yield restated(circuit, path, {place: honest.publics[place] ^ 1}), honest.context
    moved = dict(enumerate(context_elements("door 8", layout.field), layout.context_run[0]))
    yield restated(circuit, path, moved, context="door 8"), "door 8"
