"""A stand-in Rancher server, and a minion that manages it."""

import copy

import pytest

from estate_lab.rancher import node_host
from estate_lab.rancher.server import Rancher
from estate_lab.rancher.store import CONTROLLER_STEP_SECONDS
from saltext_estate.core import cancellation
from saltext_estate.core.runtime import pillar_loader

from .helpers import ManagerMinion


@pytest.fixture
def rancher(tmp_path):
    with Rancher(tmp_path) as server:
        yield server


@pytest.fixture
def manager(salt_loader, rancher, tmp_path, monkeypatch):
    minion = ManagerMinion(salt_loader, rancher, tmp_path)
    for name, value in node_host.environment(minion.host_folder).items():
        monkeypatch.setenv(name, value)
    for name in ("RANCHER_ACCESS_KEY", "RANCHER_SECRET_KEY"):
        monkeypatch.delenv(name, raising=False)
    for loader in (salt_loader.functions, salt_loader.states):
        monkeypatch.setitem(loader.opts, "cachedir", str(tmp_path / "cache"))
        monkeypatch.setitem(loader.opts, "pki_dir", str(tmp_path / "pki"))
    monkeypatch.setattr(pillar_loader, "render_pillar", lambda *_: {"rancher": copy.deepcopy(minion.pillar)})
    return minion


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    """Poll as fast as the stand-in's controllers work, instead of backing off. Deadlines are unchanged."""
    real_sleep = cancellation.sleep
    monkeypatch.setattr(
        cancellation, "sleep", lambda seconds: real_sleep(min(seconds, CONTROLLER_STEP_SECONDS))
    )
