"""Atomic writes, and versioned documents as a Nodegrid's memory uses them."""

import json

import pytest

from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.host import file_io
from saltext_estate.nodegrid.memory import DeviceMemory


def test_a_failed_write_leaves_the_old_file(tmp_path):
    file_io.write_atomic(tmp_path / "file", b"old")
    with pytest.raises(TypeError):
        file_io.write_atomic(tmp_path / "file", "not bytes")
    assert [(file.read_bytes(), file.stat().st_mode & 0o777) for file in tmp_path.iterdir()] == [
        (b"old", 0o600)
    ]


@pytest.fixture
def memory_file(tmp_path):
    (tmp_path / "estate/nodegrid/con").mkdir(parents=True)
    return tmp_path / "estate/nodegrid/con/memory.json"


def test_memory_of_version_1_opens_with_the_same_digests(tmp_path, memory_file):
    memory_file.write_text('{"version": 1, "salt": "00", "facts": {"model": "NSR"}}')
    memory = DeviceMemory(tmp_path, "con")
    assert (memory.get("facts"), memory.digest("a", 1)) == (
        {"model": "NSR"},
        "53a69fd274a464ae29dc9b5d08ba7c5b",
    )


def test_damaged_memory_is_rebuilt_and_newer_memory_is_kept(tmp_path, memory_file):
    memory_file.write_text('{"version": 1, "fac')
    DeviceMemory(tmp_path, "con").put("facts", {"a": "b"})
    assert json.loads(memory_file.read_text()) == {"version": 1, "facts": {"a": "b"}}
    memory_file.write_text('{"version": 2}')
    with pytest.raises(EstateError, match="later saltext-estate"):
        DeviceMemory(tmp_path, "con").put("facts", {"a": "b"})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_byte_order_mark_names_the_encoding(encoding):
    assert file_io.decode_unchecked("\ufeffZürich\r\n".encode(encoding), "f") == ("Zürich\n", True)


def test_a_file_that_contradicts_its_byte_order_mark_is_refused():
    with pytest.raises(InputError, match="not text in a known encoding"):
        file_io.decode_unchecked(b"\xef\xbb\xbfZ\xfcrich", "f")
