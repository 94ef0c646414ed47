"""What a loader file's ``__virtual__`` says."""

import pytest

import saltext_estate
from saltext_estate import ImportGuard

# A loader file and the library beside it: synced, in a checkout, and in a wheel.
LAYOUTS = [
    ("modules/nodegrid.py", "utils/saltext_estate"),
    ("_modules/nodegrid.py", "_utils/saltext_estate"),
    ("saltext_estate/_salt/modules/nodegrid.py", "saltext_estate"),
]


def install(root, loader_file, library, version):
    (root / loader_file).parent.mkdir(parents=True)
    (root / library).mkdir(parents=True, exist_ok=True)
    (root / library / "__init__.py").write_text(f'__version__ = "{version}"\n')
    return ImportGuard(str(root / loader_file))


@pytest.mark.parametrize(("loader_file", "library"), LAYOUTS)
def test_a_file_of_this_version_loads(tmp_path, loader_file, library):
    assert install(tmp_path, loader_file, library, saltext_estate.__version__).virtual() == "nodegrid"


@pytest.mark.parametrize(("loader_file", "library"), LAYOUTS)
def test_a_file_of_another_version_is_refused(tmp_path, loader_file, library):
    loads, reason = install(tmp_path, loader_file, library, "0.0.1").virtual()
    assert loads is False
    assert "is from saltext-estate 0.0.1" in reason
    assert "by pip or by sync, not both" in reason


def test_a_missing_package_names_the_extra(tmp_path):
    with ImportGuard(str(tmp_path / "modules/nodegrid.py"), extra="nodegrid") as guard:
        saltext_estate.require_packages("json", "no_such_package")
    assert guard.virtual() == (
        False,
        "nodegrid needs the Python package no_such_package. Install saltext-estate[nodegrid] with salt-pip.",
    )


def test_a_file_that_is_newer_than_the_library_asks_for_a_sync(tmp_path):
    with ImportGuard(str(tmp_path / "modules/nodegrid.py")) as guard:
        from saltext_estate.core import no_such_module  # noqa: F401
    assert "saltutil.sync_all" in guard.problem()


def test_other_errors_pass(tmp_path):
    with pytest.raises(ZeroDivisionError), ImportGuard(str(tmp_path / "modules/nodegrid.py")):
        raise ZeroDivisionError
