import os

import pytest
import yaml

from estate_lab.k8s.api import ApiServer
from estate_lab.k8s.workloads import build_chart
from saltext_estate.core.net import kube
from saltext_estate.k8s_bringup.cluster import control_plane
from tests.functional.k8s_bringup.objects import NODE
from tests.unit.k8s_bringup.hosts import make_host


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with ApiServer(tmp_path_factory.mktemp("api")) as running:
        running.add_node(NODE)
        yield running


@pytest.fixture
def api(server):
    with kube.connect(server.kubeconfig, direct=True) as client:
        yield client


@pytest.fixture
def host(server, tmp_path, monkeypatch):
    monkeypatch.setattr("saltext_estate.k8s_bringup.host.context.ADMIN_CONF", server.kubeconfig)
    monkeypatch.setattr(control_plane, "exists", lambda host: True)
    monkeypatch.setattr(control_plane, "observed_identity", lambda host: {})

    def declare(*objects, functions=None, **settings):
        if objects:
            text = objects[0] if isinstance(objects[0], str) else yaml.safe_dump_all(objects)
            (tmp_path / "objects.yaml").write_text(text)
            settings["manifests"] = [{"source": str(tmp_path / "objects.yaml"), "namespace": "default"}]
        return make_host(tmp_path, settings, functions)

    return declare


@pytest.fixture
def release(server, host, tmp_path, monkeypatch):
    """Declare a release for the real Helm. With no replicas it is ready at once, and with one never."""
    monkeypatch.setattr("saltext_estate.k8s_bringup.addons.helm.helm_cli.ADMIN_CONF", server.kubeconfig)
    monkeypatch.setenv("PATH", f"{server.bin_dir}:{os.environ['PATH']}")
    for kind in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"HELM_{kind}_HOME", str(tmp_path.parent / "helm"))
    monkeypatch.setenv("KUBECACHEDIR", str(tmp_path.parent / "helm"))
    (tmp_path / "hello.tgz").write_bytes(build_chart("0.1.0"))
    (tmp_path / "cache/estate/k8s_bringup").mkdir(parents=True)
    (tmp_path / "cache/estate/k8s_bringup/program.lock").touch()

    def declare(name, seconds=60, namespace="default", chart=None, sdb=None, pillar=(), **values):
        settings = {
            "chart": chart or str(tmp_path / "hello.tgz"),
            "namespace": namespace,
            "values": {"replicas": 0} | values,
        }
        return host(
            helm={"releases": {name: settings}},
            timeouts={"helm": seconds},
            functions={"sdb.get": sdb},
            **dict(pillar),
        )

    return declare
