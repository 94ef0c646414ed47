"""Comparing a declared cluster with the one that Rancher has."""

import pytest

from saltext_estate.rancher.settings import specs


def cluster(plugins):
    return {"spec": {"rkeConfig": {"machineGlobalConfig": {"cni": plugins}}}}


@pytest.mark.parametrize(("live", "declared"), [("multus,canal", ["multus", "canal"]), (["canal"], "canal")])
def test_network_plugins_are_the_same_as_a_list_and_as_text(live, declared):
    assert specs.build_patch(cluster(live), cluster(declared)) == {}
    assert specs.build_patch(cluster(live), cluster(["cilium"])) == cluster(["cilium"])
