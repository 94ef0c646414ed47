"""The workaround for a proxy that hangs at start-up, and the private method that it replaces."""

import inspect

import pytest
import salt.utils.asynchronous
import salt.version

from saltext_estate.core.runtime.salt_internals import proxy_startup


@pytest.mark.parametrize(
    ("salt_version", "python_version", "affected"),
    [
        ((3008, 3), (3, 11), True),
        ((3008, 2), (3, 11), False),
        ((3008, 6), (3, 12), False),
        ((3006, 30), (3, 10), False),
    ],
)
def test_the_start_up_workaround_is_for_affected_versions(salt_version, python_version, affected):
    assert proxy_startup.is_affected(salt_version, python_version) is affected


def test_the_start_up_workaround_leaves_other_processes_alone(monkeypatch):
    wrapper = salt.utils.asynchronous.SyncWrapper
    monkeypatch.setattr(proxy_startup, "is_affected", lambda *versions: True)
    monkeypatch.setattr(wrapper, "_task_is_orphan", "original", raising=False)
    for is_proxy in (False, True):
        monkeypatch.setattr("salt.utils.platform.is_proxy", lambda answer=is_proxy: answer)
        proxy_startup.apply_workaround()
        assert (wrapper._task_is_orphan != "original") is is_proxy


def test_salt_cancels_orphans_through_that_method_in_exactly_the_affected_versions():
    wrapper = salt.utils.asynchronous.SyncWrapper
    is_affected = proxy_startup.is_affected(tuple(salt.version.__version_info__[:2]), (3, 11))
    assert ("self._task_is_orphan(task, exclude)" in inspect.getsource(wrapper)) is is_affected
