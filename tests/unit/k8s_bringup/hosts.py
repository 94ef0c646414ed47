"""Make a ``Host`` whose files are in a test's folder, and run steps on it."""

from functools import partial
from pathlib import Path

import salt.utils.yaml

from saltext_estate.core.plan import context
from saltext_estate.core.plan.changes import merge_by_address, to_salt_changes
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
PLAN_KEY = b"the key of this host"
PROXY = "http://me:s3cret@proxy.example.com:3128"


def parse_yaml(value):
    """Parse text as Salt parses pillar. Anything else is returned as it is."""
    return salt.utils.yaml.safe_load(value) if isinstance(value, str) else value


def make_host(folder, settings=None, functions=None, **overrides):
    defaults = {"state_dir": str(folder / "state"), "node_name": "node-a", "advertise_address": "192.0.2.10"}
    opts = {"id": "node-a", "cachedir": str(folder / "cache"), "pki_dir": str(folder / "pki")}
    return Host({"k8s_bringup": defaults | parse_yaml(settings or {}) | overrides}, opts, functions or {})


def run_step(step, host, test=False):
    return host.new_recorder(test).run(partial(step, host)).to_salt()


def plan_step(step, host):
    """Return the result of a dry run, with fingerprints."""
    with context.activate(context.PlanContext(PLAN_KEY, lists_removals=True)):
        return host.new_recorder(dry_run=True).run(partial(step, host))


def allowed_by(plan):
    fingerprints = frozenset(value for change in plan.changes for value in change.fingerprints.values())
    return context.Allowed(fingerprints, tuple(entry.prefix for entry in plan.deferred))


def limited_by(plan):
    """Return a block in which only the changes of this dry run may be made."""
    return context.activate(context.PlanContext(PLAN_KEY, allowed_by(plan)))


def apply_step(step, host, plan):
    with limited_by(plan):
        return host.new_recorder(dry_run=False).run(partial(step, host))


def actions(result):
    """Return the action of each change, by ``KIND:NAME``."""
    return {":".join(change.address[2:]): change.action for change in merge_by_address(result.changes)}


def converge(step, host):
    """Plan a step, apply that plan, and return the same changes. A second run must have none."""
    before = _read_files(host)
    plan = plan_step(step, host)
    assert _read_files(host) == before
    applied = apply_step(step, host, plan)
    assert actions(applied) == actions(plan)
    assert list(to_salt_changes(plan.changes)) == list(to_salt_changes(applied.changes))
    assert run_step(step, host)["changes"] == {}
    return to_salt_changes(applied.changes)


def run_steps(*steps):
    """Return a step that runs several."""

    def run_all(host, recorder):
        for step in steps:
            step(host, recorder)

    return run_all


def _read_files(host):
    folder = Path(host.config.state_dir).parent
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
