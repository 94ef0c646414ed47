"""Rules for the repository itself: generated pages, loader files, folder sizes and links."""

import re
from collections import Counter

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


def test_no_folder_has_more_than_a_dozen_python_files():
    files = [file for top in ("_utils", "lab", "tests") for file in (ROOT / top).rglob("[!_]*.py")]
    sizes = Counter(file.parent.relative_to(ROOT) for file in files)
    assert {str(folder): size for folder, size in sizes.items() if size > 12} == {}


def anchors(page):
    """Return the anchors that GitHub makes of the page's headings."""
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_in_the_docs_lead_somewhere():
    broken = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.relative_to(ROOT)}: {path}#{anchor}")
    assert broken == []


def test_the_index_lists_every_page():
    index = (ROOT / "docs/README.md").read_text()
    pages = [str(page.relative_to(ROOT / "docs")) for page in ROOT.glob("docs/*/*.md")]
    assert [page for page in pages if f"]({page})" not in index] == []
