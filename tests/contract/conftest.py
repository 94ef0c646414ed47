import sys

import pytest

from saltext_estate.core.providers import discovery
from saltext_estate.estate.pillar_checks import field_types
from tests.contract.local_estate import LocalEstate
from tests.support import ROOT

pytest.register_assert_rewrite("tests.contract.contract", "tests.contract.rancher_maintenance.site")


@pytest.fixture(scope="class")
def class_estate(tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        yield LocalEstate(tmp_path_factory.mktemp("estate"), monkeypatch)


@pytest.fixture
def estate(tmp_path, monkeypatch):
    return LocalEstate(tmp_path, monkeypatch)


@pytest.fixture(scope="module")
def example_provider():
    """Make the system ``motd`` of ``tests/example_provider`` available."""

    def forget_providers():
        discovery.all_providers.cache_clear()
        field_types.top_level_keys.cache_clear()

    folder = str(ROOT / "tests/example_provider")
    sys.path.append(folder)
    forget_providers()
    yield
    sys.path.remove(folder)
    forget_providers()
