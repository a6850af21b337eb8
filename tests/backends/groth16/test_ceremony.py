"""A setup by three people."""

import shutil
import zipfile
from pathlib import Path

import pytest

import jst
from jst.artifacts.keys import KEYS
from jst.artifacts.transcript import open_transcript
from jst.backends.groth16 import driver
from tests.commands import call, ok, refused
from tests.quantize.helpers import parse

FIRST, LAST = "11" * 32, "22" * 32


@pytest.fixture(scope="module")
def held(tmp_path_factory):
    """Transcripts `PHASE.N` after N contributions. Phase 1 is larger than the circuit `s` needs."""
    folder = tmp_path_factory.mktemp("ceremony")
    for name, weight in [("s", -2), ("t", 3)]:
        model = parse("(float[1,1] x) => (float[1,1] y) { y = MatMul(x, w) }", w=[[weight]])
        size = jst.compile_model(
            model, folder / name, data=[{"x": [[0.5]]}], backend="groth16"
        ).constraints
    ok("ceremony", "start", "--constraints", 2 * size, "-o", folder / "1.0")
    for phase in (1, 2):
        if phase == 2:
            closing = ["--phase1", folder / "1.3", "--beacon", FIRST]
            ok("ceremony", "start", "-c", folder / "s", *closing, "-o", folder / "2.0")
        for number, name in enumerate(["Ann", "Bo", "Cy"]):
            source, target = (folder / f"{phase}.{n}" for n in (number, number + 1))
            ok("ceremony", "contribute", source, "-o", target, "--name", name)
    (folder / "x.json").write_text('{"x": [0.5]}')
    return folder


@pytest.fixture(autouse=True)
def inside(held, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(held, tmp_path / "copy"))


def finish(transcript, circuit="s", beacon=LAST):
    return ["ceremony", "finish", transcript, "-c", circuit, "--beacon", beacon]


def test_three_parties_make_keys_that_prove_and_that_anyone_can_check():
    finished = ok(*finish("2.3"))
    assert [each["name"] for each in finished["contributions"]] == ["Ann", "Bo", "Cy"] * 2
    assert ok("ceremony", "verify", "1.2")["contributions"] == finished["contributions"][:2]
    ok("prove", "-c", "s", "-i", "x.json", "-p", "p.json")
    ok("export", "-c", "s", "--format", "verifier", "-o", "v")
    assert ok("verify", "-c", "v", "-p", "p.json")["rescaled_output"] == [-1]
    assert ok("ceremony", "verify", "2.3", "-c", "v")["key"] == finished["key"]
    assert "do not come from" in refused("ceremony", "verify", "2.2", "-c", "v")
    assert "--force" in refused(*finish("2.3"))


def test_keys_of_one_party_cannot_pass_for_the_ceremonys():
    ok("setup", "-c", "s")
    assert "do not come from" in refused("ceremony", "verify", "2.3", "-c", "s")
    with KEYS.read("s/keys/keys.json") as record:
        del record["checksum"]
        KEYS.write("s/keys/keys.json", record | {"beacon": LAST})
    assert "do not come from" in refused("ceremony", "verify", "2.3", "-c", "s")


def test_phase_1_serves_another_circuit_and_phase_2_does_not():
    assert "another circuit" in refused(*finish("2.3", "t"))
    jst.start_phase2("1.3", "t", FIRST, "t.0")
    jst.contribute("t.0", "t.1")
    with open_transcript("t.1") as theirs, open_transcript("2.1") as ours:
        for number in (0, 1):
            shutil.copy(theirs.file(2, number), ours.file(2, number))
        ours.save("relabelled")
    assert "start of phase 2" in refused(*finish("relabelled"))
    with open_transcript("relabelled") as mixed, open_transcript("2.1") as ours:
        shutil.copy(ours.file(2, 0), mixed.file(2, 0))
        mixed.save("restarted")
    assert "contribution 1 to phase 2" in refused(*finish("restarted"))
    ok(*finish("t.1", "t"))
    assert jst.prove("t", "x.json", "p.json").statement.rescaled_outputs == {"y": [1.5]}


