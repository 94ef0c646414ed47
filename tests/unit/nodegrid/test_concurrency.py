"""How many devices the runner works on at once."""

import itertools
import resource
import threading

import pytest

from saltext_estate.core.errors import EstateError
from saltext_estate.nodegrid.fleet import tasks, worker_pool
from saltext_estate.nodegrid.fleet.concurrency import ConcurrencyLimit
from saltext_estate.nodegrid.fleet.operations import backups, convergence, function_calls, upgrades
from saltext_estate.nodegrid.fleet.salt_lookups import SaltLookups
from saltext_estate.nodegrid.fleet.worker_pool import DeviceOrder, WorkerPool
from saltext_estate.nodegrid.fleet_config import FleetConfig
from tests.support import eventually


@pytest.mark.parametrize(
    ("seconds", "cpu_seconds", "size"), [(2, 0.002, 200), (2, 0.0139, 100), (2, 1, 32), (2, 0, 32)]
)
def test_the_size_follows_the_share_of_cpu_time(seconds, cpu_seconds, size):
    limit = ConcurrencyLimit(32, 200)
    limit.record_success(seconds, cpu_seconds)
    assert limit.size == size


def test_the_size_shrinks_again_when_devices_cost_more():
    limit = ConcurrencyLimit(32, 200)
    limit.record_success(2, 0.002)
    limit.record_success(2, 1)
    assert limit.size == 32


def test_a_busy_jump_host_ends_the_growth():
    limit = ConcurrencyLimit(32, 200)
    limit.stay_at_minimum()
    limit.record_success(2, 0.002)
    assert limit.size == 32


@pytest.mark.parametrize(("max_files", "maximum"), [(500, 100), (64, 32), (65536, 256)])
def test_the_growth_stays_within_the_limit_on_open_files(monkeypatch, max_files, maximum):
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (max_files, max_files))
    assert ConcurrencyLimit(32, 256).maximum == maximum


def test_a_concurrency_in_pillar_is_never_exceeded():
    assert (FleetConfig().max_concurrency, FleetConfig(concurrency=32).max_concurrency) == (256, 32)


@pytest.mark.parametrize(
    ("function", "arguments", "expected"),
    [
        (backups.fetch_backup, {}, True),
        (upgrades.stage_image, {"test": False}, False),
        (convergence.converge_under_terms, {"dry_run": True}, True),
        (convergence.converge_under_terms, {"dry_run": False}, False),
        (function_calls.call_on_device, {"name": "ping"}, True),
        (function_calls.call_on_device, {"name": "cp_file"}, False),
        (function_calls.call_on_device, {"name": "cli", "args": ["show /system/about\nls"]}, True),
        (function_calls.call_on_device, {"name": "cli", "args": [], "kwargs": {"command": "ls"}}, True),
        (function_calls.call_on_device, {"name": "cli", "args": ["ls; reboot --force"]}, False),
        (function_calls.call_on_device, {"name": "cli", "args": [7]}, False),
    ],
)
def test_which_tasks_only_read(function, arguments, expected):
    assert tasks.is_read_only(function, arguments) is expected


@pytest.mark.parametrize(
    ("read_only", "first_fails", "expected"), [(True, False, 6), (True, True, 2), (False, False, 2)]
)
def test_only_a_read_that_has_succeeded_takes_more_devices(
    tmp_path, monkeypatch, read_only, first_fails, expected
):
    monkeypatch.setattr(tasks, "TASK_NAMES", {})
    monkeypatch.setattr(worker_pool, "TASK_NAMES", tasks.TASK_NAMES)
    cpu_seconds = itertools.count(step=1e-12)
    monkeypatch.setattr(worker_pool.time, "thread_time", lambda: next(cpu_seconds))
    waiting_ids = []
    release = threading.Event()

    @tasks.task("test.wait", read_only=read_only)
    def wait(device):
        if device.id != "0":
            waiting_ids.append(device.id)
            release.wait(30)
        elif first_fails:
            raise EstateError("It is off.")
        return {}

    replies = {}
    opts = {"cachedir": str(tmp_path), "pki_dir": str(tmp_path), "id": "master"}
    pool = WorkerPool(opts, SaltLookups(opts), replies.__setitem__)
    pool.start(wait, [DeviceOrder(str(index), {}, {}) for index in range(12)], 2, 6, 60)
    eventually(lambda: len(waiting_ids) >= expected, 30)
    pool.poll(30)
    pool.poll(0.2)  # time for any thread too many to start
    devices_at_once = len(waiting_ids)
    release.set()
    while pool.poll(1):
        continue
    assert (devices_at_once, len(replies)) == (expected, 12)
