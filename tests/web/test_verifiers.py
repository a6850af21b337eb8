"""`jst verify`, Node.js and Chromium give one answer to each proof of the shared set."""

import json
import re
from pathlib import Path

import pytest

import jst
from tests.commands import call, ok
from tests.web.helpers import BACKENDS, ENGINES, judge, need_export
from tests.web.shared_set import shared_set

FLAGS = {"context": "--context"} | {
    f"{role}Digest": f"--{role}-digest" for role in ("input", "output", "weight")
}


@pytest.fixture(scope="module")
def cases(root):
    """Each case with the name of its file."""
    found = {}
    for number, (name, case) in enumerate(shared_set(root).items()):
        content = case.content if isinstance(case.content, bytes) else case.content.encode()
        (root / f"case-{number}.json").write_bytes(content)
        found[name] = case, f"case-{number}.json"
    return found


@pytest.fixture(scope="module")
def native(root, cases):
    """What `jst verify --json` prints, for the exported folder."""
    answers = {}
    for name, (case, file) in cases.items():
        words = ["verify", "-c", root / f"{case.circuit}-web", "-p", root / file, "--json"]
        for key, given in case.expected.items():
            values = map("=".join, given.items()) if isinstance(given, dict) else [given]
            words += [f"{FLAGS[key]}={value}" for value in values if value is not None]
        answers[name] = json.loads(call(*words).stdout)
    return answers


def is_refused(answer, case):
    return answer["valid"] is False and re.search(case.reason, answer["message"])


def test_jst_verify_judges_the_shared_set(cases, native):
    wrong = {
        name: native[name]
        for name, (case, _) in cases.items()
        if not (is_refused(native[name], case) if case.kind else native[name]["valid"])
    }
    assert wrong == {}


@pytest.mark.parametrize(("engine", "parsed"), [("node", True), ("chromium", False)])
def test_the_module_judges_it_alike(root, cases, native, engine, parsed):
    """What JSON.parse would lose reaches both engines as bytes."""
    jobs = [
        {
            "folder": f"{case.circuit}-web",
            "proof": file,
            "expected": case.expected,
            "parsed": parsed and case.survives_parsing,
        }
        for case, file in cases.values()
    ]
    wrong = {}
    for (name, (case, _)), answer in zip(cases.items(), judge(engine, root, jobs), strict=True):
        if not case.kind:
            assert answer == native[name], name
        elif not (is_refused(answer, case) and answer["kind"] == case.kind):
            wrong[name] = answer
        elif "is not valid" in answer["message"]:
            assert native[name]["message"].startswith(answer["message"]), name
    assert wrong == {}


def test_a_slip_in_what_is_expected_never_passes_for_a_check(root):
    slips = [{"input_digest": "0x12"}, "door 7", ["door 7"], {"weightDigest": 7}]
    jobs = [{"folder": "private-web", "proof": "private.json", "expected": x} for x in slips]
    jobs.append({"folder": "sliced-web", "proof": "sliced.json", "expected": {"anyContext": True}})
    *refused, any_context = judge("node", root, jobs)
    assert [answer["kind"] for answer in refused] == ["usage"] * len(slips)
    assert "another request" in any_context["warnings"][-1]


def test_a_released_circuit_and_its_proof(tmp_path):
    need_export("groth16")
    stored = Path(__file__).parents[1] / "release/stored/v1"
    agrees(tmp_path, stored / "verifier", (stored / "hashed.json").read_bytes(), ["node"])


@pytest.mark.parametrize("backend", BACKENDS)
def test_lenet5(lenet5, models, tmp_path, backend):
    need_export(backend)
    jst.compile_model(lenet5, tmp_path / "c", backend=backend)
    jst.prove(tmp_path / "c", models / "lenet5/test.npz", tmp_path / "p.json", sample=0)
    agrees(tmp_path, tmp_path / "c", (tmp_path / "p.json").read_bytes(), ENGINES)
    size = sum(file.stat().st_size for file in (tmp_path / "web").rglob("*"))
    assert backend != "groth16" or size < 300_000


@pytest.mark.slow
def test_resnet18(tmp_path):
    from benchmarks import resnet18

    need_export("transparent")
    calibration, photo = ({resnet18.INPUT: resnet18.photos(n, seed=n)} for n in (8, 1))
    circuit = tmp_path / "c"
    jst.compile_model(resnet18.model_path(), circuit, data=calibration, backend="transparent")
    jst.prove(circuit, photo, tmp_path / "p.json")
    agrees(tmp_path, circuit, (tmp_path / "p.json").read_bytes(), ENGINES)


def agrees(folder, circuit, proof, engines):
    (folder / "proof.json").write_bytes(proof)
    ok("export", "-c", circuit, "--format", "web", "-o", folder / "web", "--with-weights")
    wanted = ok("verify", "-c", circuit, "-p", folder / "proof.json")
    for engine in engines:
        job = {"folder": "web", "proof": "proof.json", "parsed": True}
        assert judge(engine, folder, [job]) == [wanted]