def test_an_empty_phase_and_a_poor_beacon_are_refused():
    closing = ["ceremony", "start", "-c", "s", "--beacon", FIRST, "-o", "new", "--phase1"]
    assert "no contribution" in refused(*closing, "1.0")
    assert "no contribution" in refused(*finish("2.0"))
    assert "phase 1" in refused(*finish("1.3"))
    assert "16 bytes" in refused(*finish("2.3", beacon="abcd"))
    assert "older" in refused(*finish("2.3", beacon=FIRST))
    with open_transcript("2.3") as transcript:
        transcript.names[0].clear()
        transcript.save("emptied")
    assert "phase 1 has no contribution" in refused(*finish("emptied"))
    ok("ceremony", "start", "--constraints", 2, "-o", "small.0")
    jst.contribute("small.0", "small.1")
    assert "larger" in refused(*closing, "small.1")
    assert not Path("s/keys").exists()


def swap_points(path):
    """Every point stays on the curve, so only the pairings can tell."""
    data = bytearray(path.read_bytes())
    at = 288 + 8 + 64 + 32 if "phase1" in path.name else 42 + 32 * int.from_bytes(data[34:38])
    data[at : at + 64] = data[at + 32 : at + 64] + data[at : at + 32]
    path.write_bytes(data)


@pytest.mark.parametrize("phase", [1, 2])
@pytest.mark.parametrize(
    "tampering", ["points", "length", "bit", "cut", "restart", "respelled", "longer"]
)
def test_a_tampered_contribution_is_caught(phase, tampering):
    with open_transcript(f"{phase}.2") as transcript:
        path = transcript.file(phase, 2)
        data = path.read_bytes()
        if tampering == "points":
            swap_points(path)
        elif tampering == "length":
            at = 292 if phase == 1 else 34
            path.write_bytes(data[:at] + b"\xff" * 4 + data[at + 4 :])
        elif tampering == "restart":  # a valid contribution that leaves out the one before it
            phases = [{"start": transcript.file(phase, 0)}] * 2
            driver.ask(f"contribute-{phase}", size=transcript.size, phases=phases, target=path)
        elif tampering == "respelled":  # gnark fills in a missing hash of the one before
            path.write_bytes(data[:-33] + b"\0")
        elif tampering == "longer":
            path.write_bytes(data + b"\0")
        else:
            path.write_bytes(
                data[:-50] if tampering == "cut" else data[:290] + b"\xff\xff" + data[292:]
            )
        transcript.save("bad")
    place = f"contribution 2 to phase {phase}"
    message = refused("ceremony", "verify", "bad")
    assert place in message and (tampering != "points" or "lengths" not in message)
    assert place in refused("ceremony", "contribute", "bad", "-o", "next")
    assert phase == 1 or place in refused(*finish("bad"))


def test_a_file_that_is_no_transcript():
    Path("cut").write_bytes(Path("2.3").read_bytes()[:-100])
    with zipfile.ZipFile("bomb", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("transcript.json", bytes(10**7))
    with open_transcript("1.1") as transcript:
        transcript.size = 2**28
        transcript.save("huge")
    for name in ["cut", "bomb", "huge", "x.json", "missing"]:
        assert name in refused("ceremony", "verify", name)


@pytest.mark.parametrize("phase", [1, 2])
def test_the_start_of_a_phase_is_checked(phase):
    with open_transcript(f"{phase}.0") as transcript, open_transcript(f"{phase}.1") as later:
        shutil.copy(later.file(phase, 1), transcript.file(phase, 0))
        transcript.save("bad")
    assert f"start of phase {phase}" in refused("ceremony", "verify", "bad")
    if phase == 1:
        assert "start of phase 1" in refused("ceremony", "contribute", "bad", "-o", "next")


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("phase2-1.bin", "twice"),
        ("transcript.json", "twice"),
        ("phase2-2.bin", "no part"),
        ("phase1-0.bin", "no part"),
        ("../notes.txt", "no part"),
    ],
)
def test_no_other_member_passes(name, cause):
    with zipfile.ZipFile("2.1", "a") as archive:
        archive.writestr(name, archive.read(name) if cause == "twice" else b"")
    assert cause in refused("ceremony", "verify", "2.1")
    assert cause in refused("ceremony", "contribute", "2.1", "-o", "next")


def test_a_transcript_needs_a_whole_beacon():
    with open_transcript("2.0") as transcript:
        transcript.beacon = ""
        transcript.save("bad")
    assert "16 bytes" in refused("ceremony", "verify", "bad")


def test_a_name_cannot_show_a_receipt_that_is_not_there():
    (receipt,) = (each.receipt for each in jst.verify_ceremony("1.1").contributions)
    jst.contribute("1.0", "forged", f"Ann\n1  Ann  {receipt}")
    shown = call("ceremony", "verify", "forged").stdout
    assert "Ann" in shown and receipt not in shown
