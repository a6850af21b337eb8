"""Where the bytes go when the path is a link, a stream, or a file that must not be lost."""

import json
import os
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from jst import JstError
from jst.files import atomic_path, write_bytes


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


def salt(number, encoding="utf-8"):
    return json.dumps({"format": "jst-salt", "salt": number}, indent=2).encode(encoding)


@pytest.mark.parametrize("there", [True, False])
def test_links_are_followed_and_stay(there):
    if there:
        Path("target").write_text("old")
    Path("first").symlink_to("target")
    Path("second").symlink_to("first")
    write_bytes("second", b"new")
    assert Path("first").is_symlink() and Path("second").is_symlink()
    assert contents() == dict.fromkeys(["first", "second", "target"], b"new")


def test_a_loop_of_links_is_refused():
    Path("loop").symlink_to("loop")
    with pytest.raises(JstError, match="loop"):
        write_bytes("loop", b"new")


def test_a_pipe_gets_the_whole_content_or_nothing():
    os.mkfifo("pipe")
    with os.fdopen(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        with pytest.raises(ZeroDivisionError), atomic_path("pipe") as temporary:
            temporary.write_bytes(b"half")
            raise ZeroDivisionError
        write_bytes("pipe", b"whole")
        assert reader.read() == b"whole" and Path("pipe").is_fifo()


def test_an_open_descriptor_is_written_where_it_stands():
    Path("log").write_bytes(b"before ")
    with Path("log").open("ab") as log:
        write_bytes(f"/dev/fd/{log.fileno()}", b"after")
    assert contents() == {"log": b"before after"}


def test_a_replaced_file_keeps_its_permissions_and_its_other_names_their_content():
    Path("out").write_bytes(b"old")
    Path("out").chmod(0o640)
    Path("backup").hardlink_to("out")
    write_bytes("out", b"new")
    assert contents() == {"out": b"new", "backup": b"old"}
    assert Path("out").stat().st_mode & 0o777 == 0o640
    write_bytes("out", b"secret", private=True)
    assert Path("out").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("name", "old", "kept"),
    [
        ("p.json.salt", salt(1), "p.json.1.salt"),
        ("p.json.salt", b"damaged", "p.json.1.salt"),
        ("renamed.json", salt(1), "renamed.json.1"),
        ("edited.json", salt(1, "utf-16"), "edited.json.1"),
        ("w", b'{"format": "jst-witness", "openings": {"inputs": {"salt": "0x1"}}}', "w.1"),
        ("w", b'{"format": "jst-witness", "openings": {}}', None),
        ("proving.key", b"jst proving.key 1 1cf7", "proving.key.1"),
    ],
)
def test_what_holds_a_salt_or_a_key_is_set_aside(name, old, kept, caplog):
    Path(name).write_bytes(old)
    write_bytes(name, b"new")
    assert contents() == {name: b"new"} | ({kept: old} if kept else {})
    assert (kept in caplog.text) if kept else not caplog.text


def test_a_transcript_is_set_aside():
    with zipfile.ZipFile("t.zip", "w") as archive:
        archive.writestr("transcript.json", "{}")
    write_bytes("t.zip", b"new")
    assert zipfile.is_zipfile("t.zip.1")


def test_the_same_salt_again_leaves_one_file():
    for _ in range(2):
        write_bytes("a.salt", salt(1), private=True)
    assert contents() == {"a.salt": salt(1)}


def test_writers_that_race_lose_no_salt():
    salts = [salt(number) for number in range(64)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda each: write_bytes("a.salt", each, private=True), salts))
    assert sorted(contents().values()) == sorted(salts)
