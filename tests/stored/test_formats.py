"""
What a release stored must open whole in every later one.

Each folder ``<release>/<format>/`` holds ``files/``, as that release wrote them, and ``expected.json``,
which is what they mean. The files are never edited: a new version of a format gets a new folder.
"""

import importlib
import json
import pkgutil
import shutil
from pathlib import Path

import pytest

from tests.stored import readers

SAMPLES = sorted(files.parent for files in Path(__file__).parent.glob("*/*/files"))


def readers_by_format():
    modules = [
        importlib.import_module(f"{readers.__name__}.{module.name}")
        for module in pkgutil.iter_modules(readers.__path__)
    ]
    return {
        name.removeprefix("read_"): function
        for module in modules
        for name, function in vars(module).items()
        if name.startswith("read_") and function.__module__ == module.__name__
    }


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: f"{sample.parent.name}-{sample.name}")
def test_a_stored_file_opens_whole(sample, tmp_path):
    folder = shutil.copytree(sample / "files", tmp_path / "files")
    read = readers_by_format()[sample.name]
    assert read(folder) == json.loads((sample / "expected.json").read_text())


def test_every_reader_has_a_sample():
    assert {sample.name for sample in SAMPLES} == set(readers_by_format())
