"""Read what ``k8s_bringup`` stores on a node."""

from pathlib import Path
from unittest import mock

import yaml

from saltext_estate.k8s_bringup import last_config, plan
from saltext_estate.k8s_bringup.cluster import control_plane
from saltext_estate.k8s_bringup.host import runtime
from saltext_estate.k8s_bringup.host.context import Host
from saltext_estate.k8s_bringup.kubeadm import apiserver_certificate, kubeadm_yaml
from saltext_estate.k8s_bringup.starlingx import charts, flock, kubelet

# The pillar that the samples were written for.
PILLAR = """
node_name: node-a
advertise_address: 192.0.2.10
system_mode: duplex
timezone: Europe/Tallinn
distributed_cloud_role: subcloud
dns_servers: [192.0.2.54, 192.0.2.53]
management_dynamic_address_allocation: false
cluster_host_dynamic_address_allocation: false
pxeboot_subnet: 169.254.203.0/24
pxeboot_start_address: 169.254.203.5
pxeboot_end_address: 169.254.203.50
management_subnet: 192.168.10.0/24
management_start_address: 192.168.10.5
management_end_address: 192.168.10.50
cluster_host_subnet: 192.168.20.0/24
cluster_host_start_address: 192.168.20.5
cluster_host_end_address: 192.168.20.50
cluster_pod_subnet: 172.17.0.0/16
cluster_service_subnet: 10.112.0.0/12
cluster_service_start_address: 10.112.0.1
cluster_service_end_address: 10.120.0.1
external_oam_subnet: 198.51.100.0/24
external_oam_gateway_address: 198.51.100.1
external_oam_floating_address: 198.51.100.10
external_oam_node_0_address: 198.51.100.21
external_oam_node_1_address: 198.51.100.22
external_oam_start_address: 198.51.100.5
external_oam_end_address: 198.51.100.50
management_multicast_subnet: 239.1.2.0/28
management_multicast_start_address: 239.1.2.2
management_multicast_end_address: 239.1.2.12
docker_http_proxy: http://me:made-up@proxy.example:3128
docker_https_proxy: http://proxy.example:3129
docker_no_proxy: [b.example, a.example]
docker_registries:
  quay.io: {url: 'mirror.example:5000/quay'}
  unified: {url: 'mirror.example:5000'}
is_secure_registry: false
apiserver_cert_sans: [api.example.org, 'fd00::7']
apiserver_oidc: {client_id: k8s, issuer_url: 'https://id.example.org', username_claim: email}
manage_loopback: true
manage_resolver: true
docker_images_archive_source: /srv/images
sysctls: {vm.swappiness: '1'}
kubeadm_config:
  InitConfiguration:
    nodeRegistration:
      kubeletExtraArgs: {node-labels: rack=a1}
  KubeletConfiguration: {maxPods: 77}
helm:
  repositories:
    own: {url: 'https://charts.example.org', username: me, password: made-up}
  releases:
    web:
      chart: own/web
      version: 1.2.3
      namespace: demo
      values: {replicas: 2}
"""
RECORD_KEYS = (
    "stage",
    "under_way",
    "former_clusters",
    "reconfiguring",
    "loopback",
    "nameservers",
    "insecure",
    "images",
    "charts",
    "start_index",
)


def make_host(folder, **overrides):
    settings = yaml.safe_load(PILLAR) | overrides | {"state_dir": str(folder)}
    return Host({"k8s_bringup": settings}, {"id": "node-a", "cachedir": str(folder / "cache")}, {})


def without_cluster():
    """Keep the reader away from this machine's own ``/etc/kubernetes``."""
    return mock.patch.object(control_plane, "exists", return_value=False)


def read_k8s_record(folder: Path):
    host = make_host(folder)
    actions = {
        "runtime restart": runtime._PENDING_RESTART,
        "certificate served": apiserver_certificate._PENDING_SERVING,
        "lighttpd restart": charts._PENDING_RESTART,
        "flock restart": flock._PENDING_RESTART,
        "kubelet unit reload": kubelet._PENDING_RELOAD,
        "kubelet restart": kubelet._PENDING_RESTART,
        "release demo/web": "release demo/web",
        "release default/hello": "release default/hello",
    }
    with without_cluster():
        return {
            **{key: host.record.get(key) for key in RECORD_KEYS},
            "pending": {name: host.record.is_pending(action) for name, action in actions.items()},
            "kubeadm settings match pillar": host.record.get("kubeadm") == kubeadm_yaml.for_controller(host),
            "digests match pillar": host.record.get("settings") == plan.settings_digests(host),
            "changed by a new sysctl": list(
                plan.changes_since_last_run(make_host(folder, sysctls={"vm.swappiness": "2"}))
            ),
        }


def read_k8s_last_config(folder: Path):
    host = make_host(
        folder,
        k8s_root_ca_cert="/root/ca.crt",
        k8s_root_ca_key="/root/ca.key",
        cluster_pod_start_address="172.17.0.1",
    )
    inputs, start_index = last_config.load(host)
    with without_cluster():
        replay = plan.build(host)
    return {
        "inputs": inputs,
        "start_index": start_index,
        "replay": {key: replay[key] for key in ("cost", "changes", "last_run")},
    }
