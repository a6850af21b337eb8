import subprocess
import sys
from collections import Counter

import pytest


@pytest.mark.parametrize("count", [250, pytest.param(5000, marks=pytest.mark.slow)])
def test_damage_gives_a_refusal_or_the_right_result(tmp_path, pytestconfig, count):
    command = [sys.executable, "-m", "tests.graph.damage", tmp_path, "0", str(count)]
    child = subprocess.run(command, capture_output=True, text=True, cwd=pytestconfig.rootpath)
    assert child.returncode == 0, f"seed {child.stdout.split()[-1:]}: {child.stderr}"
    outcomes = Counter(child.stdout.split()[1::2])
    assert outcomes["right"] > count / 10 and outcomes["refused"] > count / 10
