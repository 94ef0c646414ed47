"""Validation of pillar ``k8s_bringup``."""

from pathlib import Path

import pytest

from saltext_estate.core.config.diagnostics import Diagnostics
from saltext_estate.core.errors import InputError
from saltext_estate.k8s_bringup import pillar
from tests.unit.k8s_bringup.hosts import IPV6, parse_yaml

PREFIX = "pillar k8s_bringup:"


def read(settings, **overrides):
    diagnostics = Diagnostics()
    config = pillar.read({"k8s_bringup": parse_yaml(settings) | overrides}, diagnostics, None)
    assert "s3cret" not in f"{diagnostics} {config!r}"
    return config, diagnostics


def keys_in(messages):
    return [message.removeprefix(PREFIX).partition(": ")[0] for message in messages]


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("cluster_pod_subnet: 10.100.0.0/16", "cluster_pod_subnet: 10.100.0.0/16 overlaps cluster_service_"),
        ("management_subnet: 192.168.204.0", "management_subnet: 192.168.204.0 is not a subnet"),
        ("management_subnet: 192.168.204.0/30", "management_subnet: 192.168.204.0/30 has 4 addresses"),
        ("cluster_pod_subnet: 172.16.0.0/16,fd03::/64", "cluster_pod_subnet: need one subnet. Dual stack"),
        ("cluster_pod_subnet: 172.16.0.0/20", "cluster_pod_subnet: 172.16.0.0/20 has 4096 addresses"),
        ("cluster_service_subnet: 10.96.0.0/11", "cluster_service_subnet: kubeadm needs a prefix length"),
        ("cluster_host_subnet: fd02::/64", "cluster_host_subnet: fd02::/64 is IPv6, but management_subnet"),
        ("pxeboot_subnet: fd05::/64", "pxeboot_subnet: pxeboot is always IPv4."),
        ("management_multicast_subnet: 10.1.1.0/28", "management_multicast_subnet: 10.1.1.0/28 is not a mul"),
        (
            "management_start_address: 192.168.205.2",
            "management_start_address: 192.168.205.2 is not a usable",
        ),
        ("management_start_address: fd01::2", "management_start_address: fd01::2 is not a usable"),
        ("management_end_address: 192.168.204.15", "management_end_address: 192.168.204.15 is not a usable"),
        ("management_end_address: 192.168.204.1", "management_end_address: the range starts at"),
        ("management_end_address: 192.168.204.5", "management_end_address: 192.168.204.2 to 192.168.204.5"),
        (
            "management_start_address: 192.168.204.2/28",
            "management_start_address: 192.168.204.2/28 is not an",
        ),
        ("distributed_cloud_role: systemcontroller", "management_start_address: a systemcontroller needs"),
        ("external_oam_gateway_address: 10.10.11.1", "external_oam_gateway_address: 10.10.11.1 is not a usa"),
        ("external_oam_floating_address: 10.10.10.1", "external_oam_floating_address: 10.10.10.1 is also"),
        (
            "{system_mode: duplex, external_oam_floating_address: 10.10.10.253}",
            "external_oam_node_1_address: 10.10.10.255 is not a usable",
        ),
        ("external_oam_gateway_address: 1:2:3:4:5:6:7:8", "external_oam_gateway_address: got a number"),
        ("dns_servers: [1.1.1.1, 1.1.1.2, 1.1.1.3, 1.1.1.4]", "dns_servers: "),
        ("dns_servers: [008.8.8.8]", "dns_servers:0: 008.8.8.8 is not an IP address."),
        ("system_mode: triplex", "system_mode: need 'simplex'"),
        ("timezone: Europe/Talinn", "timezone: there is no zone Europe/Talinn. Did you mean Europe/Tallinn?"),
        ("timezone: Europe", "timezone: there is no zone Europe."),
        ("docker_http_proxy: me:s3cret@proxy:3128", "docker_http_proxy: need a URL"),
        ("docker_http_proxy: http://me:s3cret/x@proxy:3128", "docker_http_proxy: need a URL"),
        ("docker_http_proxy: http://me:12/s3cret@proxy:3128", "docker_http_proxy: need a URL"),
        ("docker_no_proxy: ['*.example.com']", "docker_no_proxy:0: need a name"),
        ("docker_no_proxy: [10.0.0.0/33]", "docker_no_proxy:0: 10.0.0.0/33 is not a subnet"),
        ("snapshots: {keep: 3}", "snapshots: StarlingX has its own backups"),
        ("load_balancer: {address: 192.0.2.1, backends: 192.0.2.2}", "load_balancer: this does not work"),
        ("run: {controller: a, controllers: [a]}", "run: give either controller or controllers"),
        ("load_balancer: {address: 192.0.2.1, backends: 192.0.2.1}", "load_balancer: address and backends"),
        ("docker_registries: {quay.io: {url: 'https://h'}}", "docker_registries:quay.io:url: need a name"),
        ("docker_registries: {quay.io: {url: 'me:s3cret@h'}}", "docker_registries:quay.io:url: need a name"),
        ("docker_registries: {quay.io: {ulr: h}}", "docker_registries:quay.io:ulr: unknown key."),
        ("docker_registries: {defaults: {url: 'h:x'}}", "docker_registries:defaults:url: need a name"),
        ("docker_registries: [quay.io]", "docker_registries: need a mapping"),
        ("apiserver_cert_sans: ['k8s.example.com:6443']", "apiserver_cert_sans:0: need a bare name"),
        ("apiserver_cert_sans: [10.0.0.300]", "apiserver_cert_sans:0: need a bare name"),
        (
            "apiserver_oidc: {client_id: a, issuer_url: 'https://h'}",
            "apiserver_oidc:username_claim: this key",
        ),
        ("k8s_root_ca_key: /ca.key", "k8s_root_ca_cert: give both it and k8s_root_ca_key"),
        ("managment_subnet: 10.1.0.0/24", "managment_subnet: unknown key. Did you mean management_subnet?"),
        ("Management-Subnet: 10.1.0.0/24", "Management-Subnet: unknown key. Did you mean management_subnet?"),
        ("k8s_bringup: {system_mode: duplex}", "k8s_bringup: "),
        (
            "kubeadm_config: {ClusterConfiguration: {apiServer: {certSANs: [a, b]}}}",
            "kubeadm_config:ClusterConfiguration:apiServer:certSANs: set k8s_bringup:apiserver_cert_sans",
        ),
        (
            "kubeadm_config: {ClusterConfiguration: {apiServer: }}",
            "kubeadm_config:ClusterConfiguration:apiServer: need a mapping",
        ),
        ("helm: {releases: {a: {chart: a/b, values: {k: 'sdb://x'}}}}", "helm:releases:a:values: sdb://x is"),
        ("helm: {releases: {a: {chart: a/b, values: {tag: 1.0}}}}", "helm:releases:a:values:tag: Helm would"),
        (
            "helm: {releases: {a: {chart: a/b, values: {k: [.nan]}}}}",
            "helm:releases:a:values:k:0: Helm would",
        ),
        (
            "helm: {releases: {a: {chart: a/b, values: {id: 12345678901234567890}}}}",
            "helm:releases:a:values:id: Helm would round",
        ),
        (
            "helm: {releases: {a: {chart: a/b, values: {k: {on: 1}}}}}",
            "helm:releases:a:values:k:True: got a bo",
        ),
        (
            "kubeadm_config: {KubeletConfiguration: {staticPodPath: /etc/kubernetes/manifest}}",
            "kubeadm_config:KubeletConfiguration:staticPodPath: the kubelet would stop the control plane",
        ),
        (
            "kubeadm_config: {InitConfiguration: {nodeRegistration: "
            "{kubeletExtraArgs: {pod-manifest-path: /a}}}}",
            "kubeadm_config:InitConfiguration:nodeRegistration:kubeletExtraArgs:pod-manifest-path: the kube",
        ),
        (
            "kubeadm_config: {ClusterConfiguration: {apiServer: {extraArgs: {profiling: off}}}}",
            "kubeadm_config:ClusterConfiguration:apiServer:extraArgs:profiling: got a boolean",
        ),
        (
            "kubeadm_config: {ClusterConfiguration: {scheduler: {extraArgs: [{name: v, value: 1.10}]}}}",
            "kubeadm_config:ClusterConfiguration:scheduler:extraArgs:v: got the number",
        ),
        (
            "kubeadm_config: {JoinConfiguration: {nodeRegistration: {kubeletExtraArgs: {node-labels: a b}}}}",
            "kubeadm_config:JoinConfiguration:nodeRegistration:kubeletExtraArgs:node-labels: a b is not a",
        ),
    ],
)
def test_an_error_names_its_key(text, error):
    (message,) = read(text, profile="starlingx")[1].errors
    assert message.startswith(PREFIX + error)


