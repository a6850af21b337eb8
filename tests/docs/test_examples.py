"""The manual's examples run, its links resolve, and it covers the whole interface."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
import typer.main

import jst
from jst.backends.transparent import driver
from jst.cli import app
from tests.commands import samples, tiny_model
from tests.docs.test_proving import blocks, run

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(tiny_model(), "model.onnx")
    np.savez("samples.npz", x=samples())
    np.save("input.npy", samples()[:1])


@pytest.mark.skipif(not driver.EXECUTABLE.is_file(), reason="jst was installed without cargo")
def test_the_readme():
    assert run(blocks("../README.md", "sh"))[-1]["valid"]


@pytest.mark.filterwarnings("ignore")
def test_the_tutorial():
    scope = {}
    exec(blocks("tutorial.md", "python"), scope)
    verified = run(blocks("tutorial.md", "sh"))[-1]
    secret, classifier = np.load("secret.npy"), scope["classifier"]
    wanted = [*classifier.predict(secret), *classifier.predict_proba(secret)[0]]
    assert verified["rescaled_output"] == pytest.approx(wanted, abs=0.005)


@pytest.mark.filterwarnings("ignore")
def test_the_credit_table():
    scope = {}
    exec(blocks("tables.md", "python"), scope)
    _, compared, *_, verified = run(blocks("tables.md", "sh"))
    row = scope["pd"].read_csv("applicant.csv")[scope["rows"].columns]
    wanted = [*scope["pipeline"].predict(row), *scope["pipeline"].predict_proba(row)[0]]
    assert verified["rescaled_output"] == pytest.approx(wanted, abs=0.005)
    assert compared["flips"] == [] and compared["int64_accuracy"] > 0.8


def test_the_api_page():
    scope = {}
    exec(blocks("api.md", "python"), scope)
    ran = jst.run_model("model.int64.onnx", "input.npy").reals["y"]
    assert scope["statement"].rescaled_outputs == {"y": ran.ravel().tolist()}
    assert scope["proved"].sentence.startswith("For context 'request 7': the `x` with digest")


def test_a_plain_session():
    scope, path = {}, jst.quantize_model("model.onnx").path
    exec(blocks("int64-format.md", "python"), scope)
    assert np.array_equal(scope["reals"], jst.run_model(path, scope["sample"]).reals["y"][0])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    prose = re.sub(r"(?ms)^```.*?^```|`[^`\n]*`", "", page.read_text())
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", x).replace(" ", "-") for x in headings]


def test_every_page_name_command_and_flag_is_covered():
    text = {page.name: page.read_text() for page in PAGES}
    assert [page.name for page in PAGES[1:] if page.name not in text["README.md"]] == []
    assert [name for name in jst.__all__ if f"`{name}`" not in text["api.md"]] == []
    commands, manual = typer.main.get_command(app).commands, "".join(text.values())
    assert [name for name in commands if f"`jst {name}" not in text["commands.md"]] == []
    flags = [each.opts for command in commands.values() for each in command.params]
    options = [names for names in flags if names[0].startswith("-")]
    assert [names for names in options if not any(name in manual for name in names)] == []
