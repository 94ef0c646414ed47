import configparser
import re

import pytest

from tests.support import ROOT
from tools import reference


@pytest.mark.parametrize(
    ("path", "text"), reference.pages().items(), ids=lambda value: getattr(value, "name", "")
)
def test_the_generated_reference_is_current(path, text):
    assert path.read_text() == text, "run: make reference"


@pytest.mark.parametrize("folder", ["_modules", "_runners"])
def test_every_public_function_has_a_cli_example(folder):
    for name, function in reference.functions(folder):
        assert re.search(rf"CLI Example:.* {name}\b", reference.docstring(function), re.S), name


def test_every_loader_file_guards_its_imports():
    files = list(ROOT.glob("_*/*.py"))
    assert files
    for file in files:
        assert "with saltext_estate.ImportGuard(__file__" in file.read_text(), file


def test_every_package_is_listed_for_the_wheel():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    found = {
        ".".join(file.parent.relative_to(ROOT / base).parts)
        for base in ("_utils", "lab")
        for file in (ROOT / base).rglob("__init__.py")
    }
    assert found == {name for name in setup["options"]["packages"].split() if "._salt." not in name}


def test_links_in_the_docs_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]:
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
