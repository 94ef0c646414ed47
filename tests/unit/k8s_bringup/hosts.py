"""Hosts whose files are in a folder of the test's."""

from pathlib import Path

import salt.utils.yaml

from saltext_estate.core.plan import edits
from saltext_estate.k8s_bringup.host.context import Host

IPV6 = {
    "management_subnet": "fd01::/64",
    "cluster_host_subnet": "fd02::/64",
    "cluster_pod_subnet": "fd03::/64",
    "cluster_service_subnet": "fd04::/112",
    "external_oam_subnet": "fd00::/64",
    "external_oam_gateway_address": "fd00::1",
    "external_oam_floating_address": "fd00::2",
    "management_multicast_subnet": "ff08::1:1:0/124",
}
PROXY = "http://me:s3cret@proxy.example.com:3128"


def parse_yaml(given):
    return salt.utils.yaml.safe_load(given) if isinstance(given, str) else given


def make_host(folder, given=None, functions=None, **more):
    own = {"state_dir": str(folder / "state"), "node_name": "node-a", "advertise_address": "192.0.2.10"}
    opts = {"id": "node-a", "cachedir": str(folder / "cache")}
    return Host({"k8s_bringup": own | parse_yaml(given or {}) | more}, opts, functions or {})


def run_step(step, host, test=False):
    return edits.converge(lambda notes: step(host, notes), test)


def converge(step, host):
    """Apply; check that a dry run foretold it and that a second run is idle. Return the changes."""
    before = _files(host)
    dry = run_step(step, host, test=True)
    assert _files(host) == before
    real, again = run_step(step, host), run_step(step, host)
    assert list(dry["changes"]) == list(real["changes"])
    assert again["changes"] == {}
    return real["changes"]


def _files(host):
    folder = Path(host.wanted.state_dir).parent
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
