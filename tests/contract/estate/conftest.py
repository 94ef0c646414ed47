import pytest

from tests.contract.estate.sites import Sites


@pytest.fixture
def sites(example_provider, estate):
    return Sites(estate)
