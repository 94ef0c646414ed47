"""A stand-in Proxmox cluster, and a minion that manages it."""

import pytest

from estate_lab.proxmox.server import Proxmox
from saltext_estate.core.runtime import pillar_loader

from .helpers import Minion


@pytest.fixture
def proxmox(tmp_path):
    with Proxmox(tmp_path) as server:
        server.task_seconds = 0
        server.name_delay_seconds = 600
        yield server


@pytest.fixture
def minion(salt_loader, proxmox, monkeypatch):
    minion = Minion(salt_loader, proxmox)
    minion.clear_cache()
    monkeypatch.setattr(pillar_loader, "render_pillar", lambda *_: minion.full_pillar())
    return minion
