"""A transformer from Hugging Face, unedited."""

import json
import re
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest

import jst
from jst.quantize.measure import real_outputs
from tests.int64.runtime import Int64Session
from tests.quantize.lowering.helpers import float_outputs

NAME = "Xenova/all-MiniLM-L6-v2"
CALIBRATION = [
    "The ferry leaves the harbour at seven every morning.",
    "Why does bread rise?",
    "Quarterly revenue fell by 12 percent, although the company had opened three new factories "
    "and hired several thousand workers across Asia, Europe and South America last year.",
    "She tuned the violin and began to play.",
    "Install the package, then restart the server.",
    "Thanks!",
    "Glaciers carve deep valleys as they move slowly downhill.",
    "The referee showed a red card in the 89th minute.",
]
UNSEEN = [
    "A proof convinces without revealing the secret.",
    "My cat refuses to eat anything but tuna.",
    "How far is the Moon from the Earth?",
    "ok",
    "After the treaty was signed in 1648, the exhausted kingdoms spent decades rebuilding their "
    "towns, roads and farms, while merchants quietly grew richer than the princes who taxed them.",
    "Le train est en retard.",
]


def tokenize(sentence, vocabulary):
    """BERT's word pieces, longest first, cut or padded to 32."""
    pieces = []
    for word in re.findall(r"\w+|\S", sentence.lower()):
        while word != "##":
            end = max(n for n in range(len(word) + 1) if word[:n] in vocabulary)
            pieces.append(word[:end])
            word = "##" + word[end:]
    known = [vocabulary[piece] for piece in ["[CLS]", *pieces[:30], "[SEP]"]]
    ids = np.pad([known], ((0, 0), (0, 32 - len(known))))
    return {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": 0 * ids}


@pytest.mark.slow
def test_minilm_at_32_tokens(tmp_path):
    hub = pytest.importorskip("huggingface_hub")
    path = hub.hf_hub_download(NAME, "onnx/model.onnx")
    tokenizer = json.loads(Path(hub.hf_hub_download(NAME, "tokenizer.json")).read_bytes())
    encode = partial(tokenize, vocabulary=tokenizer["model"]["vocab"])
    data = [encode(sentence) for sentence in CALIBRATION]
    session = Int64Session(jst.quantize_model(path, tmp_path / "minilm.onnx", data=data).path)
    model, cosines = onnx.load(path), []
    for sample in map(encode, UNSEEN):
        both = real_outputs(session.graph, session.run(sample)), float_outputs(model, sample)
        tokens = [outputs["last_hidden_state"][0] for outputs in both]
        a, b = (np.vstack([each, sample["attention_mask"] @ each]) for each in tokens)
        cosines += list((a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1))
    print(f"least cosine of any token or sentence: {min(cosines):.6f}")
    assert min(cosines) >= 0.999
