import pytest

from jst.proving import machine


@pytest.mark.parametrize(
    ("text", "size"), [("6GB", 6e9), ("1.5 gb", 1.5e9), ("512MiB", 2**29), ("2G", 2e9), (7, 7)]
)
def test_sizes(text, size):
    assert machine.memory_budget(text) == size


def test_the_default_does_not_follow_the_machine(monkeypatch):
    monkeypatch.setattr("os.sysconf", lambda name: 30)
    assert machine.memory_budget(None) == 8e9


@pytest.mark.parametrize(
    ("membership", "files", "limit"),
    [
        (None, {}, 900),
        ("0::/", {"memory.max": "max"}, 900),
        ("0::/", {"memory.max": "1000"}, 900),
        ("0::/not/mounted/here", {"memory.max": "500"}, 500),
        ("0::/a/b:c", {"a/b:c/memory.max": "300", "a/memory.max": "400"}, 300),
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": "400", "z/memory.max": "1"}, 400),
        ("5:cpu:/z\n4:memory:/job/step", {"memory/job/memory.limit_in_bytes": "200"}, 200),
    ],
)
def test_memory_is_the_least_of_the_machines_and_every_enclosing_cgroups(
    tmp_path, monkeypatch, membership, files, limit
):
    for name, text in (files | ({"membership": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(machine, "_MEMBERSHIPS", tmp_path / "membership")
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr("os.sysconf", lambda name: 30)
    assert machine.machine_memory() == limit
