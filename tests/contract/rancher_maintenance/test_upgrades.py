"""Upgrades, snapshots and restores, and taking over a cluster."""

import pytest

from saltext_estate.rancher.settings import mark
from tests.contract.contract import comments, listed

from .site import SERVER, WORKER

pytestmark = pytest.mark.system


@pytest.mark.xdist_group("upgrade of rke2")
class TestRke2:
    nodes = {"cp-1": SERVER, "w-1": WORKER, "w-2": WORKER}
    new_version = "v1.33.3+rke2r1"

    def minor_versions(self, site):
        nodes = site.rancher.kube_nodes("workers").values()
        return {node["status"]["nodeInfo"]["kubeletVersion"].split(".")[1] for node in nodes}

    def test_a_cluster_without_the_mark_needs_adopt_and_its_nodes_need_no_minion(self, site):
        site.estate.silent_minions.update(self.nodes)
        live = site.rancher.v1_clusters.get("workers", {}).get("metadata") or site.rancher.clusters["workers"]
        del live["annotations"][mark.ANNOTATION]
        assert "set pillar rancher:clusters:workers:adopt to true" in site.refusal()
        assert "adopt" in "".join(
            comments(site.estate.run("rancher.snapshot", cluster="workers", manager="infra"))
        )
        site.cluster["adopt"] = True
        assert [change.get("importing") for change in listed(site.plan())] == [True]
        assert site.converge() == {"cluster:workers": "update"}
        del site.cluster["adopt"]

    def test_no_upgrade_starts_with_a_dead_node_or_without_its_snapshot(self, site):
        site.old_minors = self.minor_versions(site)
        site.cluster["kubernetes_version"] = self.new_version
        site.set_power("w-2", False)
        assert "not upgraded while w-2 is not ready" in site.refusal()
        site.set_power("w-2", True)
        site.rancher.faults.snapshot_error = "no space left on device"
        site.plan()
        assert "no space left on device" in "".join(comments(site.apply()))
        site.rancher.faults.snapshot_error = None
        assert self.minor_versions(site) == site.old_minors

    def test_an_upgrade_takes_a_snapshot_drains_and_waits_for_every_node(self, site, capfd):
        site.rancher.add_pod("workers", "w-1", "web")
        site.take_events()
        assert site.converge() == {"snapshot:workers": "create", "cluster:workers": "update"}
        events = [event.split()[0] for event in site.take_events("snapshot", "evicted", "upgraded")]
        assert (events[0], "evicted" in events, events.count("upgraded")) == ("snapshot", True, 3)
        (minor,) = self.minor_versions(site)
        assert {minor} != site.old_minors
        assert f"w-2: v1.{minor}." in capfd.readouterr().err

    def test_a_restore_needs_confirming_and_then_only_a_saved_plan_upgrades_again(self, site):
        snapshots = site.manager["rancher.snapshots"]("workers")
        (name,) = [name for name, snapshot in snapshots.items() if snapshot["status"] == "successful"]
        arguments = {"cluster": "workers", "snapshot": name, "manager": "infra"}
        before = site.write_count()
        assert "confirm=workers" in site.estate.run("rancher.restore", **arguments, confirm="other").summary
        assert site.estate.run("rancher.restore", **arguments, test=True).retcode == 3
        assert (
            site.estate.run("rancher.restore", **arguments | {"snapshot": "none"}, confirm="workers").retcode
            == 1
        )
        assert site.write_count() == before
        restored = site.estate.run("rancher.restore", **arguments, confirm="workers")
        assert (restored.status, self.minor_versions(site)) == ("ok", site.old_minors), comments(restored)

        before = site.write_count()
        assert "Only a saved plan upgrades it again" in site.highstate()
        assert (site.estate.run("estate.apply").status, site.write_count()) == ("ok", before)
        site.apply_with_kills(2)
        assert self.minor_versions(site) != site.old_minors

    def test_a_snapshot_is_taken_on_request(self, site):
        count = len(site.rancher.snapshots("workers"))
        arguments = {"cluster": "workers", "manager": "infra"}
        assert site.estate.run("rancher.snapshot", **arguments, test=True).retcode == 3
        report = site.estate.run("rancher.snapshot", **arguments)
        newest = list(site.manager["rancher.snapshots"]("workers"))[-1]
        assert (report.status, len(site.rancher.snapshots("workers"))) == ("ok", count + 1)
        assert newest in report.results["cluster workers"]["comment"]


@pytest.mark.long
@pytest.mark.xdist_group("upgrade of rke1")
class TestRke1(TestRke2):
    cluster_keys = {"kubernetes_version": "1.31.x"}
    new_version = "1.32.x"
