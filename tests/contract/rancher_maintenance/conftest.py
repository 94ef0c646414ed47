import pytest

from estate_lab.proxmox.server import Proxmox
from estate_lab.rancher.server import Rancher
from estate_lab.rancher.store import CONTROLLER_STEP_SECONDS
from saltext_estate.core import cancellation

from .site import Site


@pytest.fixture(scope="class")
def site(request, class_estate):
    """A built cluster with the test class's ``nodes``. The tests of a class run in order on it."""
    folder = class_estate.folder
    real_sleep = cancellation.sleep
    with pytest.MonkeyPatch.context() as monkeypatch, Proxmox(folder) as proxmox, Rancher(folder) as rancher:
        monkeypatch.setattr(
            cancellation, "sleep", lambda seconds: real_sleep(min(seconds, CONTROLLER_STEP_SECONDS))
        )
        site = Site(class_estate, proxmox, rancher, monkeypatch)
        site.kills_at_every_write = bool(request.node.get_closest_marker("long"))
        site.cluster |= getattr(request.cls, "cluster_keys", {})
        for name, roles in request.cls.nodes.items():
            site.add_node(name, roles)
        site.converge()
        yield site
