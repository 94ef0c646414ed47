"""Make a ``Host`` whose files are in a test's folder, and run steps on it."""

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


def parse_yaml(value):
    """Parse text as Salt parses pillar. Anything else is returned as it is."""
    return salt.utils.yaml.safe_load(value) if isinstance(value, str) else value


def make_host(folder, settings=None, functions=None, **overrides):
    defaults = {"state_dir": str(folder / "state"), "node_name": "node-a", "advertise_address": "192.0.2.10"}
    opts = {"id": "node-a", "cachedir": str(folder / "cache")}
    return Host({"k8s_bringup": defaults | parse_yaml(settings or {}) | overrides}, opts, functions or {})


def run_step(step, host, test=False):
    return edits.converge(lambda step_edits: step(host, step_edits), test)


def converge(step, host):
    """Run a step and return its changes. A dry run must predict them, and a second run must have none."""
    before = _read_files(host)
    dry_run = run_step(step, host, test=True)
    assert _read_files(host) == before
    real_run = run_step(step, host)
    second_run = run_step(step, host)
    assert list(dry_run["changes"]) == list(real_run["changes"])
    assert second_run["changes"] == {}
    return real_run["changes"]


def _read_files(host):
    folder = Path(host.config.state_dir).parent
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