def test_all_errors_are_reported_together():
    settings = {
        "system_mode": "triplex",
        "management_subnet": "nonsense",
        "management_start_address": "10.1.0.2",
        "cluster_pod_subnet": "10.100.0.0/16",
        "k8s_root_ca_cert": "/ca.crt",
        "timezone": "Mars/Olympus",
    }
    with pytest.raises(InputError) as caught:
        pillar.load({"k8s_bringup": settings}, None)
    assert set(keys_in(str(caught.value).splitlines())) == set(settings) - {"management_start_address"}


@pytest.mark.parametrize("profile", ["kubeadm", "starlingx"])
@pytest.mark.parametrize(
    "settings",
    [
        "{}",
        IPV6,
        "{management_subnet: 192.168.204.0/28, management_start_address: 192.168.204.2, "
        "management_end_address: 192.168.204.14}",
        "{distributed_cloud_role: systemcontroller, management_start_address: 192.168.204.2, "
        "management_end_address: 192.168.204.12}",
        "{docker_http_proxy: undef, pxeboot_start_address: derived, k8s_root_ca_cert: '', helm: }",
        "{docker_https_proxy: 'sdb://vault/proxy', docker_no_proxy: ['[fd01::100]:5000', 'h:5000/a/b']}",
        "{kubeadm_config: {ClusterConfiguration: {networking: {dnsDomain: example}, apiServer: {}}}}",
        "{kubeadm_config: {KubeletConfiguration: {staticPodPath: /etc/kubernetes/manifests/}}}",
    ],
)
def test_what_the_playbook_accepts_is_valid(settings, profile):
    assert read(settings, profile=profile)[1] == Diagnostics()


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("system_mode: DUPLEX", "duplex"),
        ("dns_servers: 192.0.2.53", ["192.0.2.53"]),
        ("dns_servers: [' 2001:DB8::0053 ']", ["2001:db8::53"]),
        ('management_subnet: "192.168.204.7/24\\u00a0"', "192.168.204.0/24"),
        ("management_subnet: 192.168.204.0/255.255.255.0", "192.168.204.0/24"),
        ("apiserver_cert_sans: [K8s.Example.com, 'FD00::02']", ["k8s.example.com", "fd00::2"]),
        ("is_secure_registry: 'False'", False),
    ],
)
def test_values_are_normalized(text, value):
    config, diagnostics = read(text)
    assert (getattr(config, text.partition(":")[0]), diagnostics.errors) == (value, [])


