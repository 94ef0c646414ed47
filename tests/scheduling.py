"""A pytest plugin that says which tests share a worker, and which start first."""

import pytest

# Started last, these would keep one worker busy long after the others have ended.
SLOWEST_FIRST = (
    "tests/system/k8s_bringup/test_cluster.py",
    "tests/system/deployd/",
    "tests/system/estate/",
    "tests/system/test_installs.py",
    "tests/system/",
    "tests/integration/",
    "tests/contract/",
    "tests/functional/infralib/",
    "tests/functional/",
    "tests/",
)


def rank(item):
    """Return the test's position in the starting order."""
    return next(position for position, prefix in enumerate(SLOWEST_FIRST) if item.nodeid.startswith(prefix))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Start slow tests first, and keep each file's system tests on one worker, as they share hosts."""
    items.sort(key=rank)
    for item in items:
        if item.get_closest_marker("system") and not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(item.module.__name__))
