"""A controller with only IPv6, on addresses that the formula puts on ``lo``."""

import json
import re

import pytest

from estate_lab.systems import k8s_bringup as lab
from estate_lab.systems.k8s_bringup import CONTROLLER
from tests.system.conftest import Operator

pytestmark = [pytest.mark.system, pytest.mark.long, pytest.mark.timeout(900)]

SUBNETS = {
    "management_subnet": "fd01::/64",
    "cluster_host_subnet": "fd02::/64",
    "cluster_pod_subnet": "fd03::/64",
    "cluster_service_subnet": "fd04::/112",
    "external_oam_subnet": "fd00::/64",
    "external_oam_gateway_address": "fd00::1",
    "external_oam_floating_address": "fd00::2",
}


def test_an_ipv6_controller_becomes_ready(hosts_can_run, tmp_path):
    with lab.running(tmp_path, print, names=[CONTROLLER]) as cluster:
        ipam = {"type": "host-local", "subnet": "fd03::/80"}
        bridge = {"type": "bridge", "bridge": "cni0", "isDefaultGateway": True, "ipam": ipam}
        network = {"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]}
        cluster.controller.write("/etc/cni/net.d/10-pods.conflist", json.dumps(network))
        cluster.declare(**SUBNETS, manage_loopback=True, manifests=None, helm=None, run=None)
        Operator(cluster.site).converge(CONTROLLER, "k8s_bringup")
        assert re.search(r" Ready .* fd02::3 ", cluster.kubectl("get", "nodes", "-owide"))
        assert "fd04::1 " in cluster.kubectl("get", "service", "kubernetes")