@pytest.mark.parametrize(
    ("text", "warned"),
    [
        ("cluster_pod_subnet: 192.168.0.0/16", []),
        ("{cluster_pod_subnet: 'fd03::/64', cluster_service_subnet: 'fd04::/112'}", []),
        ("cluster_service_subnet: 10.96.0.0/24", ["cluster_service_subnet"]),
    ],
)
def test_a_plain_host_does_not_check_networks_that_it_does_not_use(text, warned):
    diagnostics = read(text)[1]
    assert (diagnostics.errors, keys_in(diagnostics.warnings)) == ([], warned)
    assert read(text, profile="starlingx")[1].errors


def test_networks_that_go_on_loopback_are_checked_on_a_plain_host():
    errors = read("{cluster_pod_subnet: 192.168.0.0/16, manage_loopback: true}")[1].errors
    assert keys_in(errors) == ["management_subnet", "cluster_host_subnet"]


def test_a_pasted_localhost_yml_only_warns():
    config, diagnostics = read(Path(__file__).with_name("localhost.yml").read_text(), profile="starlingx")
    assert diagnostics.errors == []
    assert set(keys_in(diagnostics.warnings)) == {
        *("admin_username", "admin_password", "ansible_become_pass", "password_change", "wipe_ceph_osds"),
        *(f"docker_registries:defaults:{key}" for key in ("type", "username", "password")),
    }
    assert config.system_mode == "duplex"
    assert config.registries["quay.io"] == "registry.example.com:5000/quay.io"
    assert {config.registries[name] for name in ("gcr.io", "registry.k8s.io")} == {
        "registry.example.com:5000"
    }


@pytest.mark.parametrize(
    "key",
    """
    admin_subnet additional_local_registry_images apiserver_extra_args bootstrap_address docker_fs_size
    cluster_host_floating_address cluster_host_gateway_address etcd_root_ca_cert kubelet_configurations
    management_gateway_address management_node_0_address name system_local_ca_cert system_local_ca_key
    system_root_ca_cert systemcontroller_gateway_address system_type external_oam_vlan management_vlan
    """.split(),  # noqa: SIM905
)
def test_a_variable_of_another_role_is_not_taken_for_a_typo(key):
    diagnostics = read({key: "s3cret"})[1]
    assert (diagnostics.errors, keys_in(diagnostics.warnings)) == ([], [key])


@pytest.mark.parametrize("value", [False, "", [], "yes", ["a"]])
def test_the_key_must_hold_a_mapping_or_nothing(value):
    with pytest.raises(InputError, match="need a mapping"):
        pillar.load({"k8s_bringup": value}, None)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("run: {controllers: [a, b]}", "run:controllers: several controllers need load_balancer"),
        (
            "load_balancer: {address: 192.0.2.1, backends: 192.0.2.2, port: 6443}",
            "load_balancer:port: the API",
        ),
    ],
)
def test_controllers_need_an_endpoint_that_can_work(text, expected):
    (message,) = read(text)[1].errors
    assert expected in message
